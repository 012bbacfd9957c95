"""Compiled modules."""

from __future__ import annotations

import copy
import inspect
import types
from collections.abc import Mapping
from typing import Any

from cotan import _runner
from cotan._compile.function import CompiledFunction, Graph

_PREFIX = "_orig_mod."


class _Compiled:
    """What `compile` adds to a module, which keeps all of its own methods and attributes.

    It comes before the module's own class, in a class that is made for one module.
    """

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

    def save(self, f: Any, /, *args: Any, **kwargs: Any) -> None:
        """Writes a program for arguments like these, with the module's parameters and buffers."""
        self._compiled.save(f, *args, **kwargs)

    def load_state_dict(self, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
        """Also takes the keys that PyTorch gives a compiled module, which all have a prefix."""
        keys = state_dict if isinstance(state_dict, Mapping) else ()
        if keys and all(str(key).startswith(_PREFIX) for key in keys):
            state_dict = {key.removeprefix(_PREFIX): value for key, value in state_dict.items()}
        return self._orig_mod.load_state_dict(state_dict, *args, **kwargs)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return compiled_module, (self._compiled.__wrapped__, *self._compiled._options)

    def __copy__(self) -> Any:
        return compiled_module(copy.copy(self._compiled.__wrapped__), *self._compiled._options)


def _own_methods(module: Any) -> dict[str, Any]:
    """The methods that a module adds to those of `Module`, bound to it."""
    from cotan.nn import Module

    base = type(module)
    added = (name for name in dir(base) if not name.startswith("__") and not hasattr(Module, name))
    found = ((name, inspect.getattr_static(base, name)) for name in added)
    return {
        name: types.MethodType(function, module)
        for name, function in found
        if isinstance(function, types.FunctionType) and name not in vars(_Compiled)
    }


def compiled_module(module: Any, *options: bool) -> Any:
    """A module that shares all attributes with `module`, and whose calls are compiled."""
    if isinstance(module, _Compiled):
        module = module._compiled.__wrapped__
    compiled, base = CompiledFunction(module, *options), type(module)
    # PyTorch programs count on other methods staying eager: `generate` has a new shape each time.
    members = _own_methods(module) if _runner.is_active else {}
    if hasattr(base, "save"):  # the module's own method keeps its meaning
        members.setdefault("save", inspect.getattr_static(base, "save"))
    members |= dict.fromkeys(("_compiled", "__call__", "forward"), compiled)
    members |= {"__module__": base.__module__, "__doc__": base.__doc__}
    twin: Any = object.__new__(
        types.new_class(base.__name__, (_Compiled, base), None, lambda body: body.update(members))
    )
    object.__setattr__(twin, "__dict__", vars(module))
    return twin
