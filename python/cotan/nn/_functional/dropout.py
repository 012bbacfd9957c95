"""Dropout."""

from __future__ import annotations

from collections.abc import Callable

from cotan import ShapeError, Tensor
from cotan._C import ops
from cotan._spellings import accepts_spellings

__all__ = [
    "alpha_dropout",
    "dropout",
    "dropout1d",
    "dropout2d",
    "dropout3d",
    "feature_alpha_dropout",
]

_Op = Callable[[Tensor, float, bool], Tensor]


def _drop(
    op: _Op, in_place_op: _Op, input: Tensor, p: float, training: bool, inplace: bool
) -> Tensor:
    # A write that changes nothing would still spoil what the tape saved.
    return (in_place_op if inplace and training and p != 0 else op)(input, p, training)


def _drop_channels(
    input: Tensor, has_batch: bool, p: float, training: bool, inplace: bool
) -> Tensor:
    if has_batch:
        return _drop(ops.feature_dropout, ops.feature_dropout_, input, p, training, inplace)
    output = _drop_channels(input.unsqueeze(0), True, p, training, inplace)
    return input if inplace else output.squeeze(0)


@accepts_spellings
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zeroes each element with probability `p` and scales the rest by 1 / (1 - p)."""
    return _drop(ops.dropout, ops.dropout_, input, p, training, inplace)


@accepts_spellings
def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of [batch, channels, length], or of one sample."""
    if input.dim() not in (2, 3):
        raise ShapeError(
            f"dropout1d: the input must have 2 or 3 axes, but it is {list(input.shape)}"
        )
    return _drop_channels(input, input.dim() == 3, p, training, inplace)


@accepts_spellings
def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels. Whatever the rank, the first axis is the batch."""
    return _drop_channels(input, True, p, training, inplace)


@accepts_spellings
def dropout3d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of [batch, channels, depth, height, width], or of one sample."""
    return _drop_channels(input, input.dim() == 5, p, training, inplace)


@accepts_spellings
def alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """The dropout that keeps a mean of 0 and a variance of 1, for networks with SELU."""
    return _drop(ops.alpha_dropout, ops.alpha_dropout_, input, p, training, inplace)


@accepts_spellings
def feature_alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """`alpha_dropout` of whole channels of [batch, channels, ...]."""
    return _drop(ops.feature_alpha_dropout, ops.feature_alpha_dropout_, input, p, training, inplace)
