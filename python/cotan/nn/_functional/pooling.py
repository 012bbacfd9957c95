"""Pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cotan import Tensor
from cotan._C import ops
from cotan._spellings import accepts_spellings
from cotan.nn._arguments import Pair

__all__ = ["adaptive_avg_pool2d", "avg_pool2d", "max_pool2d"]

avg_pool2d = ops.avg_pool2d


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
