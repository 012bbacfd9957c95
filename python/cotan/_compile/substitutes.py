"""What traced code calls in place of the builtins and methods that would not understand it."""

from __future__ import annotations

import builtins
import collections
import functools
import io
import itertools
import math
import operator
import os
import sys
import warnings
from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any

from cotan._C import Tensor
from cotan._compile import calls, layers, operators, places, values
from cotan._compile.origins import is_user_class
from cotan._compile.trace import current
from cotan._compile.values import MISSING, is_traced_value
from cotan._errors import CompileError
from cotan._placement import cuda_device, device, resolved

# The user's code may have other things by these names.
AssertionError = builtins.AssertionError
BaseException = builtins.BaseException


def defined(value: Any) -> Any:
    """Notes a function or a class that traced code has just defined."""
    trace = current()
    for member in vars(value).values() if isinstance(value, type) else ():
        method = member.fget if type(member) is property else getattr(member, "__func__", member)
        if type(method) is FunctionType and method.__qualname__.startswith(value.__qualname__):
            trace.note_birth(method)
    return trace.note_birth(value)


def parent(cells: dict[str, CellType], instance: Any) -> Any:
    """`super()` without arguments."""
    return super(cells["__class__"].cell_contents, instance)


def _late(home: str, name: str, *given: Any) -> Callable[..., Any]:
    """A function of a module that is imported when it is called."""

    def call(*args: Any, **kwargs: Any) -> Any:
        module = __import__(f"cotan._compile.{home}", fromlist=[name])
        return getattr(module, name)(*given, *args, **kwargs)

    return call


def _is_dynamic(value: Any) -> bool:
    return isinstance(value, Tensor) or is_traced_value(value)


def _numeric(function: Any) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        args = tuple(map(operators.certain, args))
        if any(map(_is_dynamic, (*args, *kwargs.values()))):
            return _late("numbers", "call_numeric", function)(*args, **kwargs)
        return calls.call_library(function, *args, **kwargs)

    return call


def _get_attribute(owner: Any, name: str, default: Any = MISSING, /) -> Any:
    try:
        return places.attribute(owner, name)
    except AttributeError:
        if default is MISSING:
            raise
        return default


def _has_attribute(owner: Any, name: str, /) -> bool:
    if is_traced_value(owner):
        return hasattr(operators.certain(owner).__class__, name)
    absent = object()
    return _get_attribute(owner, name, absent) is not absent


def _bool(value: Any = False, /) -> Any:
    return operators.truth(value)


def _type(value: Any, /, *rest: Any) -> Any:
    if rest:
        return type(value, *rest)
    value = operators.certain(value)
    return value.__class__ if is_traced_value(value) else type(value)


def _is_instance(value: Any, classes: Any, /) -> Any:
    for cls in classes if isinstance(classes, tuple) else (classes,):
        if (
            isinstance(value, Tensor)
            and cls is not Tensor
            and Tensor in getattr(cls, "__mro__", ())
        ):
            current().check_identity(value)
    if type(value) is not values.TracedOptional:
        return isinstance(value, operators.use(classes))
    return operators.choose(
        value.flag, lambda: isinstance(value.value, classes), lambda: isinstance(None, classes)
    )


def _next(iterator: Any, default: Any = MISSING, /) -> Any:
    method = places.special(iterator, "__next__")
    try:
        return method() if method else next(operators.iterate(iterator))
    except StopIteration:
        if default is MISSING:
            raise
        return default


def _variables(owner: Any = MISSING, /) -> Any:
    if owner is MISSING:
        return _refuse_reflection()
    return places.attribute(owner, "__dict__")


def _refuse_reflection(*args: Any, **kwargs: Any) -> Any:
    raise CompileError(
        "the compiler cannot follow eval, exec, locals() or globals(); name the variables instead"
    )


def _calling_back(function: Any, position: int) -> Callable[..., Any]:
    """For a library function that calls its argument at `position`, or its `key`."""

    def call(*args: Any, **kwargs: Any) -> Any:
        given = [_callback(arg) if at == position else arg for at, arg in enumerate(args)]
        named = {
            key: _callback(arg) if key in ("key", "func") else arg for key, arg in kwargs.items()
        }
        return calls.call_library(function, *given, **named)

    return call


def _callback(function: Any) -> Any:
    def call(*args: Any) -> Any:
        return calls.callee(function)(*args)

    return None if function is None else call


