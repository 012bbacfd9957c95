"""Sharing memory with other libraries through DLPack, as the array API standard describes."""

from __future__ import annotations

from typing import Any

from cotan import _C
from cotan._C import Tensor, _dlpack
from cotan._checks import checked_tensor
from cotan._errors import CompileError
from cotan._methods import tensor_method
from cotan._placement import DeviceLike, locate, moved

__all__ = ["from_dlpack", "to_dlpack"]

_VERSION = (1, 1)
_CPU = (1, 0)  # DLPack's kind of device, and the device's number
_KINDS = {"cpu": 1, "cuda": 2, "opencl": 4}
_OTHER_KIND = 12


@tensor_method
def __dlpack_device__(self: Tensor) -> tuple[int, int]:
    return _KINDS.get(self.device.type, _OTHER_KIND), self.device.index or 0


def _refuse_device(tensor: Tensor) -> None:
    if not tensor.is_cpu:
        raise BufferError(f"memory on {tensor.device} cannot be shared; export its .cpu() instead")


@tensor_method
def __dlpack__(
    self: Tensor,
    *,
    stream: Any = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    if self.requires_grad:
        raise BufferError("a tensor that requires grad cannot be exported; detach() it first")
    if not self.is_cpu and dl_device is not None and tuple(dl_device) == _CPU and copy is not False:
        self, copy = self.cpu(), True
    _refuse_device(self)
    if stream not in (None, -1):  # -1 asks for no synchronization
        raise BufferError(f"the CPU has no streams, so stream must be None, not {stream!r}")
    if dl_device is not None and tuple(dl_device) != _CPU:
        raise BufferError(f"a tensor cannot be exported to the device {tuple(dl_device)}")
    is_versioned = max_version is not None and max_version[0] >= _VERSION[0]
    return _dlpack.to_capsule(self.clone() if copy else self, is_versioned, bool(copy))


def to_dlpack(tensor: Tensor) -> Any:
    """A capsule from before DLPack 1 that shares the tensor's memory, for use once."""
    _refuse_device(checked_tensor("to_dlpack", "tensor", tensor))
    return _dlpack.to_capsule(tensor, False, False)


def _capsule_of(array: Any, wants_cpu: bool, copy: bool | None) -> object:
    options: dict[str, Any] = {"max_version": _VERSION}
    if wants_cpu and tuple(array.__dlpack_device__()) != _CPU:
        options["dl_device"] = _CPU
    if copy is False:
        options["copy"] = False
    try:
        return array.__dlpack__(**options)
    except TypeError:  # how the standard tells a producer from before version 1
        return array.__dlpack__()


def from_dlpack(
    ext_tensor: Any, *, device: DeviceLike | None = None, copy: bool | None = None
) -> Tensor:
    """A tensor that shares the memory of an array with `__dlpack__`, or of a capsule.

    It refuses writes if the array is marked read-only. Negative strides and unaligned data allow
    no view, so those are copied, or with `copy=False` refused. `copy=True` always copies.
    """
    if _C.is_tracing():
        raise CompileError("from_dlpack: a graph cannot share memory; pass the tensor in instead")
    copy = None if copy is None else bool(copy)
    if locate("from_dlpack", device) and copy is False:
        raise BufferError(f"from_dlpack: moving to {device} needs a copy, but copy=False")
    if hasattr(ext_tensor, "__dlpack__"):
        ext_tensor = _capsule_of(ext_tensor, device is not None, copy)
    return moved("from_dlpack", _dlpack.from_capsule(ext_tensor, copy), device)
