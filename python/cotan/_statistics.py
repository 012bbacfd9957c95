"""Statistics whose results depend on which arguments are given."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex, overload

from cotan._C import Tensor, ops
from cotan._checks import checked_tensor
from cotan._errors import ArgumentError
from cotan._methods import tensor_method
from cotan._overloads import std, var
from cotan._results import result_class
from cotan._spellings import accepts_spellings
from cotan._types import Ints, Real

if TYPE_CHECKING:
    from cotan._C.ops import ValuesIndices

__all__ = [
    "gradient",
    "histogram",
    "median",
    "nanmedian",
    "std_mean",
    "unique",
    "unique_consecutive",
    "var_mean",
]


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


@tensor_method
@accepts_spellings
def histogram(
    input: Tensor,
    bins: int | Tensor = 100,
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Any:
    """The weight in each bin, and the edges: those given, or those of equal bins across a range."""
    if not isinstance(bins, Tensor):
        if range is None and checked_tensor("histogram", "input", input).numel() > 0:
            range = [float(each) for each in ops.aminmax(input.detach())]
        low, high = (0, 1) if range is None else range
        if not -math.inf < low <= high < math.inf:
            raise ArgumentError(f"histogram: {low} to {high} is no finite range")
        margin = 0.5 * (low == high)
        bins = ops.linspace(
            low - margin, high + margin, bins + 1, dtype=input.dtype, device=input.device
        )
    elif range is not None:
        raise TypeError("histogram() takes 'range' only with a number of bins")
    return result_class("hist, bin_edges")(
        ops.histogram(input, bins, weight, density), bins.clone()
    )


@accepts_spellings
def gradient(
    input: Tensor,
    *,
    spacing: Real | Sequence[Real] | None = None,
    dim: Ints | None = None,
    edge_order: int = 1,
) -> tuple[Tensor, ...]:
    """The slopes along each of ``dim``, or each axis, by central differences.

    ``spacing`` is the width between points, or for each axis a width or a vector of points.
    """
    rank = checked_tensor("gradient", "input", input).ndim
    axes = range(rank) if dim is None else dim if isinstance(dim, Sequence) else [dim]
    if not isinstance(spacing, Sequence):
        spacing = [1 if spacing is None else spacing] * len(axes)
    if len(spacing) != len(axes):
        raise ArgumentError(f"gradient: there are {len(spacing)} spacings for {len(axes)} axes")
    return tuple(ops.gradient(input, each, axis, edge_order) for each, axis in zip(spacing, axes))