def _collecting(cls: Any) -> Callable[..., Any]:
    """For a class that takes the items of its arguments, but does not look into those."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if cls.__name__ == "enumerate" and args and hasattr(type(args[0]), "enumerated"):
            return args[0].enumerated(*args[1:], **kwargs)
        args = tuple(arg if type(arg) is int else operators.iterate(arg) for arg in args)
        return calls.noting_birth(cls, args, kwargs)

    return call


def _partial(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return defined(functools.partial(function, *args, **kwargs))


@functools.cache
def _table() -> dict[Any, Callable[..., Any]]:
    table: dict[Any, Callable[..., Any]] = {
        abs: lambda value, /: operators.unary("abs", value),
        all: _late("selection", "all_of"),
        any: _late("selection", "any_of"),
        bool: _bool,
        callable: callable,
        delattr: lambda owner, name, /: places.set_attribute(owner, name, MISSING),
        functools.partial: _partial,
        getattr: _get_attribute,
        hasattr: _has_attribute,
        id: lambda value, /: id(current().reads.pin(value)),
        isinstance: _is_instance,
        len: operators.length,
        max: _late("selection", "extreme", max),
        min: _late("selection", "extreme", min),
        next: _next,
        operator.is_: operators.identical,
        operator.is_not: operators.not_identical,
        operator.not_: operators.not_,
        operator.getitem: places.item,
        operator.setitem: places.set_item,
        print: _late("effects", "write", print),
        setattr: places.set_attribute,
        super: super,
        sys.exit: _late("outside", "leave"),
        warnings.warn: _late("outside", "warn"),
        type: _type,
        vars: _variables,
    }
    table |= dict.fromkeys((eval, exec, locals, globals), _refuse_reflection)
    table |= {f: _late("effects", "text_of", f) for f in (str, repr, ascii, format)}
    table |= {f: _numeric(f) for f in (int, float, range, round, pow, divmod)}
    table |= {f: _collecting(f) for f in (list, tuple, enumerate, zip, iter)}
    table |= {f: _calling_back(f, 0) for f in (map, filter, functools.reduce, itertools.starmap)}
    return table | {f: _calling_back(f, 1) for f in (sorted, itertools.accumulate)}


def find(function: Any) -> Callable[..., Any] | None:
    if type(function) is FunctionType:
        return _for_python_function(function)
    owner = getattr(function, "__self__", None)
    if owner is math:
        return _numeric(function)
    if getattr(owner, "__name__", "") == "_heapq" and function.__name__.startswith("heap"):
        return functools.partial(_change_heap, function)
    if function is open or (owner is not None and owner is sys.modules[os.name]):
        return None if function is os.fspath else _late("outside", "only_unconditionally", function)
    return _table().get(function)


def _change_heap(function: Any, heap: Any, /, *args: Any) -> Any:
    trace = current()
    trace.check_may_change(heap)
    if id(heap) in trace.reads.known:
        raise CompileError("a compiled function cannot change a heap from outside")
    return calls.call_library(function, heap, *args)


_RANK_QUESTIONS = frozenset({"is_initialized", "get_rank", "get_world_size"})
_LOGGING = frozenset({"debug", "info", "warning", "error", "critical", "log"})


def _for_python_function(function: FunctionType) -> Callable[..., Any] | None:
    home, name = function.__module__, function.__qualname__
    if home == "logging" and function.__name__ in _LOGGING:
        return _late("effects", "write_if_traced", function)
    if function is os.getenv or (home == "cotan.distributed._groups" and name in _RANK_QUESTIONS):
        return _late("outside", "guarded_result", function)
    if home in ("shutil", "subprocess") or (home == "os" and "." not in name):
        return _late("outside", "only_unconditionally", function)
    if name.startswith("MutableMapping."):
        return functools.partial(_change_mapping, function)
    if home == "queue":
        return _late("outside", "refuse_queue")
    if hasattr(function, "dispatch") and hasattr(function, "registry"):  # singledispatch
        dispatch = vars(function)["dispatch"]
        return lambda first, /, *args, **kwargs: calls.callee(dispatch(_type(first)))(
            first, *args, **kwargs
        )
    if home == "cotan.nn.modules.module":
        if name == "Module.train":
            return _train
        if name == "Module.eval":
            return lambda module: calls.callee(places.attribute(module, "train"))(False)
        if name == "Module.__setattr__":
            return places.store_attribute
        if name in ("Module.to", "Module.cpu", "Module.cuda"):
            return functools.partial(_move, function)
        if name == "Module.register_buffer":
            return functools.partial(_register_buffer, function)
    if home == "cotan.nn.modules.container" and name == "Sequential.forward":
        return _call_in_turn
    if name == "_require_finite_norm":
        return calls.rewritten(function)  # type: ignore[no-any-return]
    return None


def _change_mapping(function: Any, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    if function.__name__ == "update" and (places.is_members(owner) or is_user_class(type(owner))):
        for key, value in dict(*(operators.iterate(arg, 1) for arg in args), **kwargs).items():
            places.set_item(owner, key, value)
        return None
    if places.is_members(owner):
        raise layers.change_refusal()
    return calls.call_library(function, owner, *args, **kwargs)


def _call_in_turn(sequence: Any, input: Any) -> Any:
    current().reads.members(sequence, recurse=False)
    for module in sequence._own_modules.values():
        input = calls.callee(module)(input)
    return input


def _train(module: Any, mode: bool = True) -> Any:
    if type(mode) is not bool:
        raise ValueError(f"train: mode must be a bool, not {type(mode).__name__}")
    places.set_attribute(module, "training", mode)
    current().reads.members(module, recurse=False)
    for child in module.children():
        calls.callee(places.attribute(child, "train"))(mode)
    return module


def _move(original: Any, module: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A module from outside may be sent only to where it is already."""
    if current().reads.slot_of(module) is None:
        return original(module, *args, **kwargs)
    targets = [*args, *(value for name, value in kwargs.items() if name != "non_blocking")]
    if original.__name__ == "cpu":
        targets = ["cpu"]
    elif original.__name__ == "cuda":
        targets = [cuda_device(targets[0] if targets else None)]
    current().reads.members(module, recurse=True)
    held = {tensor.device for tensor in (*module.parameters(), *module.buffers())}
    for target in targets:
        if not isinstance(target, str | device) or held - {resolved("to", target)}:
            raise layers.change_refusal()
    return module


