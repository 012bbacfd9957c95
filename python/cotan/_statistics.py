"""Statistics whose results depend on which arguments are given."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex, overload

from cotan._C import Tensor, ops
from cotan._methods import tensor_method
from cotan._overloads import std, var
from cotan._spellings import accepts_spellings
from cotan._types import Ints, Real

if TYPE_CHECKING:
    from cotan._C.ops import ValuesIndices

__all__ = ["median", "nanmedian", "std_mean", "unique", "unique_consecutive", "var_mean"]


def _median(input: Tensor, dim: Any, keepdim: bool, ignore_nan: bool, out: Any) -> Any:
    if dim is not None:
        return ops.median_along(input, dim, keepdim, ignore_nan, out=out)
    if keepdim:
        raise TypeError("median() takes 'keepdim' only with 'dim'")
    return ops.median_of_all(input, ignore_nan, out=out)


@overload
def median(input: Tensor, *, out: Tensor | None = None) -> Tensor: ...
@overload
def median(
    input: Tensor, dim: int, keepdim: bool = False, *, out: Sequence[Tensor] | None = None
) -> ValuesIndices: ...
@tensor_method
@accepts_spellings
def median(input: Tensor, dim: Any = None, keepdim: bool = False, *, out: Any = None) -> Any:
    """The median, the lower of two; with ``dim``, that along it, and the place of each."""
    return _median(input, dim, keepdim, False, out)


@overload
def nanmedian(input: Tensor, *, out: Tensor | None = None) -> Tensor: ...
@overload
def nanmedian(
    input: Tensor, dim: int, keepdim: bool = False, *, out: Sequence[Tensor] | None = None
) -> ValuesIndices: ...
@tensor_method
@accepts_spellings
def nanmedian(input: Tensor, dim: Any = None, keepdim: bool = False, *, out: Any = None) -> Any:
    """As ``median``, with NaN left out."""
    return _median(input, dim, keepdim, True, out)


def _mean(input: Tensor, dim: Any, keepdim: bool) -> Tensor:
    return ops.mean(input, None if isinstance(dim, bool) else dim, keepdim)  # `unbiased` alone


@accepts_spellings
def var_mean(
    input: Tensor,
    dim: Ints | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: Real | None = None,
) -> tuple[Tensor, Tensor]:
    """Both ``var`` and ``mean``."""
    return var(input, dim, unbiased, keepdim, correction=correction), _mean(input, dim, keepdim)


@accepts_spellings
def std_mean(
    input: Tensor,
    dim: Ints | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: Real | None = None,
) -> tuple[Tensor, Tensor]:
    """Both ``std`` and ``mean``."""
    return std(input, dim, unbiased, keepdim, correction=correction), _mean(input, dim, keepdim)


def _wanted(results: tuple[Tensor, Tensor, Tensor], inverse: bool, counts: bool) -> Any:
    wanted = tuple(each for each, asked in zip(results, (True, inverse, counts)) if asked)
    return wanted if len(wanted) > 1 else wanted[0]


@tensor_method
@accepts_spellings
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: SupportsIndex | None = None,
) -> Any:
    """The distinct elements, or slices along ``dim``, always sorted.

    If asked, it also returns which of them each one of the input is, and how often each occurs.
    """
    return _wanted(ops.unique(input, dim), return_inverse, return_counts)


@tensor_method
@accepts_spellings
def unique_consecutive(
    input: Tensor,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: SupportsIndex | None = None,
) -> Any:
    """As ``unique``, but it keeps the order and merges only neighbours."""
    return _wanted(ops.unique(input, dim, True), return_inverse, return_counts)
