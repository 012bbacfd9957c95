"""The schedule that follows a metric."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import SupportsFloat

from cotan import Tensor
from cotan.optim.lr_scheduler._base import LRScheduler
from cotan.optim.optimizer import Optimizer


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` once a metric has stopped getting better.

    Args:
        optimizer: whose groups to change.
        mode: "min" if less is better, or "max".
        factor: below 1.
        patience: how many steps in a row may bring nothing better.
        threshold: by how much a value must beat the best.
        threshold_mode: "rel" if that is a share of the best, or "abs".
        cooldown: how many steps after a reduction do not count.
        min_lr: the least rate, for all groups or for each.
        eps: a smaller reduction than this is left out.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        self._attach(optimizer)
        self._require(factor < 1, f"factor must be below 1, not {factor}")
        self._require(mode in ("min", "max"), f"mode must be 'min' or 'max', not {mode!r}")
        self._require(
            threshold_mode in ("rel", "abs"),
            f"threshold_mode must be 'rel' or 'abs', not {threshold_mode!r}",
        )
        self.mode, self.factor, self.patience = mode, factor, patience
        self.threshold, self.threshold_mode = threshold, threshold_mode
        self.cooldown, self.eps = cooldown, eps
        self.min_lrs = self._per_group("min_lr", min_lr)
        self.default_min_lr = None if isinstance(min_lr, Sequence) else min_lr
        self.best = self.mode_worse = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.cooldown_counter = self.num_bad_epochs = 0
        self._last_lr = self._rates()

    @property
    def in_cooldown(self) -> bool:
        """Whether the next step does not count."""
        return self.cooldown_counter > 0

    def _beats_best(self, value: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return value < bar if self.mode == "min" else value > bar

    def _reduce(self) -> None:
        if len(self.min_lrs) != len(self.optimizer.param_groups):  # a group has been added
            given = self.min_lrs if self.default_min_lr is None else self.default_min_lr
            self.min_lrs = self._per_group("min_lr", given)
        rates = list(map(float, self._rates()))
        lower = [max(rate * self.factor, least) for rate, least in zip(rates, self.min_lrs)]
        self._set_rates([new if old - new > self.eps else old for old, new in zip(rates, lower)])

    def step(self, metrics: SupportsFloat, epoch: int | None = None) -> None:  # type: ignore[override]
        """Takes the metric's latest value."""
        self._refuse_tracing()
        value = float(metrics.detach() if isinstance(metrics, Tensor) else metrics)
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        is_better = self._beats_best(value)
        if is_better:
            self.best = value
        self.num_bad_epochs = 0 if is_better or self.in_cooldown else self.num_bad_epochs + 1
        self.cooldown_counter -= self.in_cooldown
        if self.num_bad_epochs > self.patience:
            self._reduce()
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        self._last_lr = self._rates()
