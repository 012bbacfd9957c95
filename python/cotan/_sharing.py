"""Memory that several processes map. A fork inherits it, and multiprocessing passes it on."""

from __future__ import annotations

import mmap
import os
import tempfile
import weakref
from multiprocessing import reduction
from typing import Any

from cotan import _C, _dtypes
from cotan._C import Tensor


class _Mapping(mmap.mmap):
    descriptor: int


_by_address: weakref.WeakValueDictionary[int, _Mapping] = weakref.WeakValueDictionary()


def _mapped(descriptor: int, dtype: Any, count: int) -> Tensor:
    """A vector over the file, whose descriptor this takes over."""
    try:
        mapping = _Mapping(descriptor, 0)
    except BaseException:
        os.close(descriptor)
        raise
    mapping.descriptor = descriptor
    weakref.finalize(mapping, os.close, descriptor)
    vector = _C.from_buffer(mapping)[: count * dtype.itemsize].view(dtype)
    _by_address[vector.data_ptr()] = mapping
    return vector


def shared_copy(vector: Tensor) -> Tensor:
    with tempfile.TemporaryFile() as file:
        # Writing the bytes makes a full disk an error here, and not a signal later.
        file.write(_C.Memory(vector.view(_dtypes.uint8)) if vector.numel() else b"\0")  # type: ignore[arg-type]
        file.flush()
        return _mapped(os.dup(file.fileno()), vector.dtype, vector.numel())


def mapping_of(vector: Tensor) -> _Mapping | None:
    return _by_address.get(vector.data_ptr())


def _rebuild(
    cls: type[Tensor], handle: Any, dtype: Any, count: int, layout: Any, requires_grad: bool
) -> Tensor:
    pass_by_reference(cls)
    view = _mapped(handle.detach(), dtype, count).as_strided(*layout)
    return Tensor._make_subclass(cls, view, requires_grad)


def _reduce(tensor: Tensor) -> Any:
    vector = tensor._whole_storage()
    if (mapping := mapping_of(vector)) is None:
        return tensor.__reduce__()
    handle = reduction.DupFd(mapping.descriptor)
    layout = tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
    args = type(tensor), handle, tensor.dtype, vector.numel(), layout, tensor.requires_grad
    return _rebuild, args, vars(tensor) or None


def pass_by_reference(cls: type[Tensor]) -> None:
    """Has multiprocessing send the shared tensors of this class, and their views, uncopied."""
    for each in (Tensor, cls):
        reduction.ForkingPickler.register(each, _reduce)
