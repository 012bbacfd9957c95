"""Turning mixed precision on for a block. The library decides which ops convert their inputs."""

from __future__ import annotations

import _thread
import functools
import warnings
from collections.abc import Callable
from typing import Any, Self

import cotan as ct
from cotan._C import Tensor, is_tracing
from cotan._C.autocast import get_dtype, set_dtype
from cotan._nested import map_leaves

__all__ = [
    "autocast",
    "custom_bwd",
    "custom_fwd",
    "get_autocast_cpu_dtype",
    "get_autocast_dtype",
    "get_autocast_gpu_dtype",
    "is_autocast_available",
    "is_autocast_cpu_enabled",
    "is_autocast_enabled",
]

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


class autocast:
    """A context or a decorator in which products, convolutions and attention run in ``dtype``.

    That is bfloat16 by default, or float16. Losses run in float32, other ops in the dtype that they
    are given, and float64 is left alone. The setting belongs to the thread. For a device other than
    the CPU it does nothing, and warns if it is enabled.
    """

    _guarded_attributes = ("_is_for_cpu", "_enabled", "_dtype")  # by a compiled `with`

    def __init__(
        self,
        device_type: str,
        dtype: ct.dtype | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        if not isinstance(device_type, str):
            raise ct.ArgumentError(f"autocast: device_type must be a string, not {device_type!r}")
        self._is_for_cpu = ct.device(device_type).type == "cpu"
        self._enabled, self._dtype = bool(enabled), dtype
        if enabled and not self._is_for_cpu:
            message = f"{device_type.upper()} is not available. Disabling autocast."
            warnings.warn(message, stacklevel=2)
        elif enabled and dtype not in (None, ct.bfloat16, ct.float16):
            message = f"The CPU casts to bfloat16 or float16, not to {dtype}. Disabling autocast."
            warnings.warn(message, stacklevel=2)
            self._enabled = False

    def __enter__(self) -> Self:
        _open.before.append(get_dtype())
        if self._is_for_cpu:
            set_dtype((self._dtype or get_autocast_dtype("cpu")) if self._enabled else _OFF)
        return self

    def __exit__(self, *exception: object) -> None:
        set_dtype(_open.before.pop())

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def casting(*args: Any, **kwargs: Any) -> Any:
            with self:
                return _call(function, args, kwargs)

        return casting


def is_autocast_available(device_type: str) -> bool:
    """Whether this is the CPU."""
    return device_type == "cpu"


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether this thread casts on the device, which by default is CUDA, as in PyTorch."""
    return device_type == "cpu" and get_dtype() is not _OFF


def get_autocast_dtype(device_type: str) -> ct.dtype:
    """The dtype that this thread casts to on the device, or would by default."""
    if is_autocast_enabled(device_type):
        return get_dtype()
    return ct.bfloat16 if device_type == "cpu" else ct.float16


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
        ctx._autocast = get_dtype()
        if cast_inputs is not None and is_autocast_enabled(device_type):
            ctx._autocast, args = _OFF, _cast(args, cast_inputs)
            kwargs = _cast(kwargs, cast_inputs)
        with autocast("cpu", ctx._autocast, ctx._autocast is not _OFF):
            return _call(fwd, (ctx, *args), kwargs)

    return forward


def custom_bwd(bwd: Callable[..., Any] | None = None, *, device_type: str) -> Any:
    """Decorates a ``Function``'s ``backward``, to run under the autocast of its ``custom_fwd``."""
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device_type)

    @functools.wraps(bwd)
    def backward(ctx: Any, *args: Any) -> Any:
        with autocast("cpu", ctx._autocast, ctx._autocast is not _OFF):
            return _call(bwd, (ctx, *args), {})

    return backward
