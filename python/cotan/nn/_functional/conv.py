"""Convolution."""

from __future__ import annotations

from cotan import Tensor
from cotan._C import ops
from cotan._spellings import accepts_spellings
from cotan.nn._arguments import Pair, check_named_padding, pair

__all__ = ["conv2d"]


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
