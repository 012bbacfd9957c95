"""PyTorch's early spellings: a class for each dtype, and ``Variable``."""

from __future__ import annotations

import warnings
from typing import Any, ClassVar

from cotan import _C, _dtypes
from cotan._C import Tensor, ops
from cotan._checks import checked_tensor
from cotan._creation import from_data_or_sizes
from cotan._errors import DTypeError
from cotan._formats import strided
from cotan._methods import tensor_method
from cotan._placement import DeviceLike, device_id
from cotan._types import Ints

__all__ = [
    "BFloat16Tensor",
    "BoolTensor",
    "ByteTensor",
    "CharTensor",
    "DoubleTensor",
    "FloatTensor",
    "HalfTensor",
    "IntTensor",
    "LongTensor",
    "ShortTensor",
    "set_default_tensor_type",
    "typename",
]


def _make(
    name: str, dtype: _dtypes.dtype, args: tuple[Any, ...], options: dict[str, Any]
) -> Tensor:
    if len(args) == 1 and isinstance(args[0], Tensor) and args[0].dtype is not dtype:
        raise DTypeError(
            f"{name}: the tensor is {args[0].dtype.name}, not {dtype.name}; convert it with .to()"
        )
    return from_data_or_sizes(name, dtype, args, options)


class _OfOneDtype(type):
    dtype: _dtypes.dtype
    is_cuda: bool

    def __instancecheck__(cls, instance: object) -> bool:
        return (
            isinstance(instance, Tensor)
            and instance.dtype is cls.dtype
            and (instance.is_cuda if cls.is_cuda else instance.is_cpu)
        )


class _TensorType(metaclass=_OfOneDtype):
    """Calling it makes a plain Tensor of its dtype, from data or from sizes."""

    dtype: ClassVar[_dtypes.dtype]
    layout = strided
    is_cuda = is_sparse = False

    def __new__(cls, *data_or_sizes: Any, **options: Any) -> Tensor:  # type: ignore[misc]
        options.setdefault("device", "cuda" if cls.is_cuda else "cpu")
        return _make(cls.__name__, cls.dtype, data_or_sizes, options)


_TYPES: dict[_dtypes.dtype, type[_TensorType]] = {}


def _define(name: str, dtype: _dtypes.dtype) -> type[_TensorType]:
    members = {"dtype": dtype, "__module__": "cotan", "__doc__": _TensorType.__doc__}
    _TYPES[dtype] = type(name, (_TensorType,), members)
    return _TYPES[dtype]


BoolTensor = _define("BoolTensor", _dtypes.bool)
ByteTensor = _define("ByteTensor", _dtypes.uint8)
CharTensor = _define("CharTensor", _dtypes.int8)
ShortTensor = _define("ShortTensor", _dtypes.int16)
IntTensor = _define("IntTensor", _dtypes.int32)
LongTensor = _define("LongTensor", _dtypes.int64)
HalfTensor = _define("HalfTensor", _dtypes.float16)
BFloat16Tensor = _define("BFloat16Tensor", _dtypes.bfloat16)
FloatTensor = _define("FloatTensor", _dtypes.float32)
DoubleTensor = _define("DoubleTensor", _dtypes.float64)


def on_cuda(cls: type[_TensorType]) -> type[_TensorType]:
    """The class of the same name in ``cotan.cuda``."""
    doc = f"``cotan.{cls.__name__}`` on a CUDA device."
    return type(cls.__name__, (cls,), {"is_cuda": True, "__module__": "cotan.cuda", "__doc__": doc})


_BY_NAME = {cls.__name__: dtype for dtype, cls in _TYPES.items()}


def type_name(tensor: Tensor) -> str:
    kind = "" if tensor.is_cpu else f"{tensor.device.type}."
    return f"cotan.{kind}{_TYPES[tensor.dtype].__name__}"


def device_of_type(given: object, near: Tensor | None = None) -> DeviceLike | None:
    """The device that a class or its name implies. That of ``near`` is taken, if of this kind."""
    if isinstance(given, _OfOneDtype):
        kind = "cuda" if given.is_cuda else "cpu"
    elif isinstance(given, str) and (parts := given.split("."))[-1] in _BY_NAME:
        kind = parts[1] if len(parts) == 3 else "cpu"
    else:
        return None
    return near.device if near is not None and near.device.type == kind else kind


def dtype_of_type(given: object) -> _dtypes.dtype:
    """The dtype that ``FloatTensor``, its full name, ``Tensor`` or a dtype stands for."""
    if isinstance(given, _OfOneDtype):
        return given.dtype
    if given is Tensor:
        return _C.get_default_dtype()
    if isinstance(given, str) and (dtype := _BY_NAME.get(given.rpartition(".")[2])):
        return dtype
    return _dtypes.as_dtype(given)


def set_default_tensor_type(t: type | str) -> None:
    """``set_default_dtype`` and ``set_default_device``, for ``FloatTensor`` and the like."""
    place = device_id("set_default_tensor_type", device_of_type(t) or "cpu")
    _C.set_default_dtype(dtype_of_type(t))
    _C.devices.set_default(place)


def typename(obj: object, /) -> str:
    """A name such as ``"cotan.FloatTensor"`` for a tensor, and else that of the object's class."""
    if isinstance(obj, Tensor):
        return type_name(obj)
    named: Any = obj if hasattr(obj, "__qualname__") else type(obj)
    return f"{named.__module__}.{named.__qualname__}".removeprefix("builtins.")


@tensor_method
def new(self: Tensor, *data_or_sizes: Any, **options: Any) -> Tensor:
    """A tensor of this one's dtype: ints are the sizes of an uninitialized one, or give data."""
    return _make("new", self.dtype, data_or_sizes, {"device": self.device, **options})


@tensor_method
def resize(self: Tensor, *sizes: Ints) -> Tensor:
    """An early name for ``reshape``."""
    return self.reshape(*sizes)


@tensor_method
def resize_as(self: Tensor, tensor: Tensor) -> Tensor:
    """An early name for ``reshape_as``."""
    return self.reshape_as(tensor)


class _AnyTensor(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_AnyTensor):
    """Calling it gives a plain leaf that shares the tensor's memory. Every tensor counts as one."""

    __module__ = "cotan.autograd"

    def __new__(  # type: ignore[misc]
        cls, data: Tensor | None = None, requires_grad: bool = False, volatile: bool = False
    ) -> Tensor:
        if volatile:
            warnings.warn("volatile has no effect; use `with no_grad():`", stacklevel=2)
        leaf = ops.empty(0) if data is None else checked_tensor("Variable", "data", data).detach()
        return leaf.requires_grad_() if requires_grad else leaf
