"""The layers and losses as functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cotan import Tensor
from cotan._C import ops
from cotan._spellings import accepts_spellings
from cotan.nn._functional.normalization import *  # noqa: F403
from cotan.nn._arguments import (
    Pair,
    check_named_padding,
    pair,
    reduction_from,
    refuse,
    warn_of_broadcast,
)

__all__ = [
    "adaptive_avg_pool2d",
    "avg_pool2d",
    "conv2d",
    "cross_entropy",
    "dropout",
    "elu",
    "elu_",
    "embedding",
    "gelu",
    "l1_loss",
    "layer_norm",
    "leaky_relu",
    "leaky_relu_",
    "linear",
    "log_softmax",
    "max_pool2d",
    "mse_loss",
    "nll_loss",
    "normalize",
    "one_hot",
    "relu",
    "relu_",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "tanh",
]

avg_pool2d = ops.avg_pool2d
elu_ = ops.elu_
gelu = ops.gelu
leaky_relu_ = ops.leaky_relu_
linear = ops.linear
log_softmax = ops.log_softmax
one_hot = ops.one_hot
relu_ = ops.relu_
sigmoid = ops.sigmoid
softmax = ops.softmax
softplus = ops.softplus
tanh = ops.tanh


@accepts_spellings
def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """max(x, 0)."""
    return ops.relu_(input) if inplace else ops.relu(input)


@accepts_spellings
def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """x * sigmoid(x)."""
    return ops.silu_(input) if inplace else ops.silu(input)


@accepts_spellings
def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """x where it is positive, and else negative_slope * x."""
    return (ops.leaky_relu_ if inplace else ops.leaky_relu)(input, negative_slope)


@accepts_spellings
def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """x where it is positive, and else alpha * (exp(x) - 1)."""
    return (ops.elu_ if inplace else ops.elu)(input, alpha)


@accepts_spellings
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zeroes each element with probability `p` and scales the rest by 1 / (1 - p)."""
    # A write that changes nothing would still spoil what the tape saved.
    writes = inplace and training and p != 0
    return (ops.dropout_ if writes else ops.dropout)(input, p, training)


@accepts_spellings
def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = 1,
    padding: Pair | str = 0,
    dilation: Pair = 1,
    groups: int = 1,
) -> Tensor:
    """Correlates images [batch, channels, height, width], or one image, with a bank of filters.

    `weight` is [out channels, in channels / groups, kernel height, kernel width]. The padding
    "valid" is none, and "same" keeps the size of the image.
    """
    if isinstance(padding, str):
        check_named_padding("conv2d", padding, stride)
        rows = columns = 0
        if padding == "same" and weight.dim() == 4:
            steps = pair("conv2d", "dilation", dilation)
            rows, columns = (step * (size - 1) for step, size in zip(steps, weight.shape[2:]))
        if rows % 2 or columns % 2:  # the odd one goes below and to the right
            input = ops.constant_pad(input, (0, columns % 2, 0, rows % 2), 0)
        padding = rows // 2, columns // 2
    return ops.conv2d(input, weight, bias, stride, padding, dilation, groups)


@accepts_spellings
def max_pool2d(
    input: Tensor,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    dilation: Pair = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The greatest value in each window. The stride defaults to the window's size.

    With `return_indices` it also returns each maximum's position in its flattened image.
    """
    values, indices = ops.max_pool2d(input, kernel_size, stride, padding, dilation, ceil_mode)
    return (values, indices) if return_indices else values


@accepts_spellings
def adaptive_avg_pool2d(input: Tensor, output_size: int | Sequence[int | None]) -> Tensor:
    """Averages images down to `output_size`, whatever their size. A size of None is kept."""
    size: Any = output_size
    if isinstance(size, Sequence) and None in size and len(size) == 2:
        size = [old if new is None else new for new, old in zip(size, input.shape[-2:])]
    return ops.adaptive_avg_pool2d(input, size)


@accepts_spellings
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of `weight` that `input` names. Row `padding_idx` gets no gradient."""
    if max_norm is not None or scale_grad_by_freq or sparse:
        refuse("embedding", max_norm=max_norm, scale_grad_by_freq=scale_grad_by_freq, sparse=sparse)
    return ops.embedding(input, weight, padding_idx)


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