def _register_buffer(
    original: Any, module: Any, name: str, tensor: Any, persistent: bool = True
) -> None:
    reads = current().reads
    if reads.slot_of(module) is None:
        original(module, name, tensor, persistent)
        return
    reads.members(module, recurse=False)
    if name not in module._own_buffers or persistent == (
        name in module._non_persistent_buffers_set
    ):
        raise layers.change_refusal()
    places.store_attribute(module, name, tensor)


# ---- Methods of builtin objects ----

_CHANGERS = frozenset(
    [
        "append",
        "appendleft",
        "extend",
        "extendleft",
        "insert",
        "pop",
        "popleft",
        "popitem",
        "remove",
        "clear",
        "sort",
        "reverse",
        "rotate",
        "add",
        "discard",
        "update",
        "difference_update",
        "intersection_update",
        "symmetric_difference_update",
        "move_to_end",
        "fill",
        "put",
        "resize",
    ]
)


def find_method(owner: Any, name: str) -> Callable[..., Any] | None:
    """The substitute for a method that is written in C."""
    if name in ("__setattr__", "__setitem__", "__getitem__"):
        direct: dict[str, Callable[..., Any]] = {
            "__setattr__": places.store_attribute,
            "__setitem__": places.store_item,
            "__getitem__": places.load_item,
        }
        return functools.partial(direct[name], owner)
    if type(owner).__name__ == "ContextVar" and name == "get":
        return _late("outside", "guarded_result", owner.get)
    if type(owner).__module__ == "_queue":
        return _late("outside", "refuse_queue")
    if name == "__next__":
        return functools.partial(_next, owner)
    if type(owner) is str and name in ("format", "format_map", "join"):
        return _late("effects", "text_method", owner, name)
    if name == "write" and isinstance(owner, io.IOBase):
        return _late("effects", "write_if_traced", owner.write)
    if isinstance(owner, dict) and name in ("get", "setdefault", "update"):
        return functools.partial(
            {"get": _get, "setdefault": _set_default}.get(name, _update), owner
        )
    if isinstance(owner, dict) and name in ("keys", "values", "items"):
        return getattr(operators.iterate(owner), name)  # type: ignore[no-any-return]
    is_container = isinstance(owner, list | dict | set | collections.deque | bytearray)
    if name in _CHANGERS and (is_container or values.is_array(owner)):
        return functools.partial(_change, owner, name)
    return None


def _change(owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    if name.startswith("extend") or name.endswith("update"):
        args = tuple(list(operators.iterate(arg)) for arg in args)
    return places.change(owner, name, args, kwargs)


def _get(owner: dict[Any, Any], key: Any, default: Any = None, /) -> Any:
    value = places.find_item(current(), owner, key)
    return default if value is MISSING else value


def _set_default(owner: dict[Any, Any], key: Any, default: Any = None, /) -> Any:
    value = places.find_item(current(), owner, key)
    if value is not MISSING:
        return value
    places.store_item(owner, key, default)
    return default


def _update(owner: dict[Any, Any], other: Any = (), /, **named: Any) -> None:
    for key, value in dict(operators.iterate(other, 1), **named).items():
        places.store_item(owner, key, value)
