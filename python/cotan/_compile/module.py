"""Compiled modules."""

from __future__ import annotations

import copy
import types
from typing import Any

from cotan._compile.function import CompiledFunction, Graph


class _Compiled:
    """Comes before the module's own class, in a class that is made for one module."""

    __slots__ = ()

    _compiled: Any  # a CompiledFunction

    @property
    def trace_count(self) -> int:
        """How often the module has been traced."""
        count: int = self._compiled.trace_count
        return count

    @property
    def _orig_mod(self) -> Any:
        """The module that was compiled, under PyTorch's name for it."""
        return self._compiled.__wrapped__

    def graph(self, /, *args: Any, **kwargs: Any) -> Graph:
        """The optimized graph for these arguments. Nothing runs, and nothing changes."""
        graph: Graph = self._compiled.graph(*args, **kwargs)
        return graph

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return compiled_module, (self._compiled.__wrapped__, *self._compiled._options)

    def __copy__(self) -> Any:
        return compiled_module(copy.copy(self._compiled.__wrapped__), *self._compiled._options)


def compiled_module(module: Any, *options: bool) -> Any:
    """A module that shares all attributes with `module`, and whose calls are compiled."""
    if isinstance(module, _Compiled):
        module = module._compiled.__wrapped__
    compiled, base = CompiledFunction(module, *options), type(module)
    members: dict[str, Any] = dict.fromkeys(("_compiled", "__call__", "forward"), compiled)
    members |= {"__module__": base.__module__, "__doc__": base.__doc__}
    twin: Any = object.__new__(
        types.new_class(base.__name__, (_Compiled, base), None, lambda body: body.update(members))
    )
    object.__setattr__(twin, "__dict__", vars(module))
    return twin
