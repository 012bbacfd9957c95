"""Losses."""

from __future__ import annotations

from collections.abc import Sequence

import cotan as ct
from cotan import Tensor
from cotan._C import ops
from cotan._spellings import accepts_spellings
from cotan.nn._arguments import reduction_from, warn_of_broadcast

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "ctc_loss",
    "huber_loss",
    "kl_div",
    "l1_loss",
    "mse_loss",
    "multilabel_soft_margin_loss",
    "nll_loss",
    "poisson_nll_loss",
    "smooth_l1_loss",
    "soft_margin_loss",
]

Lengths = Tensor | Sequence[int] | int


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


@accepts_spellings
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """|error| - beta / 2, or error^2 / (2 beta) for an error below `beta`."""
    how = reduction_from(size_average, reduce, reduction)
    loss = ops.smooth_l1_loss(input, target, how, beta)
    if input.shape != target.shape:
        warn_of_broadcast("smooth_l1_loss", input, target)
    return loss


@accepts_spellings
def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    """error^2 / 2 up to an error of `delta`, and a straight line from there."""
    how = reduction_from(None, None, reduction)
    loss = ops.huber_loss(input, target, how, delta, weight)
    if input.shape != target.shape:
        warn_of_broadcast("huber_loss", input, target)
    return loss


@accepts_spellings
def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """-(target * log(input) + (1 - target) * log(1 - input)), each logarithm at least -100."""
    how = reduction_from(size_average, reduce, reduction)
    return ops.binary_cross_entropy(input, target, weight, how)


@accepts_spellings
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of sigmoid(input), right at any logit.

    `pos_weight` scales the first term, and `weight` both.
    """
    how = reduction_from(size_average, reduce, reduction)
    return ops.binary_cross_entropy_with_logits(input, target, weight, pos_weight, how)


@accepts_spellings
def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Each sample's mean of `binary_cross_entropy_with_logits` over the last axis."""
    how = reduction_from(size_average, reduce, reduction)
    return ops.multilabel_soft_margin_loss(input, target, weight, how)


@accepts_spellings
def soft_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """log(1 + exp(-target * input)), for targets of 1 and -1."""
    how = reduction_from(size_average, reduce, reduction)
    return ops.soft_margin_loss(input, target, how)


@accepts_spellings
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """target * (log(target) - input), and 0 where the target is 0.

    The reduction "batchmean" gives the Kullback-Leibler divergence per sample.
    """
    how = reduction_from(size_average, reduce, reduction)
    return ops.kl_div(input, target, how, log_target)


@accepts_spellings
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """rate - target * log(rate), where `input` is log(rate), or without `log_input` the rate.

    `full` adds Stirling's approximation of log(target!).
    """
    how = reduction_from(size_average, reduce, reduction)
    return ops.poisson_nll_loss(input, target, log_input, full, eps, how)


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Connectionist temporal classification, of a log-softmax [time, batch, classes].

    `targets` is [batch, longest], or all labels in one vector. The mean first divides each loss by
    its target's length. A target that cannot fit costs infinity, or 0 with `zero_infinity`.
    """
    lengths = (
        ct.as_tensor(input_lengths, device=log_probs.device),
        ct.as_tensor(target_lengths, device=log_probs.device),
    )
    how = reduction_from(None, None, reduction)
    return ops.ctc_loss(
        log_probs, targets.to(log_probs.device), *lengths, blank, how, zero_infinity
    )
