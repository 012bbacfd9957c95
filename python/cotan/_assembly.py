"""Joining and cutting tensors: the forms that take any number of them, or several kinds of size."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, Literal, SupportsIndex

from cotan._C import Tensor, ops
from cotan._checks import checked_tensor
from cotan._errors import ShapeError
from cotan._methods import tensor_method
from cotan._size import Size
from cotan._spellings import accepts_spellings
from cotan._types import Ints, Tensors

__all__ = [
    "argwhere",
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "block_diag",
    "broadcast_shapes",
    "broadcast_tensors",
    "cartesian_prod",
    "dsplit",
    "hsplit",
    "meshgrid",
    "split_with_sizes",
    "tensor_split",
    "vsplit",
]


def _gathered(tensors: tuple[Any, ...]) -> Any:
    """Tensors that were given one by one, or as one list."""
    return tensors[0] if len(tensors) == 1 and isinstance(tensors[0], list | tuple) else tensors


def _at_least(rank: int, tensors: tuple[Any, ...]) -> Any:
    if len(tensors) == 1 and isinstance(tensors[0], Tensor):
        return ops.at_least_rank(tensors[0], rank)
    return tuple(ops.at_least_rank(tensor, rank) for tensor in _gathered(tensors))


def atleast_1d(*tensors: Tensor | Tensors) -> Any:
    """Each tensor, with an axis if it has none. Several give a tuple."""
    return _at_least(1, tensors)


def atleast_2d(*tensors: Tensor | Tensors) -> Any:
    """Each tensor, with leading axes up to two. Several give a tuple."""
    return _at_least(2, tensors)


def atleast_3d(*tensors: Tensor | Tensors) -> Any:
    """As ``atleast_2d``, and then with a last axis up to three."""
    return _at_least(3, tensors)


def block_diag(*tensors: Tensor) -> Tensor:
    """A matrix with the tensors along its diagonal, and zeros elsewhere."""
    return ops.block_diag(tensors)


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Views of the tensors in the shape that they broadcast to."""
    return ops.broadcast_tensors(tensors)


def broadcast_shapes(*shapes: Ints) -> Size:
    """The shape that tensors of these shapes broadcast to."""
    result: list[int] = []
    for shape in shapes:
        sizes = Size(shape if isinstance(shape, Sequence) else (shape,))
        result[:0] = [1] * (len(sizes) - len(result))
        for axis, size in enumerate(sizes, len(result) - len(sizes)):
            if size < 0 or (size != 1 and result[axis] not in (1, size)):
                raise ShapeError(f"broadcast_shapes: {shapes} do not broadcast together")
            if size != 1:
                result[axis] = size
    return Size(result)


def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each way to take one element from each vector."""
    return ops.cartesian_prod(tensors)


def meshgrid(
    *tensors: Tensor | Tensors, indexing: Literal["ij", "xy"] | None = None
) -> tuple[Tensor, ...]:
    """A view of each vector along an axis of its own. ``"xy"`` swaps the first two axes."""
    return ops.meshgrid(_gathered(tensors), "ij" if indexing is None else indexing)


@tensor_method
@accepts_spellings
def argwhere(input: Tensor) -> Tensor:
    """A row with the position of each element that is not zero."""
    return ops.nonzero(input)


@tensor_method
@accepts_spellings
def split_with_sizes(
    input: Tensor, split_sizes: Ints, dim: SupportsIndex = 0
) -> tuple[Tensor, ...]:
    """Cuts ``dim`` into views of the given sizes."""
    return ops.split_with_sizes(input, split_sizes, dim)


@tensor_method
@accepts_spellings
def tensor_split(
    input: Tensor,
    indices_or_sections: Ints | Tensor | None = None,
    dim: SupportsIndex = 0,
    *,
    sections: SupportsIndex | None = None,
    indices: Ints | None = None,
) -> tuple[Tensor, ...]:
    """Cuts ``dim`` into views: so many of nearly one size, or before each of the positions."""
    given = [each for each in (indices_or_sections, sections, indices) if each is not None]
    if len(given) != 1:
        raise TypeError("tensor_split() takes either a number of sections or the indices")
    cuts = given[0].tolist() if isinstance(given[0], Tensor) else given[0]
    if isinstance(cuts, Sequence):
        return ops.tensor_split_at(input, cuts, dim)
    return ops.tensor_split_sections(input, cuts, dim)


def _split_along(name: str, input: Tensor, cuts: Ints, axis: int) -> tuple[Tensor, ...]:
    if checked_tensor(name, "input", input).ndim <= axis:
        raise ShapeError(f"{name}: a tensor of shape {list(input.shape)} has too few axes")
    if not isinstance(cuts, Sequence) and input.shape[axis] % max(operator.index(cuts), 1):
        raise ShapeError(f"{name}: a size of {input.shape[axis]} has no {cuts} equal parts")
    return tensor_split(input, cuts, axis)


@tensor_method
@accepts_spellings
def vsplit(input: Tensor, indices_or_sections: Ints) -> tuple[Tensor, ...]:
    """Cuts axis 0 of a matrix into equal views, or before each of the positions."""
    if checked_tensor("vsplit", "input", input).ndim == 1:
        raise ShapeError(f"vsplit: a tensor of shape {list(input.shape)} has too few axes")
    return _split_along("vsplit", input, indices_or_sections, 0)


@tensor_method
@accepts_spellings
def hsplit(input: Tensor, indices_or_sections: Ints) -> tuple[Tensor, ...]:
    """As ``vsplit``, along axis 1, or the only one of a vector."""
    axis = int(checked_tensor("hsplit", "input", input).ndim > 1)
    return _split_along("hsplit", input, indices_or_sections, axis)


@tensor_method
@accepts_spellings
def dsplit(input: Tensor, indices_or_sections: Ints) -> tuple[Tensor, ...]:
    """As ``vsplit``, along axis 2."""
    return _split_along("dsplit", input, indices_or_sections, 2)


@tensor_method
def unfold(
    self: Tensor, dimension: SupportsIndex, size: SupportsIndex, step: SupportsIndex
) -> Tensor:
    """A view of the windows of ``size`` that start every ``step``, each along a new last axis."""
    return ops.sliding_windows(self, dimension, size, step)
