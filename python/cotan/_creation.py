"""Making tensors from Python data and arrays, and the factories that take several forms."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex, overload

from cotan import _C
from cotan._C import Tensor, ops
from cotan._dtypes import DTypeLike, as_dtype
from cotan._errors import ArgumentError
from cotan._methods import tensor_method
from cotan._placement import DeviceLike, moved
from cotan._size import Size
from cotan._storage import UntypedStorage
from cotan._types import Ints, Number, Real

if TYPE_CHECKING:
    import numpy as np

__all__ = [
    "arange",
    "as_tensor",
    "asarray",
    "from_numpy",
    "frombuffer",
    "is_tensor",
    "randint",
    "scalar_tensor",
    "tensor",
]


def is_tensor(obj: object) -> bool:
    """Whether ``obj`` is a Tensor."""
    return isinstance(obj, Tensor)


def tensor(
    data: Any,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """A new leaf with a copy of ``data``: a number, an array, a tensor or nested sequences.

    Without ``dtype``, Python's floats give the default dtype and its ints give int64, while
    arrays and NumPy's scalars keep their own.
    """
    made = _C.from_nested(data, dtype, device)
    if requires_grad:
        made.requires_grad = requires_grad
    return made


def from_numpy(ndarray: np.ndarray[Any, Any]) -> Tensor:
    """A tensor that shares the array's memory. It refuses writes if the array is read-only.

    Negative strides, unaligned data and a foreign byte order allow no view, so those are copied.
    """
    if not _is_array(ndarray):
        raise TypeError(f"from_numpy: expected a NumPy array, not {type(ndarray).__name__}")
    return _C.from_buffer(ndarray)


def _is_array(data: object) -> bool:
    numpy = sys.modules.get("numpy")  # there is no array before it is imported
    return numpy is not None and isinstance(data, numpy.ndarray)


def as_tensor(
    data: Any, dtype: DTypeLike | None = None, device: DeviceLike | None = None
) -> Tensor:
    """Like ``tensor``, but it shares the memory of a tensor or an array where it can.

    A tensor keeps its history.
    """
    if _is_array(data) and not (data.dtype.kind == "u" and data.itemsize > 1):
        data = _C.from_buffer(data)
    if not isinstance(data, Tensor):
        return _C.from_nested(data, dtype, device)
    if device is None and (default := _C.devices.get_default()).type != "cpu":
        device = default
    return moved("as_tensor", data if dtype is None else data.to(dtype=dtype), device)


def asarray(
    obj: Any,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """``as_tensor``, which with ``copy`` always copies, and with ``copy=False`` never does.

    The bytes of an untyped storage are read as ``dtype``, and copied unless they are aligned.
    """
    if isinstance(obj, UntypedStorage):
        raw: Any = obj._vector
        # The result is often viewed as a wider dtype next.
        aligned = raw.clone() if raw.data_ptr() % 8 and copy is None else raw
        obj = aligned.view(as_dtype(dtype or _C.get_default_dtype()))
    shared = obj if isinstance(obj, Tensor) else None
    if _is_array(obj):
        shared = as_tensor(obj, device="cpu")
    made = as_tensor(obj if shared is None else shared, dtype, device)
    if copy is False and made is not shared:
        raise ArgumentError("asarray: this needs a copy, but copy=False")
    if copy and made is shared:
        made = made.clone()
    if requires_grad is None or requires_grad == made.requires_grad:
        return made
    return made.detach().requires_grad_(requires_grad)


def frombuffer(
    buffer: Any, *, dtype: DTypeLike, count: int = -1, offset: int = 0, requires_grad: bool = False
) -> Tensor:
    """A vector over a buffer's memory, from ``offset`` bytes on. Unaligned data is copied."""
    element: Any = as_dtype(dtype)
    data = memoryview(buffer).cast("B")
    size = len(data) - offset if count < 0 else count * element.itemsize
    if offset < 0 or not 0 <= size <= len(data) - offset or size % element.itemsize:
        raise ArgumentError(
            f"frombuffer: {len(data)} bytes do not hold count={count} of {element.name} "
            f"from offset={offset}"
        )
    raw = _C.from_buffer(data[offset : offset + size])
    aligned = raw.clone() if raw.data_ptr() % element.itemsize else raw
    return aligned.view(element).requires_grad_(requires_grad)


