"""Tensor's properties and protocols that need no C."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Literal, SupportsIndex

from cotan import _formats, _norms, _overloads
from cotan._C import Tensor, is_grad_enabled, ops
from cotan._checks import checked_tensor
from cotan._copying import AnyTensor
from cotan._dtypes import DTypeLike
from cotan._errors import ShapeError
from cotan._formats import MemoryFormat
from cotan._methods import tensor_method, tensor_property
from cotan._spellings import accepts_spellings
from cotan._types import Ints, Operand, Real

__all__ = [
    "fill",
    "get_device",
    "is_complex",
    "is_floating_point",
    "is_inference",
    "is_inference_mode_enabled",
    "is_nonzero",
    "is_same_size",
    "is_signed",
    "numel",
    "zero_",
]

# NumPy then leaves `array + tensor` to the tensor.
Tensor.__array_priority__ = 1000

# Kinds of tensor and of device that PyTorch has, and that programs ask about.
Tensor.is_sparse = Tensor.is_sparse_csr = Tensor.is_nested = Tensor.is_quantized = False
Tensor.is_meta = Tensor.is_mkldnn = Tensor.is_mps = Tensor.is_xla = Tensor.is_xpu = False


@tensor_property
def layout(self: Tensor) -> _formats.layout:
    """How the tensor is stored."""
    return _formats.strided


@tensor_property
def is_cuda(self: Tensor) -> bool:
    """Whether the tensor lives on a CUDA device."""
    return self.device.type == "cuda"


@tensor_method
def get_device(input: Tensor) -> int:
    """The index of the tensor's GPU, which is -1 on the CPU."""
    index = checked_tensor("get_device", "input", input).device.index
    return -1 if index is None else index


@tensor_property
def itemsize(self: Tensor) -> int:
    """The bytes in one element."""
    return self.dtype.itemsize


@tensor_property
def nbytes(self: Tensor) -> int:
    """The bytes in all of the elements."""
    return self.numel() * self.dtype.itemsize


@tensor_method
def element_size(self: Tensor) -> int:
    """The bytes in one element."""
    return self.dtype.itemsize


@accepts_spellings
def numel(input: Tensor) -> int:
    """The number of elements."""
    return checked_tensor("numel", "input", input).numel()


@tensor_method
@accepts_spellings
def is_floating_point(input: Tensor) -> bool:
    """Whether the dtype is a float one."""
    return checked_tensor("is_floating_point", "input", input).dtype.is_floating_point


@tensor_method
@accepts_spellings
def is_complex(input: Tensor) -> bool:
    """Whether the dtype is a complex one. Cotan has none."""
    return checked_tensor("is_complex", "input", input).dtype.is_complex


@tensor_method
def is_inference(input: Tensor) -> bool:
    """False: what is made under ``inference_mode`` is an ordinary tensor."""
    checked_tensor("is_inference", "input", input)
    return False


def is_inference_mode_enabled() -> bool:
    """Whether grad mode is off, which is all that ``inference_mode`` does."""
    return not is_grad_enabled()


@tensor_method
def to_dense(self: Tensor) -> Tensor:
    """This tensor, which is not sparse."""
    return self


@tensor_method
def to_sparse(self: Tensor, sparse_dim: int | None = None) -> Tensor:
    """A copy that lists the entries other than zero. It stores the zeros too."""
    from cotan.sparse import _from_dense  # here, to keep `import cotan` quick

    return _from_dense(self, sparse_dim)


@tensor_method
def is_signed(input: Tensor) -> bool:
    """Whether the dtype has negative numbers."""
    return checked_tensor("is_signed", "input", input).dtype.is_signed


@tensor_method
def is_nonzero(input: Tensor) -> bool:
    """Whether the only element is other than zero."""
    return bool(checked_tensor("is_nonzero", "input", input))


@tensor_method
def is_same_size(input: Tensor, other: Tensor) -> bool:
    """Whether the two have the same shape."""
    shape = checked_tensor("is_same_size", "input", input).shape
    return shape == checked_tensor("is_same_size", "other", other).shape


