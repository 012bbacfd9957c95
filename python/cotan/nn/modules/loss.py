"""Losses. `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

from cotan import Tensor
from cotan._C import ops
from cotan.nn._arguments import reduction_from, warn_of_broadcast
from cotan.nn.modules.module import Module

__all__ = ["CrossEntropyLoss", "L1Loss", "MSELoss", "NLLLoss"]


class _Loss(Module):
    def __init__(
        self, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
    ) -> None:
        super().__init__()
        self.reduction = reduction_from(size_average, reduce, reduction)


class L1Loss(_Loss):
    """The absolute difference between the input and the target."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        loss = ops.l1_loss(input, target, self.reduction)
        if input.shape != target.shape:
            warn_of_broadcast("L1Loss", input, target)
        return loss


class MSELoss(_Loss):
    """The squared difference between the input and the target."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        loss = ops.mse_loss(input, target, self.reduction)
        if input.shape != target.shape:
            warn_of_broadcast("MSELoss", input, target)
        return loss


class _ClassLoss(_Loss):
    weight: Tensor | None

    def __init__(
        self,
        weight: Tensor | None = None,
        size_average: bool | None = None,
        ignore_index: int = -100,
        reduce: bool | None = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self.register_buffer("weight", weight)
        self.ignore_index = ignore_index


class NLLLoss(_ClassLoss):
    """Minus the log-probability that the input gives each label. See `functional.nll_loss`."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return ops.nll_loss(input, target, self.weight, self.ignore_index, self.reduction)


class CrossEntropyLoss(_ClassLoss):
    """The cross-entropy of logits with labels or probabilities. See `functional.cross_entropy`."""

    def __init__(
        self,
        weight: Tensor | None = None,
        size_average: bool | None = None,
        ignore_index: int = -100,
        reduce: bool | None = None,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(weight, size_average, ignore_index, reduce, reduction)
        self.label_smoothing = label_smoothing

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return ops.cross_entropy(
            input, target, self.weight, self.ignore_index, self.reduction, self.label_smoothing
        )
