"""Schedules that are made of others."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import Any

from cotan.optim.lr_scheduler._base import LRScheduler
from cotan.optim.lr_scheduler._plateau import ReduceLROnPlateau
from cotan.optim.optimizer import Optimizer


class _Combined(LRScheduler):
    def _adopt(self, optimizer: Optimizer | None, schedulers: Sequence[LRScheduler]) -> None:
        self._require(len(schedulers) > 0, "there must be at least one scheduler")
        for scheduler in schedulers:
            if not isinstance(scheduler, LRScheduler):
                raise TypeError(f"{type(self).__name__}: {scheduler!r} is not a scheduler")
        self._attach(optimizer or schedulers[0].optimizer)
        for scheduler in schedulers:
            self._require(
                not isinstance(scheduler, ReduceLROnPlateau),
                "a ReduceLROnPlateau needs a metric, so step it by itself",
            )
            self._require(
                scheduler.optimizer is self.optimizer, "the schedulers must share one optimizer"
            )
        self._schedulers = list(schedulers)

    def state_dict(self) -> dict[str, Any]:
        """The attributes, with each scheduler's `state_dict` in its place."""
        states = [scheduler.state_dict() for scheduler in self._schedulers]
        return super().state_dict() | {"_schedulers": states}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Takes over what `state_dict` gave, and loads each of its own schedulers."""
        states, count = state_dict["_schedulers"], len(self._schedulers)
        self._require(
            len(states) == count, f"the state is of {len(states)} schedulers, not {count}"
        )
        super().load_state_dict({**state_dict, "_schedulers": self._schedulers})
        for scheduler, state in zip(self._schedulers, states):
            scheduler.load_state_dict(state)


def _take_back_first_step(scheduler: LRScheduler) -> None:
    if isinstance(scheduler, ChainedScheduler):
        for part in scheduler._schedulers:
            _take_back_first_step(part)
        return
    scheduler.last_epoch -= 1
    if isinstance(scheduler, SequentialLR):
        _take_back_first_step(scheduler._schedulers[bisect_right(scheduler._milestones, 0)])


class SequentialLR(_Combined):
    """Follows one scheduler after another. At each of the `milestones`, the next starts afresh."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        self._adopt(optimizer, schedulers)
        self._require(
            len(milestones) == len(schedulers) - 1,
            f"{len(schedulers)} schedulers need {len(schedulers) - 1} milestones, "
            f"not {len(milestones)}",
        )
        self._milestones, self.last_epoch = list(milestones), last_epoch
        # Each has set the rates as it was made, but only the first should have.
        for scheduler in schedulers:
            _take_back_first_step(scheduler)
        self._set_rates(self._rates("initial_lr"))
        self._initial_step()

    def _initial_step(self) -> None:
        self.last_epoch += 1
        self._schedulers[bisect_right(self._milestones, 0)]._initial_step()
        self._last_lr = self._rates()

    def _go_to(self, epoch: Any) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        scheduler = self._schedulers[bisect_right(self._milestones, self.last_epoch)]
        if self.last_epoch in (0, *self._milestones):
            scheduler._go_to(0)
        else:
            scheduler.step()
        self._last_lr = self._rates()

    def step(self) -> None:  # type: ignore[override]
        """Steps the scheduler whose turn it is."""
        self._refuse_tracing()
        self._go_to(None)


class ChainedScheduler(_Combined):
    """Steps several schedulers together, each on the rates that the one before has left."""

    def __init__(
        self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None
    ) -> None:
        self._adopt(optimizer, schedulers)
        self._last_lr = self._rates()

    def _initial_step(self) -> None:
        for scheduler in self._schedulers:
            scheduler._initial_step()
        self._last_lr = self._rates()

    def _go_to(self, epoch: Any) -> None:
        """Starts it, when its turn comes in a sequence."""
        self._set_rates(self._rates("initial_lr"))
        self._initial_step()

    def step(self) -> None:  # type: ignore[override]
        """Steps each scheduler."""
        self._refuse_tracing()
        for scheduler in self._schedulers:
            scheduler.step()
        self._last_lr = self._rates()
