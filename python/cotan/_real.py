"""What programs that allow for complex numbers ask of a tensor. Cotan's are all real."""

from __future__ import annotations

from cotan import _dtypes
from cotan._C import Tensor, ops
from cotan._checks import checked_tensor
from cotan._errors import DTypeError, ShapeError
from cotan._methods import tensor_method, tensor_property

__all__ = [
    "adjoint",
    "conj",
    "conj_physical",
    "imag",
    "is_conj",
    "is_neg",
    "isreal",
    "real",
    "resolve_conj",
    "resolve_neg",
]


@tensor_property
def real(input: Tensor) -> Tensor:
    """The real part, which is the tensor itself."""
    return checked_tensor("real", "input", input)


@tensor_property
def imag(input: Tensor) -> Tensor:
    """An error: a real tensor has no imaginary part to view."""
    dtype = checked_tensor("imag", "input", input).dtype
    raise DTypeError(f"imag: a {dtype.name} tensor has no imaginary part")


@tensor_method
def conj(input: Tensor) -> Tensor:
    """The complex conjugate, which is the tensor itself."""
    return checked_tensor("conj", "input", input)


@tensor_method
def conj_physical(input: Tensor) -> Tensor:
    """The complex conjugate, which is the tensor itself."""
    return checked_tensor("conj_physical", "input", input)


@tensor_method
def conj_physical_(self: Tensor) -> Tensor:
    """Changes nothing, and returns this tensor."""
    return self


@tensor_method
def resolve_conj(input: Tensor) -> Tensor:
    """The tensor itself: no conjugation is ever pending."""
    return checked_tensor("resolve_conj", "input", input)


@tensor_method
def resolve_neg(input: Tensor) -> Tensor:
    """The tensor itself: no negation is ever pending."""
    return checked_tensor("resolve_neg", "input", input)


@tensor_method
def is_conj(input: Tensor) -> bool:
    """False: no conjugation is ever pending."""
    checked_tensor("is_conj", "input", input)
    return False


@tensor_method
def is_neg(input: Tensor) -> bool:
    """False: no negation is ever pending."""
    checked_tensor("is_neg", "input", input)
    return False


@tensor_method
def isreal(input: Tensor) -> Tensor:
    """True for each element."""
    return ops.ones_like(input, dtype=_dtypes.bool)


@tensor_method
def adjoint(input: Tensor) -> Tensor:
    """A view with the last two axes swapped."""
    return input if checked_tensor("adjoint", "input", input).ndim == 0 else input.mT


@tensor_property
def mH(self: Tensor) -> Tensor:
    """A view with the last two axes swapped."""
    return adjoint(self)


@tensor_property
def H(self: Tensor) -> Tensor:
    """A view of a matrix, transposed."""
    if self.ndim > 2:
        raise ShapeError(f"H: needs a matrix, but the shape is {list(self.shape)}; use mH")
    return adjoint(self)