@tensor_method
def is_contiguous(self: Tensor, memory_format: MemoryFormat | None = None) -> bool:
    """Whether the elements lie in memory without gaps, by default in row-major order."""
    if memory_format is None:
        return self._is_row_major()
    return _formats.has_format(self, memory_format)


@tensor_method
def requires_grad_(self: AnyTensor, requires_grad: bool = True) -> AnyTensor:
    """Sets ``requires_grad``, and returns this tensor."""
    self.requires_grad = requires_grad
    return self


def fill(input: Tensor, value: Real) -> Tensor:
    """A tensor like this one, with ``value`` everywhere."""
    return ops.clone(input).fill_(value)


def zero_(input: AnyTensor) -> AnyTensor:
    """Sets every element to zero, and returns the tensor."""
    checked_tensor("zero_", "input", input)
    return input.zero_()


@tensor_method
def fill_diagonal_(self: AnyTensor, fill_value: Real, wrap: bool = False) -> AnyTensor:
    """Writes the main diagonal. With ``wrap``, a tall matrix gets it again and again."""
    ops.fill_diagonal_(self, fill_value, wrap)
    return self


@tensor_method
def apply_(self: AnyTensor, callable: Callable[[Any], Any]) -> AnyTensor:
    """Replaces each element by what a Python function gives for it, which is slow."""
    if self.requires_grad:
        raise RuntimeError("apply_: a Python function has no derivative; detach the tensor first")
    results = self.new_tensor(list(map(callable, self.flatten().tolist())))
    return self.copy_(results.view(self.shape))


@tensor_property
def T(self: Tensor) -> Tensor:
    """A view with the axes in reverse order."""
    if self.ndim == 2:
        return ops.transpose(self, 0, 1)
    return ops.permute(self, tuple(range(self.ndim - 1, -1, -1)))


@tensor_property
def mT(self: Tensor) -> Tensor:
    """A view with the last two axes swapped."""
    if self.ndim < 2:
        raise ShapeError(f"mT: needs at least 2 axes, but the shape is {list(self.shape)}")
    return ops.transpose(self, -2, -1)


@tensor_method
def view_as(self: Tensor, other: Tensor) -> Tensor:
    """A view in the shape of ``other``."""
    return self.view(checked_tensor("view_as", "other", other).shape)


@tensor_method
def reshape_as(self: Tensor, other: Tensor) -> Tensor:
    """The elements in the shape of ``other``: a view if the strides allow one."""
    return self.reshape(checked_tensor("reshape_as", "other", other).shape)


@tensor_method
def expand_as(self: Tensor, other: Tensor) -> Tensor:
    """A view that is broadcast to the shape of ``other``."""
    return self.expand(checked_tensor("expand_as", "other", other).shape)


@tensor_method
def __iter__(self: Tensor) -> Iterator[Tensor]:
    if self.ndim == 0:
        raise TypeError("iteration over a tensor of rank 0")
    return iter(ops.unbind(self, 0))


@tensor_method
def __reversed__(self: Tensor) -> Tensor:
    return self if self.ndim == 0 else ops.flip(self, 0)


@tensor_method
def __contains__(self: Tensor, element: Any) -> bool:
    return bool(ops.eq(self, element).any())


@tensor_method
def __format__(self: Tensor, spec: str) -> str:
    if self.ndim == 0 or (spec and self.numel() == 1):
        return format(self.item(), spec)
    return object.__format__(self, spec)


@tensor_method
def where(self: Tensor, condition: Tensor, other: Operand) -> Tensor:
    """This tensor where the condition holds, and ``other`` elsewhere."""
    return ops.where(condition, self, other)


@tensor_method
@accepts_spellings
def split(self: Tensor, split_size: Ints, dim: SupportsIndex = 0) -> tuple[Tensor, ...]:
    """Cuts ``dim`` into views: of one size but for a shorter last, or of the listed sizes."""
    return _overloads.split(self, split_size, dim)


@tensor_method
@accepts_spellings
def norm(
    self: Tensor,
    p: Real | Literal["fro", "nuc"] | None = "fro",
    dim: Ints | None = None,
    keepdim: bool = False,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The vector p-norm over ``dim``, or over all elements. ``"fro"`` means 2."""
    return _norms.norm(self, p, dim, keepdim, dtype=dtype)
