"""Losses."""

from __future__ import annotations

from cotan import Tensor
from cotan._C import ops
from cotan._spellings import accepts_spellings
from cotan.nn._arguments import reduction_from, warn_of_broadcast

__all__ = ["cross_entropy", "l1_loss", "mse_loss", "nll_loss"]


@accepts_spellings
def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """|input - target|, times `weight` if given, reduced by "mean", "sum" or "none"."""
    loss = ops.l1_loss(input, target, reduction_from(size_average, reduce, reduction), weight)
    if input.shape != target.shape:
        warn_of_broadcast("l1_loss", input, target)
    return loss


@accepts_spellings
def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """(input - target)^2, times `weight` if given, reduced by "mean", "sum" or "none"."""
    loss = ops.mse_loss(input, target, reduction_from(size_average, reduce, reduction), weight)
    if input.shape != target.shape:
        warn_of_broadcast("mse_loss", input, target)
    return loss


@accepts_spellings
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-probability that `input` gives each label of `target`.

    The classes are on axis 1, or on axis 0 of a vector, and `weight` has one value for each. The
    mean divides by the summed weights of the labels that are not `ignore_index`.
    """
    how = reduction_from(size_average, reduce, reduction)
    return ops.nll_loss(input, target, weight, ignore_index, how)


@accepts_spellings
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`nll_loss` of the `log_softmax` of the logits in `input`.

    `target` holds labels, or else probabilities in the shape of `input`. `label_smoothing` is the
    share of the target that is spread evenly over the classes.
    """
    how = reduction_from(size_average, reduce, reduction)
    return ops.cross_entropy(input, target, weight, ignore_index, how, label_smoothing)
