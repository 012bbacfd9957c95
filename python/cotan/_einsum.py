"""Sums of products over named or numbered axes."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any

from cotan._C import Tensor, ops
from cotan._errors import ArgumentError

__all__ = ["einsum", "tensordot"]

_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"


def _subscripts(labels: Iterable[Any]) -> str:
    def spelled(label: Any) -> str:
        if label is not ... and not 0 <= operator.index(label) < len(_LETTERS):
            raise ArgumentError(f"einsum: a subscript must be from 0 to 51, not {label}")
        return "..." if label is ... else _LETTERS[label]

    return "".join(map(spelled, labels))


def einsum(equation: str | Tensor, *operands: Any) -> Tensor:
    """Sums of products, as in ``einsum("bqd,bkd->bqk", q, k)``.

    The operands may also come as one list. In place of an equation, each may be followed by a list
    of numbered subscripts, with those of the result last: ``einsum(a, [0, 1], b, [1], [0])``.
    """
    if not isinstance(equation, str):
        items = (equation, *operands)
        arrow = f"->{_subscripts(items[-1])}" if len(items) % 2 and operands else ""
        equation, operands = ",".join(map(_subscripts, items[1::2])) + arrow, items[:-1:2]
    elif len(operands) == 1 and isinstance(operands[0], list | tuple):
        operands = tuple(operands[0])
    return ops.einsum(operands, equation.encode())


def tensordot(
    a: Tensor, b: Tensor, dims: int | Sequence[Any] | Tensor = 2, out: Tensor | None = None
) -> Tensor:
    """Sums products over two lists of axes, or the last ``dims`` of ``a`` and first of ``b``."""
    given: Any = dims
    if isinstance(dims, Tensor):
        given = dims.item() if dims.numel() == 1 else dims.tolist()
    if not isinstance(given, Sequence):
        if given < 0:
            raise ArgumentError(f"tensordot: dims cannot be negative, but it is {given}")
        given = range(-given, 0), range(given)
    first, second = given
    return ops.tensordot(a, b, first, second, out=out)
