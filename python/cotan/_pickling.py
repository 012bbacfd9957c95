"""Pickling tensors. Those over the very same elements, such as tied weights, stay tied."""

from __future__ import annotations

import weakref
from typing import Any

from cotan import _C
from cotan._C import Tensor
from cotan._copying import rebuild


class _Elements:
    """Unpickles as a vector. A pickler keeps it alive, and writes it only once."""

    def __init__(self, dense: Tensor) -> None:
        self._dense = dense

    def __reduce__(self) -> tuple[Any, ...]:
        dense = self._dense
        if not dense.is_cpu:
            return rebuild_on, (str(dense.device), _Elements(dense.cpu()))
        return rebuild, (Tensor, bytes(_C.Memory(dense)), dense.dtype, (dense.numel(),), False)


_being_pickled: weakref.WeakValueDictionary[object, _Elements] = weakref.WeakValueDictionary()


def _in_memory_order(tensor: Tensor) -> Tensor:
    return tensor.permute(sorted(range(tensor.ndim), key=tensor.stride, reverse=True))


def reduced(tensor: Tensor) -> tuple[Any, ...]:
    """A part of a larger tensor takes only its own elements along."""
    data = tensor.detach()
    if not data.is_contiguous() and not _in_memory_order(data).is_contiguous():
        data = data.contiguous()
    dense = data if data.is_contiguous() else _in_memory_order(data)
    key = dense.data_ptr(), dense.numel(), dense.dtype, dense.device
    elements = _being_pickled.setdefault(key, _Elements(dense))
    args = type(tensor), elements, tuple(data.shape), data.stride(), tensor.requires_grad
    return rebuild_view, args, vars(tensor) or None


def rebuild_on(device: str, elements: Tensor) -> Tensor:
    """Unpickles a device's elements. Pickles name this function too."""
    return elements.to(device=device)


def rebuild_view(
    cls: type[Tensor],
    elements: Tensor,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    requires_grad: bool,
) -> Tensor:
    """Unpickles a tensor. Pickles name this function, so it keeps its name and its arguments."""
    return Tensor._make_subclass(cls, elements.as_strided(shape, strides, 0), requires_grad)
