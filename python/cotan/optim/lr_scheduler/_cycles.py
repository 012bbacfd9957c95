"""Schedules that rise and fall."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

from cotan.optim.lr_scheduler._base import LRScheduler, Rate, function_state, set_rate
from cotan.optim.optimizer import Optimizer

PerGroup = float | Sequence[float]


def _along_cosine(start: Rate, end: Rate, done: float) -> Rate:
    return end + (start - end) * (1 + math.cos(math.pi * done)) / 2


def _along_line(start: Rate, end: Rate, done: float) -> Rate:
    return start + (end - start) * done


class CosineAnnealingWarmRestarts(LRScheduler):
    """Follows a cosine from the initial rate down to `eta_min`, and then starts again.

    The first descent takes `T_0` steps, and each is `T_mult` times as long as the one before.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        for name, value in ("T_0", T_0), ("T_mult", T_mult):
            self._require(
                isinstance(value, int) and value > 0,
                f"{name} must be a positive int, not {value!r}",
            )
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        self.T_i = T_0  # the length of this descent
        self.T_cur: float = last_epoch  # and how much of it is done
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Rate]:
        return [_along_cosine(rate, self.eta_min, self.T_cur / self.T_i) for rate in self.base_lrs]

    def step(self, epoch: float | None = None) -> None:
        """Sets the rates for the next step, or for `epoch`, which may have a fraction."""
        self._refuse_tracing()
        if epoch is None:
            epoch, self.T_cur = self.last_epoch + 1, self.T_cur + 1
            if self.T_cur >= self.T_i:
                self.T_cur, self.T_i = self.T_cur % self.T_i, self.T_i * self.T_mult
        else:
            self._require(epoch >= 0, f"the epoch must be at least 0, not {epoch}")
            self.T_i, self.T_cur = self.T_0, epoch % self.T_0 if self.T_mult == 1 else epoch
            while self.T_cur >= self.T_i:
                self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        self._go_to(math.floor(epoch))


class _WithMomentum(LRScheduler):
    """A schedule that may also move the momentum, or Adam's beta1, against the rate."""

    def _start_momentum(
        self, base: PerGroup, peak: PerGroup, is_new: bool
    ) -> tuple[list[float], list[float]]:
        defaults = self.optimizer.defaults
        self._require(
            "momentum" in defaults or "betas" in defaults,
            f"{type(self.optimizer).__name__} has no momentum to cycle; pass cycle_momentum=False",
        )
        self.use_beta1 = "betas" in defaults
        bases, peaks = self._per_group("base_momentum", base), self._per_group("max_momentum", peak)
        for group, low, high in zip(self.optimizer.param_groups, bases, peaks) if is_new else ():
            group.update(max_momentum=high, base_momentum=low)
        return bases, peaks

    def _set_momentum(self, group: dict[str, Any], momentum: float) -> None:
        if self.use_beta1:
            group["betas"] = (momentum, *group["betas"][1:])
        else:
            group["momentum"] = momentum


class CyclicLR(_WithMomentum):
    """Goes in straight lines from `base_lr` up to `max_lr` and back. Step it after each batch.

    The mode "triangular2" halves the height at each cycle, and "exp_range" scales it by
    `gamma ** step`. Or else `scale_fn` scales it, given the cycle's number from 1, or with the
    `scale_mode` "iterations" the step's. With `cycle_momentum`, momentum falls as the rate rises.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: PerGroup,
        max_lr: PerGroup,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.8,
        max_momentum: PerGroup = 0.9,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        if scale_fn is None:
            self._require(
                mode in ("triangular", "triangular2", "exp_range"), f"there is no mode {mode!r}"
            )
            scale_mode = "iterations" if mode == "exp_range" else "cycle"
        self._require(step_size_up > 0, f"step_size_up must be positive, not {step_size_up}")
        base_lrs, self.max_lrs = (
            self._per_group("base_lr", base_lr),
            self._per_group("max_lr", max_lr),
        )
        self.total_size = float(
            step_size_up + (step_size_up if step_size_down is None else step_size_down)
        )
        self.step_ratio = step_size_up / self.total_size
        self.mode, self.gamma, self.scale_mode = mode, gamma, scale_mode
        self._scale_fn_custom = scale_fn
        self.cycle_momentum = cycle_momentum
        if cycle_momentum:
            self.base_momentums, self.max_momentums = self._start_momentum(
                base_momentum, max_momentum, last_epoch == -1
            )
        for group, rate in zip(optimizer.param_groups, base_lrs) if last_epoch == -1 else ():
            set_rate(group, rate)
        super().__init__(optimizer, last_epoch)
        self.base_lrs = base_lrs

    def scale_fn(self, x: float) -> float:
        """The factor of the height, for a cycle's number or a step's."""
        if self._scale_fn_custom is not None:
            return self._scale_fn_custom(x)
        if self.mode == "triangular2":
            return math.pow(0.5, x - 1)
        return math.pow(self.gamma, x) if self.mode == "exp_range" else 1.0

    def get_lr(self) -> list[Rate]:
        cycles, into = divmod(self.last_epoch, self.total_size)
        done, top = into / self.total_size, self.step_ratio
        height = done / top if done <= top else (1 - done) / (1 - top)
        height *= self.scale_fn(int(cycles) + 1 if self.scale_mode == "cycle" else self.last_epoch)
        if self.cycle_momentum:
            for group, high, low in zip(
                self.optimizer.param_groups, self.max_momentums, self.base_momentums
            ):
                self._set_momentum(group, _along_line(high, low, height))
        return [_along_line(low, high, height) for low, high in zip(self.base_lrs, self.max_lrs)]

    def state_dict(self) -> dict[str, Any]:
        """The attributes, with those of a callable object in the place of `scale_fn`."""
        return super().state_dict() | {"_scale_fn_custom": function_state(self._scale_fn_custom)}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Takes over what `state_dict` gave, and keeps its own `scale_fn`."""
        if state := state_dict["_scale_fn_custom"]:
            vars(self._scale_fn_custom).update(state)
        super().load_state_dict({**state_dict, "_scale_fn_custom": self._scale_fn_custom})


