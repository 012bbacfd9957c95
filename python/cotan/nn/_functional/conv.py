"""Convolution."""

from __future__ import annotations

from collections.abc import Sequence

from cotan import Tensor
from cotan._C import ops
from cotan._spellings import accepts_spellings
from cotan.nn._arguments import Sizes, check_named_padding, per_axis

__all__ = [
    "conv1d",
    "conv2d",
    "conv3d",
    "fold",
    "unfold",
]


def same_padding(kernel_size: Sequence[int], dilation: Sequence[int]) -> list[int]:
    """The amounts, as `pad` takes them, that keep a convolution's size. An odd one goes after."""
    totals = [step * (size - 1) for step, size in zip(dilation, kernel_size)]
    return [amount for total in reversed(totals) for amount in (total // 2, total - total // 2)]


def _with_named_padding(
    axes: int, input: Tensor, weight: Tensor, stride: Sizes, padding: str, dilation: Sizes
) -> tuple[Tensor, Sizes]:
    """The input and the padding in numbers, which is the same on both sides."""
    caller = f"conv{axes}d"
    check_named_padding(caller, padding, per_axis(caller, "stride", stride, axes))
    if padding == "valid" or weight.dim() != axes + 2:
        return input, 0
    amounts = same_padding(weight.shape[2:], per_axis(caller, "dilation", dilation, axes))
    rest = [amount - amounts[place - place % 2] for place, amount in enumerate(amounts)]
    return ops.pad(input, rest) if any(rest) else input, amounts[-2::-2]


@accepts_spellings
def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """As `conv2d`, for signals [batch, channels, length]."""
    if isinstance(padding, str):
        input, padding = _with_named_padding(1, input, weight, stride, padding, dilation)
    return ops.conv1d(input, weight, bias, stride, padding, dilation, groups)


@accepts_spellings
def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Correlates images [batch, channels, height, width], or one image, with a bank of filters.

    `weight` is [out channels, in channels / groups, kernel height, kernel width]. The padding
    "valid" is none, and "same" keeps the size of the image.
    """
    if isinstance(padding, str):
        input, padding = _with_named_padding(2, input, weight, stride, padding, dilation)
    return ops.conv2d(input, weight, bias, stride, padding, dilation, groups)


@accepts_spellings
def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """As `conv2d`, for volumes [batch, channels, depth, height, width]."""
    if isinstance(padding, str):
        input, padding = _with_named_padding(3, input, weight, stride, padding, dilation)
    return ops.conv3d(input, weight, bias, stride, padding, dilation, groups)


@accepts_spellings
def unfold(
    input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """The windows of images as columns: [batch, channels * the kernel's area, windows]."""
    return ops.im2col(input, kernel_size, dilation, padding, stride)


@accepts_spellings
def fold(
    input: Tensor,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> Tensor:
    """Adds columns, as `unfold` gives them, up into images of `output_size`."""
    return ops.col2im(input, output_size, kernel_size, dilation, padding, stride)
