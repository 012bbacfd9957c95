"""The methods of Cotan's own modules. They run as they are, with guards on what they name."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType
from typing import Any

from cotan import _C
from cotan._compile import operators, places
from cotan._compile.origins import is_user_class, is_user_function
from cotan._compile.trace import Trace
from cotan._compile.values import MISSING, class_attribute
from cotan._errors import CompileError

_LAYER_TENSORS = ("weight", "bias")  # which a subclass may compute in `__getattr__`
_CHANGERS = frozenset(
    [
        "register_parameter",
        "register_buffer",
        "add_module",
        "set_submodule",
        "to",
        "to_empty",
        "share_memory",
        "cpu",
        "type",
        "float",
        "double",
        "half",
        "bfloat16",
        "append",
        "extend",
        "insert",
        "pop",
        "popitem",
        "clear",
        "update",
        "setdefault",
    ]
)


def change_refusal() -> CompileError:
    return CompileError(
        "a compiled function cannot convert a module, or add or remove its members; do that outside"
    )


@functools.cache
def _names_in(code: CodeType) -> tuple[str, ...]:
    """Those of its comprehensions and inner functions too."""
    inner = (_names_in(constant) for constant in code.co_consts if type(constant) is CodeType)
    return tuple(dict.fromkeys(sum(inner, code.co_names)))


def _home(function: FunctionType) -> str:
    return function.__module__.rpartition(".")[2]


def _lists_members(function: FunctionType) -> bool:
    return _home(function) in ("module", "container")


def _definitions(function: FunctionType, cls: type) -> Iterator[tuple[str, Any]]:
    """Each name in the code, with what the class has by that name. A property gives its getter."""
    for name in _names_in(function.__code__):
        defined = class_attribute(cls, name)
        yield name, defined.fget if isinstance(defined, property) else defined


def calls_back(function: FunctionType, module: Any) -> bool:
    """Whether the method may reach the user's code through its module, and so has to be traced."""
    cls = type(module)
    if function.__name__ == "__init__" or not (is_user_class(cls) or hasattr(cls, "_plain_class")):
        return False
    methods = [function]
    for method in methods:
        for _, defined in () if _lists_members(method) else _definitions(method, cls):
            if is_user_function(defined):
                return True
            if type(defined) is FunctionType and defined not in methods:
                methods.append(defined)
    return False


def guard_method(trace: Trace, function: FunctionType, module: Any) -> None:
    """Guards what the method will read of the module."""
    if function.__name__ in _CHANGERS and trace.reads.slot_of(module) is not None:
        raise change_refusal()
    _guard_reads(trace, function, module)


def _guard_reads(trace: Trace, function: FunctionType, module: Any) -> None:
    slot = trace.reads.slot_of(module)
    if slot is None or (function, slot) in trace.scanned:
        return
    trace.scanned[function, slot] = module
    if _lists_members(function):
        trace.reads.members(module, recurse=_home(function) == "module")
        return
    for name, defined in _definitions(function, type(module)):
        if is_user_function(defined):
            from cotan._compile import bytecode

            bytecode.guard_unseen_calls(trace, MethodType(defined, module))
        elif type(defined) is FunctionType:
            _guard_reads(trace, defined, module)
        elif (value := vars(module).get(name, defined)) is not MISSING:
            trace.reads.place(slot, _C.LOAD_ATTRIBUTE, name, value, settled=True)
            trace.reads.use(value)
        elif name in _LAYER_TENSORS and places.special(module, "__getattr__"):
            operators.use(places.attribute(module, name))
