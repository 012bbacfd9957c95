"""Turning the recording of ops on and off, for one thread."""

from __future__ import annotations

import functools
from collections.abc import Callable, Generator
from typing import Any, Self, TypeVar, cast, overload

from cotan import _C

_Function = TypeVar("_Function", bound=Callable[..., Any])

_GENERATOR_FLAG = 0x20  # inspect.CO_GENERATOR; importing that module takes too long


def _call_in_mode(mode: bool, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    before = _C.set_grad_enabled(mode)
    try:
        return function(*args, **kwargs)
    finally:
        _C.set_grad_enabled(before)


def _resume_in_mode(mode: bool, inner: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """Has the mode set only while ``inner`` runs, and not between its yields."""
    resume: Callable[[Any], Any] = inner.send
    value = None
    while True:
        try:
            item = _call_in_mode(mode, resume, value)
        except StopIteration as stop:
            return stop.value
        try:
            resume, value = inner.send, (yield item)
        except GeneratorExit:
            _call_in_mode(mode, inner.close)
            raise
        except BaseException as error:
            resume, value = inner.throw, error


def _decorate(mode: bool, function: _Function) -> _Function:
    def plain(*args: Any, **kwargs: Any) -> Any:
        return _call_in_mode(mode, _C.traced(function), *args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Any:
        return (yield from _resume_in_mode(mode, _C.traced(function)(*args, **kwargs)))

    flags = getattr(getattr(function, "__code__", None), "co_flags", 0)
    return cast(
        _Function, functools.wraps(function)(generator if flags & _GENERATOR_FLAG else plain)
    )


class _GradMode:
    """A context manager, which also decorates functions and generators."""

    _mode: bool
    _earlier: tuple[bool, ...] = ()  # one for each time that it is entered

    def __enter__(self) -> None:
        self._earlier += (_C.set_grad_enabled(self._mode),)

    def __exit__(self, *exception: object) -> None:
        _C.set_grad_enabled(self._earlier[-1])
        self._earlier = self._earlier[:-1]

    def __call__(self, function: _Function) -> _Function:
        return _decorate(self._mode, function)


class no_grad(_GradMode):
    """Records no ops, inside a ``with`` block or a decorated function or generator."""

    _mode = False

    @overload
    def __new__(cls, /) -> Self: ...
    @overload
    def __new__(cls, function: _Function, /) -> _Function: ...  # type: ignore[misc]
    def __new__(cls, function: Any = None, /) -> Any:
        return object.__new__(cls) if function is None else _decorate(False, function)


class enable_grad(_GradMode):
    """Records ops again, inside a ``with`` block or a decorated function or generator."""

    _mode = True

    @overload
    def __new__(cls, /) -> Self: ...
    @overload
    def __new__(cls, function: _Function, /) -> _Function: ...  # type: ignore[misc]
    def __new__(cls, function: Any = None, /) -> Any:
        return object.__new__(cls) if function is None else _decorate(True, function)


class inference_mode(_GradMode):
    """The same as ``no_grad``, or with ``mode=False`` as ``enable_grad``."""

    @overload
    def __new__(cls, mode: bool = True) -> Self: ...
    @overload
    def __new__(cls, mode: _Function) -> _Function: ...  # type: ignore[misc]
    def __new__(cls, mode: Any = True) -> Any:
        if callable(mode):
            return _decorate(False, mode)
        self = object.__new__(cls)
        self._mode = not mode
        return self


class set_grad_enabled(_GradMode):
    """Sets the mode at once. As a context manager or a decorator, it sets it only inside."""

    def __init__(self, mode: bool) -> None:
        self._mode = mode
        self._to_undo: bool | None = _C.set_grad_enabled(mode)

    def _undo(self) -> None:
        if self._to_undo is not None:
            _C.set_grad_enabled(self._to_undo)
            self._to_undo = None

    def __enter__(self) -> None:
        self._undo()
        super().__enter__()

    def __call__(self, function: _Function) -> _Function:
        self._undo()
        return super().__call__(function)