def scalar_tensor(s: Real, *, dtype: DTypeLike | None = None, **options: Any) -> Tensor:
    """A tensor of rank 0, in the default dtype unless another is given."""
    return ops.full((), s, dtype=dtype or _C.get_default_dtype(), **options)


def from_data_or_sizes(
    name: str, dtype: DTypeLike, args: tuple[Any, ...], options: dict[str, Any]
) -> Tensor:
    device = options.pop("device", None)
    if not args and "size" in options:
        args = (Size(options.pop("size")),)
    if options:
        raise TypeError(
            f"{name}() got an unexpected keyword argument {next(iter(options))!r}; use cotan.tensor"
        )
    if len(args) == 1 and isinstance(args[0], Tensor):
        return moved(name, args[0].view(args[0].shape), device)
    if len(args) == 1 and not isinstance(args[0], Size) and hasattr(args[0], "__len__"):
        return _C.from_nested(args[0], dtype, device)
    return ops.empty(*(args or (0,)), dtype=dtype, device=device)


def construct(cls: type[Tensor], args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> Tensor:
    """What ``Tensor(...)`` gives: ints are sizes, a tensor is viewed, and other data is copied."""
    made = from_data_or_sizes(cls.__name__, _C.get_default_dtype(), args, dict(kwargs or {}))
    return made if cls is Tensor else Tensor._make_subclass(cls, made)


def arange(
    start: Real | None = None, end: Real | None = None, step: Real = 1, **options: Any
) -> Tensor:
    """``start``, ``start + step``, ... up to but not including ``end``. ``arange(n)`` starts at 0.

    The dtype is int64 if all three are integers. ``options`` are those of ``zeros``.
    """
    if end is None:
        if start is None:
            raise TypeError("arange() is missing its argument 'end'")
        start, end = 0, start
    return ops.arange(0 if start is None else start, end, step, **options)


@overload
def randint(high: SupportsIndex, size: Sequence[SupportsIndex], **options: Any) -> Tensor: ...
@overload
def randint(
    low: SupportsIndex, high: SupportsIndex, size: Sequence[SupportsIndex], **options: Any
) -> Tensor: ...
def randint(*args: Any, **options: Any) -> Tensor:
    """``randint(low=0, high, size)``: integers drawn uniformly from ``[low, high)``.

    ``options`` are ``generator`` and those of ``zeros``.
    """
    if "low" not in options and len(args) + ("high" in options) + ("size" in options) < 3:
        args = (0, *args)
    return ops.randint(*args, **options)


def _like(source: Tensor, options: dict[str, Any]) -> dict[str, Any]:
    if options.get("dtype") is None:
        options["dtype"] = source.dtype
    if options.get("device") is None and (place := source.device) is not _C.devices.get_default():
        options["device"] = place
    return options


@tensor_method
def new_empty(self: Tensor, *size: Ints, **options: Any) -> Tensor:
    """Like ``cotan.empty``, with this tensor's dtype and device by default."""
    return ops.empty(*size, **_like(self, options))


@tensor_method
def new_empty_strided(self: Tensor, size: Ints, stride: Ints, **options: Any) -> Tensor:
    """Like ``cotan.empty_strided``, with this tensor's dtype and device by default."""
    return ops.empty_strided(size, stride, **_like(self, options))


@tensor_method
def new_zeros(self: Tensor, *size: Ints, **options: Any) -> Tensor:
    """Like ``cotan.zeros``, with this tensor's dtype and device by default."""
    return ops.zeros(*size, **_like(self, options))


@tensor_method
def new_ones(self: Tensor, *size: Ints, **options: Any) -> Tensor:
    """Like ``cotan.ones``, with this tensor's dtype and device by default."""
    return ops.ones(*size, **_like(self, options))


@tensor_method
def new_full(self: Tensor, size: Ints, fill_value: Number, **options: Any) -> Tensor:
    """Like ``cotan.full``, with this tensor's dtype and device by default."""
    return ops.full(size, fill_value, **_like(self, options))


@tensor_method
def new_tensor(self: Tensor, data: Any, **options: Any) -> Tensor:
    """Like ``cotan.tensor``, with this tensor's dtype and device by default."""
    return tensor(data, **_like(self, options))
