"""A tensor in another dtype, on a device, or as a NumPy array."""

from __future__ import annotations

import builtins
from typing import TYPE_CHECKING, Any

from cotan import _C, _dtypes
from cotan._C import Tensor, ops
from cotan._checks import checked_tensor
from cotan._dtypes import DTypeLike, as_dtype, find_dtype
from cotan._errors import DTypeError
from cotan._formats import MemoryFormat, in_format
from cotan._legacy import device_of_type, dtype_of_type, type_name
from cotan._methods import tensor_method
from cotan._placement import DeviceLike, cuda_device, is_cpu, moved

if TYPE_CHECKING:
    import numpy as np


def _converted(tensor: Tensor, dtype: _dtypes.dtype, order: MemoryFormat | None = None) -> Tensor:
    result = tensor if tensor.dtype is dtype else ops.to_dtype(tensor, dtype)
    return result if order is None else in_format(result, order)


@tensor_method
def to(
    self: Tensor,
    *args: Tensor | DTypeLike | DeviceLike | builtins.bool | None,
    device: DeviceLike | None = None,
    dtype: DTypeLike | None = None,
    non_blocking: builtins.bool = False,
    copy: builtins.bool = False,
    memory_format: MemoryFormat | None = None,
) -> Tensor:
    """``to(dtype)``, ``to(device, dtype=None)`` or ``to(other)``: the tensor, converted.

    It is this tensor itself if nothing has to change, unless ``copy`` is set.
    """
    if len(args) == 1 and not copy and device is None and dtype is None and memory_format is None:
        (only,) = args  # the two usual calls, which a training loop makes at each step
        if isinstance(only, _dtypes.dtype):
            return _converted(self, only)
        if self.is_cpu and is_cpu(only):
            return self
    flags = []  # non_blocking, then copy
    for arg in args:
        if isinstance(arg, builtins.bool):
            flags.append(arg)
        elif found := arg.dtype if isinstance(arg, Tensor) else find_dtype(arg):
            if dtype is not None:
                raise TypeError("to() got more than one dtype")
            dtype = found
            device = arg.device if isinstance(arg, Tensor) and device is None else device
        elif arg is not None:
            if device is not None:
                raise TypeError("to() got more than one device")
            device = arg  # type: ignore[assignment]
    wanted = self.dtype if dtype is None else as_dtype(dtype)
    if wanted.itemsize > self.dtype.itemsize:  # the narrower form travels
        result = _converted(moved("to", self, device), wanted)
    else:
        result = moved("to", _converted(self, wanted), device)
    result = in_format(result, memory_format)
    return result.clone() if result is self and (copy or any(flags[1:])) else result


@tensor_method
def type(self: Tensor, dtype: DTypeLike | None = None, non_blocking: builtins.bool = False) -> Any:
    """The tensor in another dtype. Without one, a name such as ``"cotan.FloatTensor"``."""
    if dtype is None:
        return type_name(self)
    return moved("type", _converted(self, dtype_of_type(dtype)), device_of_type(dtype, self))


@tensor_method
def type_as(self: Tensor, other: Tensor) -> Tensor:
    """The tensor in the dtype of ``other``, and on its device."""
    result = _converted(self, checked_tensor("type_as", "other", other).dtype)
    return result if self.device is other.device else moved("type_as", result, other.device)


@tensor_method
def cpu(self: Tensor, memory_format: MemoryFormat | None = None) -> Tensor:
    """The tensor on the CPU: itself, if it is there."""
    return in_format(self if self.is_cpu else _C.devices.move(self, 0), memory_format)


@tensor_method
def cuda(
    self: Tensor,
    device: DeviceLike | builtins.int | None = None,
    non_blocking: builtins.bool = False,
    memory_format: MemoryFormat | None = None,
) -> Tensor:
    """The tensor on a CUDA device, by default the current one."""
    return in_format(moved("cuda", self, cuda_device(device)), memory_format)


@tensor_method
def numpy(self: Tensor, *, force: builtins.bool = False) -> np.ndarray[Any, Any]:
    """An array that shares the tensor's memory. It is read-only if the tensor requires grad.

    A tensor on a device is refused, or with ``force`` copied to the CPU.
    """
    import numpy as np

    if not self.is_cpu:
        if force:
            return numpy(self.detach().cpu())
        raise TypeError(
            f"numpy: can't convert {self.device} device type tensor to numpy; "
            "use Tensor.cpu() to copy it to the host first"
        )
    if self.dtype is _dtypes.bfloat16:
        raise DTypeError("numpy: NumPy has no bfloat16; convert the tensor with .float() first")
    return np.asarray(_C.Memory(self))


@tensor_method
def __array__(
    self: Tensor, dtype: Any = None, copy: builtins.bool | None = None
) -> np.ndarray[Any, Any]:
    array = numpy(self)
    converted = array.astype(array.dtype if dtype is None else dtype, copy=copy is True)
    if copy is False and converted is not array:
        raise ValueError(f"a {self.dtype.name} tensor cannot become {dtype} without a copy")
    return converted


@tensor_method
def __array_wrap__(
    self: Tensor, array: Any, context: Any = None, return_scalar: builtins.bool = False
) -> Any:
    # NumPy's functions give a tensor for a tensor, unless that would hide the loss of a history.
    if self.requires_grad or find_dtype(array.dtype) is None:
        return array[()] if return_scalar else array
    return _C.from_buffer(array)


@tensor_method
def bool(self: Tensor, *, memory_format: MemoryFormat | None = None) -> Tensor:
    """The tensor as bool."""
    return _converted(self, _dtypes.bool, memory_format)


@tensor_method
def byte(self: Tensor, *, memory_format: MemoryFormat | None = None) -> Tensor:
    """The tensor as uint8."""
    return _converted(self, _dtypes.uint8, memory_format)


@tensor_method
def char(self: Tensor, *, memory_format: MemoryFormat | None = None) -> Tensor:
    """The tensor as int8."""
    return _converted(self, _dtypes.int8, memory_format)


@tensor_method
def short(self: Tensor, *, memory_format: MemoryFormat | None = None) -> Tensor:
    """The tensor as int16."""
    return _converted(self, _dtypes.int16, memory_format)


@tensor_method
def int(self: Tensor, *, memory_format: MemoryFormat | None = None) -> Tensor:
    """The tensor as int32."""
    return _converted(self, _dtypes.int32, memory_format)


@tensor_method
def long(self: Tensor, *, memory_format: MemoryFormat | None = None) -> Tensor:
    """The tensor as int64."""
    return _converted(self, _dtypes.int64, memory_format)


@tensor_method
def half(self: Tensor, *, memory_format: MemoryFormat | None = None) -> Tensor:
    """The tensor as float16."""
    return _converted(self, _dtypes.float16, memory_format)


@tensor_method
def bfloat16(self: Tensor, *, memory_format: MemoryFormat | None = None) -> Tensor:
    """The tensor as bfloat16."""
    return _converted(self, _dtypes.bfloat16, memory_format)


@tensor_method
def float(self: Tensor, *, memory_format: MemoryFormat | None = None) -> Tensor:
    """The tensor as float32."""
    return _converted(self, _dtypes.float32, memory_format)


@tensor_method
def double(self: Tensor, *, memory_format: MemoryFormat | None = None) -> Tensor:
    """The tensor as float64."""
    return _converted(self, _dtypes.float64, memory_format)
