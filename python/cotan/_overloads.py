"""PyTorch's names that stand for several ops, or for a few ops in a row."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex, overload

from cotan._C import Tensor, ops
from cotan._checks import checked_tensor
from cotan._dtypes import bool as bool_dtype
from cotan._errors import DTypeError
from cotan._methods import tensor_method
from cotan._spellings import accepts_spellings
from cotan._types import Ints, Operand, Real

if TYPE_CHECKING:
    from cotan._C.ops import ValuesIndices

__all__ = [
    "allclose",
    "detach",
    "equal",
    "max",
    "min",
    "nonzero",
    "polygamma",
    "positive",
    "split",
    "std",
    "var",
    "where",
]


def _extreme(
    forms: tuple[Any, Any, Any], input: Tensor, dim: Any, keepdim: bool, other: Any, out: Any
) -> Any:
    of_all, along, of_two = forms
    if other is None and isinstance(dim, Tensor):
        dim, other = None, dim
    if other is None and dim is not None:
        return along(input, dim, keepdim, out=out)
    if dim is not None or keepdim:
        raise TypeError(f"{of_all.__name__[1:]}() takes 'dim' and 'keepdim', or else 'other'")
    return of_all(input, out=out) if other is None else of_two(input, other, out=out)


@overload
def max(input: Tensor, other: Tensor = ..., *, out: Tensor | None = None) -> Tensor: ...
@overload
def max(
    input: Tensor, dim: int, keepdim: bool = False, *, out: Sequence[Tensor] | None = None
) -> ValuesIndices: ...
@tensor_method  # type: ignore[misc]
@accepts_spellings
def max(
    input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Any = None, out: Any = None
) -> Any:
    """The greatest element; with ``dim``, the greatest along it, and the first place of each.

    With a second tensor it is ``maximum``.
    """
    return _extreme((ops.amax, ops.max_along, ops.maximum), input, dim, keepdim, other, out)


@overload
def min(input: Tensor, other: Tensor = ..., *, out: Tensor | None = None) -> Tensor: ...
@overload
def min(
    input: Tensor, dim: int, keepdim: bool = False, *, out: Sequence[Tensor] | None = None
) -> ValuesIndices: ...
@tensor_method  # type: ignore[misc]
@accepts_spellings
def min(
    input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Any = None, out: Any = None
) -> Any:
    """The least element; with ``dim``, the least along it, and the first place of each.

    With a second tensor it is ``minimum``.
    """
    return _extreme((ops.amin, ops.min_along, ops.minimum), input, dim, keepdim, other, out)


def _spread(
    op: Any, input: Tensor, dim: Any, unbiased: bool | None, correction: Any, **options: Any
) -> Tensor:
    if isinstance(dim, bool) and unbiased is None:
        dim, unbiased = None, dim
    if unbiased is not None and correction is not None:
        raise TypeError(f"{op.__name__}() got both 'unbiased' and 'correction'")
    if correction is None:
        correction = 1 if unbiased is None or unbiased else 0
    result: Tensor = op(input, dim, correction=correction, **options)
    return result


@tensor_method
@accepts_spellings
def var(
    input: Tensor,
    dim: Ints | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: Real | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The variance over ``dim``, or over all axes.

    The divisor is the count less ``correction``, which is 1 unless ``unbiased`` is False.
    """
    return _spread(ops.var, input, dim, unbiased, correction, keepdim=keepdim, out=out)


@tensor_method
@accepts_spellings
def std(
    input: Tensor,
    dim: Ints | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: Real | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The standard deviation over ``dim``, or over all axes.

    The divisor is the count less ``correction``, which is 1 unless ``unbiased`` is False.
    """
    return _spread(ops.std, input, dim, unbiased, correction, keepdim=keepdim, out=out)


@overload
def nonzero(
    input: Tensor, *, out: Tensor | None = None, as_tuple: Literal[False] = False
) -> Tensor: ...
@overload
def nonzero(input: Tensor, *, as_tuple: Literal[True]) -> tuple[Tensor, ...]: ...
@tensor_method
@accepts_spellings
def nonzero(input: Tensor, *, out: Tensor | None = None, as_tuple: bool = False) -> Any:
    """The positions of the elements that are not zero: a row each, or a vector per axis."""
    if not as_tuple:
        return ops.nonzero(input, out=out)
    if out is not None:
        raise TypeError("nonzero() cannot take 'out' with as_tuple=True")
    is_scalar = isinstance(input, Tensor) and input.ndim == 0
    return ops.nonzero(input[None] if is_scalar else input).unbind(1)


@overload
def where(condition: Tensor) -> tuple[Tensor, ...]: ...
@overload
def where(
    condition: Tensor, input: Operand, other: Operand, *, out: Tensor | None = None
) -> Tensor: ...
@accepts_spellings
def where(condition: Tensor, input: Any = None, other: Any = None, *, out: Any = None) -> Any:
    """``input`` where the condition holds, and ``other`` elsewhere.

    With the condition alone it is ``nonzero(condition, as_tuple=True)``.
    """
    if input is None and other is None and out is None:
        return nonzero(condition, as_tuple=True)
    return ops.where(condition, input, other, out=out)


@accepts_spellings
def split(
    tensor: Tensor, split_size_or_sections: Ints, dim: SupportsIndex = 0
) -> tuple[Tensor, ...]:
    """Cuts ``dim`` into views: of one size but for a shorter last, or of the listed sizes."""
    if isinstance(split_size_or_sections, Sequence):
        return ops.split_sizes(tensor, split_size_or_sections, dim)
    return ops.split_even(tensor, split_size_or_sections, dim)


@accepts_spellings
def polygamma(n: SupportsIndex, input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Derivative number ``n`` of the digamma function."""
    return ops.polygamma(input, n, out=out)


@tensor_method
@accepts_spellings
def positive(input: Tensor) -> Tensor:
    """The input itself, which must not be bool."""
    if checked_tensor("positive", "input", input).dtype is bool_dtype:
        raise DTypeError("positive: bool tensors are not supported")
    return input


@accepts_spellings
def detach(input: Tensor) -> Tensor:
    """The same memory, with no history."""
    return checked_tensor("detach", "input", input).detach()


@tensor_method
@accepts_spellings
def equal(input: Tensor, other: Tensor) -> bool:
    """Whether the two tensors have the same shape and the same values."""
    if (
        checked_tensor("equal", "input", input).shape
        != checked_tensor("equal", "other", other).shape
    ):
        return False
    return ops.eq(input, other).all().item()  # type: ignore[return-value]


@tensor_method
@accepts_spellings
def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether ``|input - other| <= atol + rtol * |other|`` holds everywhere."""
    return ops.isclose(input, other, rtol, atol, equal_nan).all().item()  # type: ignore[return-value]
