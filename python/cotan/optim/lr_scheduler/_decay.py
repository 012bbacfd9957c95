"""Schedules that are a simple function of the step's number."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from cotan.optim.lr_scheduler._base import LRScheduler, Rate, function_state
from cotan.optim.optimizer import Optimizer

Factor = Callable[[int], float]


class _Lambdas(LRScheduler):
    def __init__(
        self, optimizer: Optimizer, lr_lambda: Factor | Sequence[Factor], last_epoch: int = -1
    ) -> None:
        self._attach(optimizer)
        self.lr_lambdas = self._per_group("lr_lambda", lr_lambda)
        if not all(map(callable, self.lr_lambdas)):
            raise TypeError(f"{type(self).__name__}: lr_lambda must be a function of the step")
        super().__init__(optimizer, last_epoch)

    def _scaled(self, rates: list[Rate]) -> list[Rate]:
        return [rate * factor(self.last_epoch) for rate, factor in zip(rates, self.lr_lambdas)]

    def state_dict(self) -> dict[str, Any]:
        """The attributes, with those of callable objects in the place of `lr_lambdas`."""
        return super().state_dict() | {"lr_lambdas": list(map(function_state, self.lr_lambdas))}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Takes over what `state_dict` gave, and keeps its own functions."""
        states = self._per_group("the saved lr_lambdas", state_dict["lr_lambdas"])
        super().load_state_dict({**state_dict, "lr_lambdas": self.lr_lambdas})
        for function, state in zip(self.lr_lambdas, states):
            if state:
                vars(function).update(state)


class LambdaLR(_Lambdas):
    """The initial rate times `lr_lambda(step)`. There may be a function for each group."""

    def get_lr(self) -> list[Rate]:
        return self._scaled(self.base_lrs)


class MultiplicativeLR(_Lambdas):
    """Each step multiplies the rate by `lr_lambda(step)`. There may be one for each group."""

    def get_lr(self) -> list[Rate]:
        return self._rates() if self._is_initial else self._scaled(self._rates())


class _Scaling(LRScheduler):
    """A step multiplies whatever rate it finds, so that several of these can act together."""

    def _factor(self, step: int) -> float:
        """The ratio of the rate at this step to the initial one."""
        raise NotImplementedError

    def _change(self, step: int) -> float:
        """The ratio of the rate at this step to the one before."""
        raise NotImplementedError

    def get_lr(self) -> list[Rate]:
        change = self._change(self.last_epoch)
        return [rate * change for rate in self._rates()]

    def _get_closed_form_lr(self) -> list[Rate]:
        return [rate * self._factor(self.last_epoch) for rate in self.base_lrs]


class StepLR(_Scaling):
    """Multiplies the rate by `gamma` once in `step_size` steps."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self._require(step_size != 0, "step_size must not be 0")
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, step: int) -> float:
        return self.gamma ** (step // self.step_size)

    def _change(self, step: int) -> float:
        return self.gamma if step and step % self.step_size == 0 else 1


class MultiStepLR(_Scaling):
    """Multiplies the rate by `gamma` at each of the `milestones`."""

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, step: int) -> float:
        return self.gamma ** sum(count for at, count in self.milestones.items() if at <= step)

    def _change(self, step: int) -> float:
        return self.gamma ** self.milestones.get(step, 0)


class ConstantLR(_Scaling):
    """Scales the rate by `factor` for the first `total_iters` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        factor: float = 1 / 3,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self._require(0 <= factor <= 1, f"factor must be between 0 and 1, not {factor}")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, step: int) -> float:
        return self.factor if step < self.total_iters else 1

    def _change(self, step: int) -> float:
        if step == 0:
            return self.factor
        return 1 / self.factor if step == self.total_iters else 1


class LinearLR(_Scaling):
    """Scales the rate by a factor going from `start_factor` to `end_factor` in `total_iters`."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self._require(0 < start_factor <= 1, f"start_factor must be in (0, 1], not {start_factor}")
        self._require(0 <= end_factor <= 1, f"end_factor must be in [0, 1], not {end_factor}")
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, step: int) -> float:
        done = min(step, self.total_iters) / self.total_iters if step else 0
        return self.start_factor * (1 - done) + self.end_factor * done

    def _change(self, step: int) -> float:
        if step == 0:
            return self.start_factor
        if self._is_initial or step > self.total_iters:
            return 1
        return self._factor(step) / self._factor(step - 1)


class ExponentialLR(_Scaling):
    """Multiplies the rate by `gamma` at each step."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, step: int) -> float:
        return self.gamma**step

    def _change(self, step: int) -> float:
        return 1 if self._is_initial else self.gamma


class PolynomialLR(_Scaling):
    """Scales the rate by (1 - step / total_iters) ** power, and then stays at 0."""

    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _factor(self, step: int) -> float:
        return math.pow(max(1 - step / self.total_iters, 0), self.power)

    def _change(self, step: int) -> float:
        left = self.total_iters - step
        return 1 if self._is_initial or left < 0 else math.pow(left / (left + 1), self.power)


class CosineAnnealingLR(LRScheduler):
    """Follows a cosine from the initial rate down to `eta_min` in `T_max` steps, and up again."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def _height(self, step: int) -> float:
        return (1 + math.cos(math.pi * step / self.T_max)) / 2

    def get_lr(self) -> list[Rate]:
        # It works from the rates that it finds, so that it can act together with other schedulers.
        step, rates, floor = self.last_epoch, self._rates(), self.eta_min
        if self._is_initial:
            return rates
        if (step - 1) % (2 * self.T_max) == self.T_max:  # a height of 0 cannot be scaled
            rise = self._height(step)
            return [rate + (base - floor) * rise for rate, base in zip(rates, self.base_lrs)]
        change = self._height(step) / self._height(step - 1)
        return [floor + (rate - floor) * change for rate in rates]

    def _get_closed_form_lr(self) -> list[Rate]:
        height = self._height(self.last_epoch)
        return [self.eta_min + (rate - self.eta_min) * height for rate in self.base_lrs]