def _phase(end_step: float, rates: tuple[str, str]) -> dict[str, Any]:
    """A phase names the entries of a group that it goes between."""
    phase: dict[str, Any] = {"end_step": end_step}
    for end, rate in zip(("start", "end"), rates):
        phase[f"{end}_lr"] = rate
        phase[f"{end}_momentum"] = "base_momentum" if rate == "max_lr" else "max_momentum"
    return phase


class OneCycleLR(_WithMomentum):
    """Rises to `max_lr` and then falls far below its start. Step it after each batch.

    It takes `total_steps`, or `epochs * steps_per_epoch`, and rises for the share `pct_start` of
    them. It starts at `max_lr / div_factor`, and ends at that over `final_div_factor`. With
    `three_phase` it first comes back to its start, as fast as it rose. `anneal_strategy` is "cos"
    or "linear". With `cycle_momentum` the momentum falls as the rate rises.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: PerGroup,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.85,
        max_momentum: PerGroup = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        counts: list[Any] = [epochs, steps_per_epoch] if total_steps is None else [total_steps]
        self._require(
            all(isinstance(count, int) and count > 0 for count in counts),
            "give total_steps, or both epochs and steps_per_epoch, as positive ints",
        )
        self._require(0 <= pct_start <= 1, f"pct_start must be between 0 and 1, not {pct_start}")
        self._require(
            anneal_strategy in ("cos", "linear"),
            f"anneal_strategy must be 'cos' or 'linear', not {anneal_strategy!r}",
        )
        self.total_steps, self._anneal_func_type = math.prod(counts), anneal_strategy
        top = float(pct_start * self.total_steps) - 1
        stops = ["initial_lr", "max_lr", *["initial_lr"] * three_phase, "min_lr"]
        ends = [top, *[2 * top] * three_phase, self.total_steps - 1]
        self._schedule_phases = list(map(_phase, ends, pairwise(stops)))
        peaks = self._per_group("max_lr", max_lr)
        self.cycle_momentum = cycle_momentum
        if cycle_momentum:
            self._start_momentum(base_momentum, max_momentum, last_epoch == -1)
        for group, peak in zip(optimizer.param_groups, peaks) if last_epoch == -1 else ():
            start = peak / div_factor
            group.update(initial_lr=start, max_lr=peak, min_lr=start / final_div_factor)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Rate]:
        step, phases = self.last_epoch, self._schedule_phases
        self._require(step <= self.total_steps, f"this is step {step} of only {self.total_steps}")
        index = sum(step > phase["end_step"] for phase in phases[:-1])
        phase, start = phases[index], phases[index - 1]["end_step"] if index else 0
        length = phase["end_step"] - start
        done = (step - start) / length if length else 1
        along = _along_cosine if self._anneal_func_type == "cos" else _along_line

        def now(group: dict[str, Any], name: str) -> Rate:
            return along(group[phase[f"start_{name}"]], group[phase[f"end_{name}"]], done)

        for group in self.optimizer.param_groups if self.cycle_momentum else ():
            self._set_momentum(group, now(group, "momentum"))
        return [now(group, "lr") for group in self.optimizer.param_groups]
