"""Dropout."""

from __future__ import annotations

from cotan import Tensor
from cotan._C import ops
from cotan._spellings import accepts_spellings

__all__ = ["dropout"]


@accepts_spellings
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zeroes each element with probability `p` and scales the rest by 1 / (1 - p)."""
    # A write that changes nothing would still spoil what the tape saved.
    writes = inplace and training and p != 0
    return (ops.dropout_ if writes else ops.dropout)(input, p, training)
