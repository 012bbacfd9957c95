"""PyTorch's calls for sparse tensors in coordinate form.

The zeros are stored too, so such a tensor takes the memory of a dense one, and every op takes it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cotan as ct
from cotan import _C, Tensor
from cotan._checks import checked_tensor
from cotan._dtypes import DTypeLike
from cotan._placement import DeviceLike
from cotan._types import Ints

__all__ = ["FloatTensor", "SparseTensor", "addmm", "mm", "sum"]


class SparseTensor(Tensor):
    """A tensor that lists its entries. What an op makes of it is an ordinary tensor."""

    __slots__ = ("_found",)  # which copies and files leave out

    is_sparse = True

    _listed: Tensor  # one column for each entry that it was made from
    _found: tuple[int, Tensor]  # a count of writes, and the entries after those

    @property
    def layout(self) -> ct.layout:
        return ct.sparse_coo

    def sparse_dim(self) -> int:
        """How many of the first axes the indices cover."""
        return len(self._listed)

    def dense_dim(self) -> int:
        """How many axes each of the values has."""
        return self.ndim - self.sparse_dim()

    def indices(self) -> Tensor:
        """One column for each entry, in row-major order and without repeats."""
        if not hasattr(self, "_found") or self._found[0] != self._version:
            present = _not_zero(self, self.sparse_dim())  # a write may have added entries
            present[tuple(self._listed)] = True
            self._found = self._version, present.nonzero().t()
        return self._found[1].clone()

    def values(self) -> Tensor:
        """A copy of the entries, in the order of `indices`."""
        return self[tuple(self.indices())]

    _indices, _values = indices, values

    def _nnz(self) -> int:
        return self.indices().shape[1]

    def coalesce(self) -> Tensor:
        """This tensor, whose repeated entries are summed already."""
        return self

    def is_coalesced(self) -> bool:
        """True."""
        return True

    def to_dense(self) -> Tensor:
        """An ordinary tensor with the same elements."""
        return self.clone()

    def to(self, *args: Any, **kwargs: Any) -> Tensor:
        """``Tensor.to``, with the same entries."""
        converted = super().to(*args, **kwargs)
        return self if converted is self else _listing(converted, self._listed)

    def float(self, memory_format: Any = None) -> Tensor:
        """The same entries in float32."""
        return self.to(ct.float32, memory_format=memory_format)

    def double(self, memory_format: Any = None) -> Tensor:
        """The same entries in float64."""
        return self.to(ct.float64, memory_format=memory_format)

    def requires_grad_(self, requires_grad: bool = True) -> Any:
        """Refused if it would make a leaf that requires grad."""
        if requires_grad and not self.requires_grad:
            raise NotImplementedError(_LEAF_REFUSAL)
        return super().requires_grad_(requires_grad)


# Its gradient would be dense, so training would fill in the zeros.
_LEAF_REFUSAL = "a sparse leaf cannot require grad; make the tensor from values that do"


def _listing(dense: Tensor, indices: Tensor) -> Tensor:
    made = dense.as_subclass(SparseTensor)
    made._listed = indices
    return made


def _not_zero(tensor: Tensor, rank: int) -> Tensor:
    found = tensor != 0
    return found if rank == tensor.ndim else found.flatten(rank).any(-1)


def sparse_coo_tensor(
    indices: Any,
    values: Any,
    size: Sequence[int] | None = None,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
    is_coalesced: bool | None = None,
) -> Tensor:
    """A tensor with `values[k]` at `indices[:, k]`, and zeros elsewhere. Repeated entries add up.

    The indices are always checked, and the gradient reaches `values`.
    """
    entries = ct.as_tensor(values, dtype=dtype, device=device)
    places = ct.as_tensor(indices, dtype=ct.int64, device=entries.device).clone()
    if requires_grad and not entries.requires_grad:
        raise NotImplementedError(f"sparse_coo_tensor: {_LEAF_REFUSAL}")
    if places.ndim != 2 or not len(places) or places.shape[1:] != entries.shape[:1]:
        raise ct.ShapeError(
            "sparse_coo_tensor: indices need a row for each axis and a column for each value, but "
            f"their shape is {list(places.shape)} and that of the values {list(entries.shape)}"
        )
    rank = len(places)
    if size is None:
        size = [
            *((places.amax(1) + 1).tolist() if len(entries) else [0] * rank),
            *entries.shape[1:],
        ]
    if len(size) < rank or tuple(size[rank:]) != entries.shape[1:]:
        raise ct.ShapeError(
            f"sparse_coo_tensor: the size {list(size)} does not fit {rank} rows of indices and "
            f"values of shape {list(entries.shape)}"
        )
    # Unlike index_put_, this refuses negative indices.
    checked = tuple(
        ct.arange(length, device=row.device).index_select(0, row)
        for length, row in zip(size, places)
    )
    return _listing(entries.new_zeros(size).index_put_(checked, entries, True), places)


def _from_dense(tensor: Tensor, sparse_dim: int | None) -> Tensor:
    """What ``Tensor.to_sparse`` gives."""
    if isinstance(tensor, SparseTensor) and sparse_dim in (None, tensor.sparse_dim()):
        return tensor
    rank = tensor.ndim if sparse_dim is None else sparse_dim
    if not 1 <= rank <= tensor.ndim:
        raise ct.ArgumentError(f"to_sparse: sparse_dim must be from 1 to {tensor.ndim}, not {rank}")
    indices = _not_zero(tensor, rank).nonzero().t()
    return sparse_coo_tensor(indices, tensor[tuple(indices)], tensor.shape)


def FloatTensor(indices: Tensor, values: Tensor, size: Sequence[int] | None = None) -> Tensor:
    """An early spelling of ``sparse_coo_tensor`` in float32."""
    return sparse_coo_tensor(indices, values, size, dtype=ct.float32)


def _is_product(left: SparseTensor, right: object) -> bool:
    if not isinstance(right, Tensor) or not left.ndim == left.sparse_dim() == right.ndim == 2:
        return False
    return left.shape[1] == len(right) and left.dtype is right.dtype and left.itemsize >= 4


def mm(sparse: Tensor, dense: Tensor, reduce: str = "sum") -> Tensor:
    """The product of two matrices."""
    if reduce != "sum":
        raise NotImplementedError(f"sparse.mm: reduce={reduce!r} is not implemented")
    if isinstance(sparse, SparseTensor) and not _C.is_tracing() and _is_product(sparse, dense):
        rows, columns = sparse.indices()
        if len(rows) * dense.shape[1] <= sparse.numel():  # then the terms take less room than it
            terms = sparse[rows, columns].unsqueeze(1) * dense.index_select(0, columns)
            return terms.new_zeros(len(sparse), dense.shape[1]).index_add_(0, rows, terms)
    return ct.mm(sparse, dense)


def spmm(input: Tensor, mat2: Tensor) -> Tensor:
    """An early spelling of ``sparse.mm``."""
    return mm(input, mat2)


def addmm(
    mat: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1.0, alpha: float = 1.0
) -> Tensor:
    """``beta * mat + alpha * (mat1 @ mat2)``."""
    return ct.addmm(mat, mat1, mat2, beta=beta, alpha=alpha)


def sum(input: Tensor, dim: Ints | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """The sum over `dim`, or of everything, as an ordinary tensor."""
    return checked_tensor("sparse.sum", "input", input).sum(dim, dtype=dtype)
