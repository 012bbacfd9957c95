"""Norms, under PyTorch's several conventions."""

from __future__ import annotations

from typing import Any, Literal, overload

from cotan._C import Tensor, ops
from cotan._dtypes import DTypeLike
from cotan._spellings import accepts_spellings
from cotan._types import Ints, Real

__all__ = ["l2_normalize", "norm"]


@accepts_spellings
def norm(
    input: Tensor,
    p: Real | Literal["fro", "nuc"] | None = "fro",
    dim: Ints | None = None,
    keepdim: bool = False,
    out: Tensor | None = None,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The vector p-norm over ``dim``, or over all elements. ``"fro"`` means 2.

    ``"nuc"`` is the sum of a matrix's singular values.
    """
    if isinstance(p, str) and p != "fro":
        from cotan import linalg

        return linalg.norm(input, p, dim, keepdim, dtype=dtype, out=out)
    order = 2 if p is None or isinstance(p, str) else p
    return ops.vector_norm(input, order, dim, keepdim, dtype=dtype, out=out)


@overload
def l2_normalize(
    input: Tensor, dim: Ints = 1, eps: float = 1e-12, return_norm: Literal[False] = False
) -> Tensor: ...
@overload
def l2_normalize(
    input: Tensor, dim: Ints = 1, eps: float = 1e-12, *, return_norm: Literal[True]
) -> tuple[Tensor, Tensor]: ...
@overload
def l2_normalize(input: Tensor, dim: Ints, eps: float, return_norm: bool) -> Any: ...
@accepts_spellings
def l2_normalize(
    input: Tensor, dim: Ints = 1, eps: float = 1e-12, return_norm: bool = False
) -> Any:
    """``input / n``, where ``n = sqrt(sum(input**2, dim) + eps)``.

    With ``return_norm`` it returns ``(out, n)``, where ``n`` keeps the axis.
    """
    both = ops.l2_normalize_with_norm(input, dim, eps)
    return both if return_norm else both.out
