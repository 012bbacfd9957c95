"""How a tensor's elements lie in memory."""

from __future__ import annotations

from typing import TypeAlias

from cotan._C import Tensor
from cotan._errors import ShapeError

__all__ = [
    "channels_last",
    "channels_last_3d",
    "contiguous_format",
    "layout",
    "memory_format",
    "preserve_format",
    "sparse_coo",
    "strided",
]


class _Constant:
    """One of a few values that the package exports under its name."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"cotan.{self._name}"

    def __reduce__(self) -> str:
        return self._name


class layout(_Constant):
    """``cotan.strided``, or ``cotan.sparse_coo`` for a tensor that lists its entries."""

    __module__ = "cotan"


class memory_format(_Constant):
    """The order of a tensor's axes in memory."""

    __module__ = "cotan"


strided = layout("strided")
sparse_coo = layout("sparse_coo")
contiguous_format = memory_format("contiguous_format")
preserve_format = memory_format("preserve_format")
channels_last = memory_format("channels_last")
channels_last_3d = memory_format("channels_last_3d")

_RANKS: dict[object, int] = {channels_last: 4, channels_last_3d: 5}

MemoryFormat: TypeAlias = memory_format


def _in_memory_order(tensor: Tensor, format: object) -> Tensor:
    if format is contiguous_format:
        return tensor
    if format not in _RANKS:
        raise NotImplementedError(f"memory_format={format!r} is not implemented")
    if tensor.ndim != _RANKS[format]:
        raise ShapeError(
            f"{format} needs {_RANKS[format]} axes, but the shape is {list(tensor.shape)}"
        )
    return tensor.movedim(1, -1)


def has_format(tensor: Tensor, format: object) -> bool:
    """Whether the tensor is dense, with its axes in this order."""
    if tensor.ndim != _RANKS.get(format, tensor.ndim):
        return False
    return _in_memory_order(tensor, format)._is_row_major()


def in_format(tensor: Tensor, format: object) -> Tensor:
    """The tensor itself if it has this format, and else a copy that has."""
    if format is None or format is preserve_format or has_format(tensor, format):
        return tensor
    dense = _in_memory_order(tensor, format).contiguous()
    # The clone keeps the order, and is no view.
    return dense if format is contiguous_format else dense.movedim(-1, 1).clone()
