"""Turning mixed precision on for a block. The library decides which ops convert their inputs."""

from __future__ import annotations

import _thread
import functools
import warnings
from collections.abc import Callable
from typing import Any, Self

import cotan as ct
from cotan import _devices
from cotan._C import Tensor, is_tracing
from cotan._C.autocast import get_dtype, set_dtype
from cotan._nested import map_leaves

__all__ = ["autocast", "custom_bwd", "custom_fwd", "is_autocast_available"]

_OFF = ct.float32


class _Open(_thread._local):
    def __init__(self) -> None:
        self.before: list[ct.dtype] = []  # the setting outside each block that is open


_open = _Open()


def _call(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    if is_tracing():
        from cotan._compile.calls import traced

        function = traced(function)
    return function(*args, **kwargs)


def _dtype_on(devices: bool) -> ct.dtype:
    if (dtype := get_dtype(devices)) is not _OFF:
        return dtype
    return ct.float16 if devices else ct.bfloat16


class autocast:
    """A context or a decorator in which products, convolutions and attention run in ``dtype``.

    That is bfloat16 or float16: by default bfloat16 on the CPU and float16 elsewhere. Losses run
    in float32, other ops in the dtype that they are given, and float64 is left alone. A thread has
    one setting for the CPU and one for all other devices. For a kind of device that is missing it
    does nothing, and warns if it is enabled.
    """

    _guarded_attributes = ("_on_devices", "_enabled", "_dtype")  # by a compiled `with`

    def __init__(
        self,
        device_type: str,
        dtype: ct.dtype | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        if not isinstance(device_type, str):
            raise ct.ArgumentError(f"autocast: device_type must be a string, not {device_type!r}")
        kind = ct.device(device_type).type
        self._on_devices = kind != "cpu"
        self._enabled, self._dtype = bool(enabled), dtype
        if enabled and not is_autocast_available(kind):
            warnings.warn(f"{kind.upper()} is not available. Disabling autocast.", stacklevel=2)
            self._enabled = False
        elif enabled and self._on_devices and dtype is _OFF:
            self._enabled = False  # programs ask for full precision in this way
        elif enabled and dtype not in (None, ct.bfloat16, ct.float16):
            subject = "A device" if self._on_devices else "The CPU"
            message = f"{subject} casts to bfloat16 or float16, not to {dtype}. Disabling autocast."
            warnings.warn(message, stacklevel=2)
            self._enabled = False

    def __enter__(self) -> Self:
        _open.before.append(get_dtype(self._on_devices))
        dtype = (self._dtype or _dtype_on(self._on_devices)) if self._enabled else _OFF
        set_dtype(self._on_devices, dtype)
        return self

    def __exit__(self, *exception: object) -> None:
        set_dtype(self._on_devices, _open.before.pop())

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def casting(*args: Any, **kwargs: Any) -> Any:
            with self:
                return _call(function, args, kwargs)

        return casting


def is_autocast_available(device_type: str) -> bool:
    """Whether there is a device of this kind."""
    return _devices.count(device_type) > 0


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether this thread casts on the device, which by default is CUDA, as in PyTorch."""
    return get_dtype(device_type != "cpu") is not _OFF and is_autocast_available(device_type)


def get_autocast_dtype(device_type: str) -> ct.dtype:
    """The dtype that this thread casts to on the device, or would by default."""
    return _dtype_on(device_type != "cpu")


is_autocast_cpu_enabled = functools.partial(is_autocast_enabled, "cpu")
get_autocast_cpu_dtype = functools.partial(get_autocast_dtype, "cpu")
get_autocast_gpu_dtype = functools.partial(get_autocast_dtype, "cuda")


def _cast(nest: Any, dtype: ct.dtype) -> Any:
    def cast(leaf: Any) -> Any:
        is_cast = isinstance(leaf, Tensor) and leaf.dtype in (ct.float32, ct.float16, ct.bfloat16)
        return leaf.to(dtype) if is_cast else leaf

    return map_leaves(cast, nest)


def custom_fwd(
    fwd: Callable[..., Any] | None = None, *, device_type: str, cast_inputs: ct.dtype | None = None
) -> Any:
    """Decorates a ``Function``'s ``forward``, so that ``custom_bwd`` can cast as it did.

    With ``cast_inputs``, a call under autocast gets its float tensors in that dtype, and casts no
    further.
    """
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    @functools.wraps(fwd)
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        # Programs name "cuda" here wherever they run, so without it this follows the CPU.
        kind = device_type if is_autocast_available(device_type) else "cpu"
        dtype = get_dtype(kind != "cpu")
        if cast_inputs is not None and is_autocast_enabled(device_type):
            dtype, args = _OFF, _cast(args, cast_inputs)
            kwargs = _cast(kwargs, cast_inputs)
        ctx._autocast = kind, dtype, dtype is not _OFF
        with autocast(*ctx._autocast):
            return _call(fwd, (ctx, *args), kwargs)

    return forward


def custom_bwd(bwd: Callable[..., Any] | None = None, *, device_type: str) -> Any:
    """Decorates a ``Function``'s ``backward``, to run under the autocast of its ``custom_fwd``."""
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device_type)

    @functools.wraps(bwd)
    def backward(ctx: Any, *args: Any) -> Any:
        with autocast(*ctx._autocast):
            return _call(bwd, (ctx, *args), {})

    return backward
