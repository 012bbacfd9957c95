"""What all schedulers share."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType, MethodType
from typing import Any

import cotan as ct
from cotan import _C, Tensor
from cotan.optim.optimizer import Optimizer

Rate = Any  # a float, or a tensor if the optimizer was given one


def _copied(rate: Rate) -> Rate:
    return rate.detach().clone() if isinstance(rate, Tensor) else rate


def set_rate(group: dict[str, Any], rate: Rate) -> None:
    """A rate that is a tensor stays that tensor, which others may hold."""
    if isinstance(group["lr"], Tensor):
        group["lr"].detach().fill_(float(rate))
    else:
        group["lr"] = rate


def function_state(function: Callable[..., Any] | None) -> dict[str, Any] | None:
    """The attributes of a callable object. A function itself is never saved."""
    if function is None or isinstance(function, FunctionType | MethodType):
        return None
    return dict(getattr(function, "__dict__", {}))


class LRScheduler:
    """Sets the rates that a subclass's `get_lr` gives for `last_epoch`.

    Args:
        optimizer: whose groups to change. Each gets an "initial_lr", which `base_lrs` lists.
        last_epoch: -1 to start, or the last step taken, for groups that have an "initial_lr".
    """

    _is_initial = False  # true during the step that the constructor takes
    _get_lr_called_within_step = False

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        for number, group in enumerate(optimizer.param_groups):
            if last_epoch != -1 and "initial_lr" not in group:
                raise KeyError(
                    f"{type(self).__name__}: group {number} has no 'initial_lr' to resume from; "
                    "load the optimizer's state first, or leave last_epoch at -1"
                )
            group.setdefault("initial_lr", _copied(group["lr"]))
        self.base_lrs = self._rates("initial_lr")
        self.last_epoch = last_epoch
        self._initial_step()

    def _attach(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(
                f"{type(self).__name__}: {type(optimizer).__name__} is not an Optimizer"
            )
        self.optimizer = optimizer

    def _require(self, holds: bool, problem: str) -> None:
        if not holds:
            raise ValueError(f"{type(self).__name__}: {problem}")

    def _refuse_tracing(self) -> None:
        if _C.is_tracing():
            raise ct.CompileError(
                f"a {type(self).__name__} would be used only while tracing; call it outside the "
                "compiled function, which then reads the new rate without another trace"
            )

    def _per_group(self, name: str, value: Any) -> list[Any]:
        """A setting that may be given once, or for each group."""
        count = len(self.optimizer.param_groups)
        values = value if isinstance(value, list | tuple) else [value] * count
        self._require(len(values) == count, f"{name} has {len(values)} values for {count} groups")
        return [_copied(each) for each in values]

    def _rates(self, key: str = "lr") -> list[Rate]:
        return [_copied(group[key]) for group in self.optimizer.param_groups]

    def _set_rates(self, rates: Sequence[Rate]) -> None:
        groups = self.optimizer.param_groups
        self._require(len(rates) == len(groups), f"got {len(rates)} rates for {len(groups)} groups")
        for group, rate in zip(groups, rates):
            set_rate(group, rate)
        self._last_lr = self._rates()

    def _initial_step(self) -> None:
        self._step_count = 0
        self._is_initial = True
        try:
            self.step()
        finally:
            self._is_initial = False

    def _go_to(self, epoch: Any) -> None:
        """Moves on by one for None. A jump takes the closed form, where there is one."""
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        closed_form = None if epoch is None else getattr(self, "_get_closed_form_lr", None)
        self._get_lr_called_within_step = True
        try:
            rates = (closed_form or self.get_lr)()
        finally:
            self._get_lr_called_within_step = False
        self._set_rates(list(rates))

    def get_lr(self) -> list[Rate]:
        """For subclasses to define: each group's rate for the step that is being taken."""
        raise NotImplementedError(f"{type(self).__name__} does not define get_lr()")

    def get_last_lr(self) -> list[Rate]:
        """Each group's rate, as the latest step set it."""
        self._refuse_tracing()
        return self._last_lr

    def step(self, epoch: int | None = None) -> None:
        """Sets the rates for the next step, or for step number `epoch`."""
        self._refuse_tracing()
        self._step_count += 1
        self._go_to(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The scheduler's attributes. The current rates are in the optimizer's `state_dict`."""
        return {name: value for name, value in vars(self).items() if name != "optimizer"}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Takes over what `state_dict` gave. Load the optimizer after making the scheduler."""
        for name, value in state_dict.items():
            vars(self)[name] = copy.copy(value) if isinstance(value, list | dict) else value


_LRScheduler = LRScheduler  # its older name
