"""Calls that reach outside Python's objects: imports, the environment, files and the process."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

from cotan import _C
from cotan._compile import calls, effects, operators, origins, places
from cotan._compile.trace import current, suspended
from cotan._compile.values import is_plain, is_same
from cotan._errors import CompileError


def importing(names: dict[str, Any], module: str, level: int, members: tuple[str, ...]) -> None:
    """Comes before an `import`. What a module computes when it is first loaded has to last."""
    with suspended():
        found = _C.call_untraced(lambda: __import__(module, names, None, members, level))
    for member in members:
        if hasattr(found, member):
            places.attribute(found, member)


def guarded_result(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """For a function that only reads a setting of the process. Each call asks it again."""
    reads, ask = current().reads, functools.partial(function, *args, **kwargs)
    result = ask()
    reads.require(reads.constant(function), _C.CHECK_PASSES, lambda _: is_same(ask(), result))
    if not is_plain(result):
        reads.constant(result)
    return result


def leave(code: Any = None, /) -> None:
    """`sys.exit`."""
    raise operators.raising(SystemExit() if code is None else SystemExit(code))


def warn(message: Any, category: Any = None, *args: Any, **kwargs: Any) -> None:
    where = origins.running_location()
    if where is None or not (current().regions or effects.holds_traced(message)):
        warnings.warn(message, category, *args, **kwargs)
        return
    shown: dict[Any, Any] = {}
    show = functools.partial(warnings.warn_explicit, registry=shown)
    effects.call_when_run("warn", show, message, category or UserWarning, where.file, where.line)


def only_unconditionally(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """For what acts on files or processes, which tracing would do whichever path runs take."""
    if current().regions:
        raise CompileError(
            f"{function.__name__}() would run while tracing, whatever the condition on a tensor "
            "around it; return the condition, and call this outside the compiled function"
        )
    return calls.call_library(function, *args, **kwargs)


def refuse_queue(*args: Any, **kwargs: Any) -> None:
    raise CompileError("a queue would be used only while tracing; use it outside")
