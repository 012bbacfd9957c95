"""Facts about graph mode, and PyTorch's controls for it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from cotan import _C
from cotan._errors import CompileError

__all__ = [
    "allow_in_graph",
    "compile",
    "cudagraph_mark_step_begin",
    "disable",
    "is_compiling",
    "is_dynamo_compiling",
    "is_exporting",
    "reset",
]

_Function = TypeVar("_Function")


def is_compiling() -> bool:
    """Whether this thread is tracing a function, rather than running it."""
    return _C.is_tracing()


is_dynamo_compiling = is_compiling


def is_exporting() -> bool:
    """False: there is no ``export``."""
    return False


def compile(*args: Any, **kwargs: Any) -> Any:
    """The same as ``cotan.compile``."""
    from cotan._compile.function import compile

    return compile(*args, **kwargs)


def disable(
    fn: Callable[..., Any] | None = None, recursive: bool = True, *, reason: str | None = None
) -> Any:
    """Marks a function that has to run as Python at every call. It also works as a decorator.

    Compiling it has no effect. A graph cannot call Python, so calling it from a compiled function
    is a ``CompileError``.
    """
    if fn is None:
        return functools.partial(disable, recursive=recursive, reason=reason)

    @functools.wraps(fn, updated=())
    def disabled(*args: Any, **kwargs: Any) -> Any:
        if _C.is_tracing():
            name = getattr(fn, "__qualname__", type(fn).__name__)
            raise CompileError(
                f"compiling is disabled for {name}{f' ({reason})' if reason else ''}, and a graph "
                "cannot call Python; call it outside the compiled function"
            )
        return fn(*args, **kwargs)

    vars(disabled)["_is_never_compiled"] = True
    return disabled


def allow_in_graph(fn: _Function) -> _Function:
    """Returns ``fn``: every function is traced into the graph."""
    return fn


def reset() -> None:
    """Drops every graph, so that each compiled function is traced again."""
    from cotan._compile.function import forget_graphs

    forget_graphs()


def cudagraph_mark_step_begin() -> None:
    """Does nothing: a compiled call never reuses the memory of an earlier call's results."""
