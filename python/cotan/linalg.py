"""Norms of vectors and matrices."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Literal

from cotan._C import Tensor, ops
from cotan._C.ops import matmul
from cotan._checks import checked_tensor
from cotan._dtypes import DTypeLike
from cotan._errors import ArgumentError
from cotan._spellings import accepts_spellings
from cotan._types import Ints, Real

__all__ = ["matmul", "norm", "vector_norm"]


@accepts_spellings
def vector_norm(
    x: Tensor,
    ord: Real = 2,
    dim: Ints | None = None,
    keepdim: bool = False,
    *,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The ``ord``-norm over ``dim``, or over all elements. ``ord`` may be infinite or negative."""
    return ops.vector_norm(x, ord, dim, keepdim, dtype=dtype, out=out)


def _matrix_norm(
    input: Tensor,
    ord: Real | str,
    axes: list[int],
    keepdim: bool,
    dtype: DTypeLike | None,
    out: Tensor | None,
) -> Tensor:
    if ord == "fro":
        return ops.vector_norm(input, 2, axes, keepdim, dtype=dtype, out=out)
    if ord in ("nuc", 2, -2):
        raise NotImplementedError(f"norm: ord={ord!r} of a matrix is not implemented")
    if isinstance(ord, str) or abs(float(ord)) not in (1, math.inf):
        raise ArgumentError(f"norm: ord={ord!r} is no norm of a matrix")
    # The extreme among the sums of the columns for 1, and of the rows for infinity.
    sums = ops.vector_norm(input, 1, axes[abs(float(ord)) != 1], True, dtype=dtype)
    return (ops.amax if float(ord) > 0 else ops.amin)(sums, axes, keepdim, out=out)


@accepts_spellings
def norm(
    input: Tensor,
    ord: Real | Literal["fro"] | None = None,
    dim: Ints | None = None,
    keepdim: bool = False,
    *,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """A vector norm over one axis, or a matrix norm over two. By default, the 2-norm of it all.

    For a matrix, ``ord`` is ``"fro"``, or 1 or infinity with either sign.
    """
    if ord is None:
        return vector_norm(input, 2, dim, keepdim, dtype=dtype, out=out)
    rank = checked_tensor("norm", "input", input).ndim
    given = range(rank) if dim is None else dim if isinstance(dim, Sequence) else [dim]
    axes = [operator.index(axis) for axis in given]
    if len(axes) == 2:
        return _matrix_norm(input, ord, axes, keepdim, dtype, out)
    if len(axes) != 1 or isinstance(ord, str):
        raise ArgumentError(f"norm: ord={ord!r} is no norm over {len(axes)} axes")
    return vector_norm(input, ord, axes, keepdim, dtype=dtype, out=out)
