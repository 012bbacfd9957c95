"""Compiled modules."""

from __future__ import annotations

import copy
from typing import Any

from cotan._compile.function import CompiledFunction, Graph


class _Compiled:
    """Comes before the module's own class, in a class that is made for one module."""

    __slots__ = ()

    _compiled: CompiledFunction

    @property
    def trace_count(self) -> int:
        """How often the module has been traced."""
        return self._compiled.trace_count

    def graph(self, /, *args: Any, **kwargs: Any) -> Graph:
        """The optimized graph for these arguments. Nothing runs, and nothing changes."""
        return self._compiled.graph(*args, **kwargs)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return compiled_module, (self._compiled.__wrapped__, *self._compiled._options)

    def __copy__(self) -> Any:
        return compiled_module(copy.copy(self._compiled.__wrapped__), *self._compiled._options)


def compiled_module(module: Any, decompose: bool, fuse: bool) -> Any:
    """A module that shares all attributes with `module`, and whose calls are compiled."""
    if isinstance(module, _Compiled):
        module = module._compiled.__wrapped__
    compiled, base = CompiledFunction(module, decompose, fuse), type(module)
    members = dict.fromkeys(("_compiled", "__call__", "forward"), compiled)
    members |= {"__module__": base.__module__, "__doc__": base.__doc__}
    twin: Any = object.__new__(type(base)(base.__name__, (_Compiled, base), members))
    object.__setattr__(twin, "__dict__", vars(module))
    return twin
