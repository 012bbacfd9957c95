"""How each thing that traced code calls is run.

The user's functions are rewritten. A library's run as they are, with guards on all that they are
given, and a few have substitutes that understand traced values.
"""

from __future__ import annotations

import functools
import sys
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

from cotan import _C
from cotan._C import Tensor
from cotan._compile import layers, operators, places, rewrite, runtime, substitutes
from cotan._compile.origins import is_cotan_function, is_user_class, is_user_function
from cotan._compile.trace import Trace, active, current, suspended
from cotan._compile.values import (
    MISSING,
    SCALARS,
    cell_value,
    class_attribute,
    is_module,
    is_optimizer,
    is_plain,
    is_scheduler,
    is_traced_value,
)
from cotan._errors import CompileError, LinAlgError
from cotan._nested import leaves

_UNREPEATABLE_MODULES = ("random", "_random", "numpy.random", "time", "secrets", "uuid")
_UNREPEATABLE_NAMES = ("datetime.now", "datetime.utcnow", "date.today", "datetime.today", "urandom")
_GENERATOR_FLAG = 0x20  # inspect.CO_GENERATOR
# Programs catch the failures of these, which only a run finds.
_FACTORIZING = frozenset(
    {"cholesky", "eigh", "eigvalsh", "inverse", "linalg_svd", "lu_factor", "solve", "svd"}
)
_KEEPING_VALUES = ("detach_", "squeeze_", "unsqueeze_", "t_", "transpose_", "as_strided_")


def callee(function: Any) -> Any:
    """What to call in place of `function`."""
    kind = type(function)
    if kind is BuiltinFunctionType:
        return _builtin(function)
    if kind is FunctionType:
        return _function(function)
    reads = current().reads
    if kind is MethodType:
        check_repeatable(function)
        return MethodType(
            callee(reads.part(function, "__func__")), reads.part(function, "__self__")
        )
    if isinstance(function, type):
        return _constructor(function)
    if isinstance(function, _C.CompiledBase):
        return callee(reads.part(function, "__wrapped__"))
    if isinstance(function, functools.partial):
        inner, args, kwargs = (reads.part(function, name) for name in ("func", "args", "keywords"))
        return functools.partial(
            callee(inner), *operators.iterate(args), **operators.iterate(kwargs)
        )
    if kind is MethodWrapperType:
        return _builtin(function)
    if kind in (MethodDescriptorType, WrapperDescriptorType):
        return lambda owner, *args, **kwargs: callee(function.__get__(owner))(*args, **kwargs)
    return _callable_object(operators.certain(function))


def traced(function: Any, context: Any = None) -> Any:
    """`callee`, for Cotan's own code. `context` is that of a custom gradient."""
    trace = active()
    if trace is None:
        return function
    if context is not None:
        if id(context) not in trace.births:
            for kept in vars(context).values():
                if isinstance(kept, list | dict):
                    trace.reads.constant(kept)
        trace.note_birth(context)
    return callee(function)


def _callable_object(function: Any) -> Any:
    method = class_attribute(type(function), "__call__")
    if isinstance(method, _C.CompiledBase):
        return callee(method.__get__(function))  # type: ignore[attr-defined]
    if is_user_function(method):
        return MethodType(callee(method), function)
    if is_module(function):
        return functools.partial(call_module, function)
    if is_traced_value(function):
        return function
    if type(function).__module__ == "_sitebuiltins" and type(function).__name__ == "Quitter":
        return callee(sys.exit)
    if hasattr(function, "cache_clear"):
        return functools.partial(_call_cached, function)
    check_repeatable(function)
    operators.use(getattr(function, "__wrapped__", None))
    return functools.partial(call_library, function)


def _call_cached(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """What `functools.cache` keeps outlives the trace, so it is computed outside."""
    from cotan._compile.effects import holds_traced

    if holds_traced((args, kwargs)):
        raise CompileError("a cached function cannot be given a tensor while tracing")
    trace = current()
    used, kwargs = _used(args, kwargs)
    trace.reads.pin((*used, *kwargs.values()))
    with suspended():
        result = _C.call_untraced(functools.partial(function, *used, **kwargs))
    if not is_plain(result):
        trace.reads.constant(result)
    return result


def call_module(module: Any, /, *args: Any, **kwargs: Any) -> Any:
    """What `Module.__call__` does."""
    reads = current().reads
    if (slot := reads.slot_of(module)) is not None:
        reads.place(slot, _C.LOAD_ATTRIBUTE, "_is_hooked", module._is_hooked, settled=True)
    if module._is_hooked:
        from cotan.nn._hooked_call import call_with_hooks

        return callee(call_with_hooks)(module, *args, **kwargs)
    bprop = places.attribute(module, "bprop")
    forward = places.attribute(module, "forward")
    if bprop is None:
        return traced(forward)(*args, **kwargs)
    from cotan.nn._bprop import call_with_bprop

    reads.members(module, recurse=True)
    used, kwargs = _used(args, kwargs)
    return call_with_bprop(module, bprop, tuple(used), kwargs)


def check_repeatable(function: Any) -> None:
    """Refuses what gives another result at each call, which a graph would give only once."""
    owner = getattr(function, "__self__", None)
    homes = [str(getattr(function, "__module__", ""))]
    if owner is not None and not isinstance(owner, ModuleType):
        homes += [str(cls.__module__) for cls in type(owner).__mro__ if not is_user_class(cls)]
    name = getattr(function, "__qualname__", "")
    if name in _UNREPEATABLE_NAMES or any(
        home in _UNREPEATABLE_MODULES or home.startswith("numpy.random.") for home in homes
    ):
        raise CompileError(
            f"{name or 'this'}() gives a new result at each call, but would run only while "
            "tracing; use Cotan's random ops, or call it outside and pass the result in as a tensor"
        )


# ---- Functions ----


def _function(function: FunctionType) -> Any:
    if is_user_function(function):
        return rewritten(function)
    check_repeatable(function)
    if (substitute := substitutes.find(function)) is not None:
        return substitute
    if is_cotan_function(function):
        return functools.partial(_call_cotan, function)
    return functools.partial(call_library, _around_traced(function))


def _around_traced(wrapper: FunctionType) -> FunctionType:
    """A library's decorator may close over the user's function. This one calls that rewritten."""
    wrapped, cells = getattr(wrapper, "__wrapped__", None), wrapper.__closure__ or ()
    if wrapped is None or not any(cell_value(cell) is wrapped for cell in cells):
        operators.use(wrapped)
        return wrapper
    closure = tuple(CellType(callee(wrapped)) if cell_value(c) is wrapped else c for c in cells)
    twin = FunctionType(wrapper.__code__, wrapper.__globals__, None, wrapper.__defaults__, closure)
    twin.__kwdefaults__ = wrapper.__kwdefaults__
    return twin


def guard_function(trace: Trace, function: FunctionType) -> None:
    """Makes the code, the defaults and the cells of a function from outside known."""
    reads = trace.reads
    slot = reads.slot_of(function)
    if slot is None or slot.has_contents:
        return
    slot.has_contents = True
    code = reads.load(slot, _C.LOAD_ATTRIBUTE, "__code__", function.__code__)
    code.name = f"the code of {function.__name__}"
    for name in "__defaults__", "__kwdefaults__":
        if (defaults := getattr(function, name)) is not None:
            reads.load(slot, _C.LOAD_ATTRIBUTE, name, defaults)
            operators.iterate(defaults)
    if slot.is_pinned:
        for cell in function.__closure__ or ():
            if id(cell) not in trace.births:
                reads.constant(cell)
    else:
        operators.iterate(reads.part(function, "__closure__") or ())
        reads.constant(reads.part(function, "__globals__"))


def rewritten(function: FunctionType) -> Any:
    trace = current()
    guard_function(trace, function)
    code = rewrite.rewritten_code(function)
    if code is None:
        from cotan._compile import bytecode

        return functools.partial(bytecode.call_without_source, function)
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
    given = {rewrite.RUNTIME: runtime, rewrite.GLOBALS: function.__globals__, rewrite.CELLS: cells}
    closure = tuple(cells[n] if n in cells else CellType(given[n]) for n in code.co_freevars)
    twin = FunctionType(
        code, function.__globals__, function.__name__, function.__defaults__, closure
    )
    twin.__kwdefaults__ = function.__kwdefaults__
    twin.__qualname__ = function.__qualname__
    if code.co_flags & _GENERATOR_FLAG:
        return lambda *args, **kwargs: operators.made(twin(*args, **kwargs))
    return twin


# ---- Libraries ----


def _references_when_new() -> int:
    result: list[None] = []
    return sys.getrefcount(result)


_NEW = _references_when_new()


def noting_birth(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Calls a library, and notes a result that nothing else holds as made by the trace."""
    result = function(*args, **kwargs)
    is_object = type(result) not in SCALARS and not isinstance(result, Tensor)
    if is_object and sys.getrefcount(result) == _NEW:
        current().note_birth(result)
    return result


def _used(args: Any, kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    use = operators.use
    return (
        [arg if type(arg) is Tensor else use(arg) for arg in args],
        {name: use(arg) for name, arg in kwargs.items()} if kwargs else kwargs,
    )


def _watch_owner(trace: Trace, function: Any, args: Any, kwargs: dict[str, Any]) -> None:
    """Guards the plain attributes that a library's method names, and keeps tensors from it."""
    owner = getattr(function, "__self__", None)
    if type(function) is FunctionType and function.__code__.co_varnames[:1] == ("self",):
        owner, *args = args
        for name in function.__code__.co_names if id(owner) in trace.reads.known else ():
            if is_plain(getattr(owner, "__dict__", {}).get(name, MISSING)):
                places.attribute(owner, name)
    if id(owner) not in trace.reads.known or isinstance(owner, ModuleType | type | tuple):
        return
    from cotan._compile.effects import holds_traced

    if function.__name__ not in ("index", "count") and holds_traced((args, kwargs)):
        raise CompileError(
            f"a {type(owner).__name__} from outside would be given this value only while tracing; "
            "return the value, or keep it in a list, a dict or an attribute"
        )


def call_library(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    trace = current()
    for arg in args:
        if hasattr(type(arg), "__next__"):
            operators.iterate(arg)
    _watch_owner(trace, function, args, kwargs)
    try:
        result = noting_birth(function, *_used(args, kwargs))
    except TypeError as error:
        if not any(map(is_traced_value, leaves((args, kwargs)))):
            raise
        raise CompileError(
            f"this needs a plain Python value, but it depends on a tensor ({error}); return the "
            "value, and do this outside the compiled function"
        ) from error
    if isinstance(result, Tensor) and not (
        trace.has_made(result) or id(result) in trace.reads.known
    ):
        raise CompileError(
            "this gives a tensor from a place that the compiler cannot watch; get it outside the "
            "compiled function, and pass it in"
        )
    return result


def _check_failure_unhandled(function: Any) -> None:
    if function.__name__ in _FACTORIZING and current().catchers:
        from cotan._compile import regions

        regions.check_unhandled(LinAlgError())


def _call_op(op: Any, /, *args: Any, **kwargs: Any) -> Any:
    _check_failure_unhandled(op)
    return noting_birth(op, *_used(args, kwargs))


def _write_to_picked(picked: Any, name: str, /, *args: Any, **kwargs: Any) -> Tensor:
    return places.write_through(picked, lambda copy: _call_op(getattr(copy, name), *args, **kwargs))


def _call_cotan(function: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    trace, owner = current(), args[0] if args else None
    is_method = function.__code__.co_varnames[:1] == ("self",) and not isinstance(owner, Tensor)
    if is_method and is_module(owner):
        if function.__name__ == "__call__":
            return call_module(*args, **kwargs)
        if layers.calls_back(function, owner):
            return rewritten(function)(*args, **kwargs)
    if is_method and function.__name__ == "step" and is_scheduler(owner):
        from cotan._compile import optimizers

        optimizers.step_scheduler(function, *args, **kwargs)
        return None
    if is_method:
        guard_method(trace, function, owner)
    _check_failure_unhandled(function)
    given = [*args[:is_method], *map(_used_by_cotan, args[is_method:])]
    return noting_birth(function, given, {key: _used_by_cotan(v) for key, v in kwargs.items()})


def _used_by_cotan(arg: Any) -> Any:
    # Cotan passes the functions that it is given through `traced`.
    return arg if callable(arg) and not is_module(arg) else operators.use(arg)


def guard_method(trace: Trace, function: FunctionType, owner: Any) -> None:
    """Guards what a method of Cotan's will read of its object."""
    if is_module(owner):
        layers.guard_method(trace, function, owner)
    elif is_optimizer(owner):
        from cotan._compile import optimizers

        optimizers.guard_method(trace, function.__name__, owner)
    elif is_scheduler(owner) and trace.reads.slot_of(owner) is not None:
        owner._refuse_tracing()
    elif function.__qualname__.startswith("FunctionCtx."):
        trace.check_may_change(owner)


def _builtin(function: Any) -> Any:
    owner = function.__self__
    if isinstance(owner, Tensor) or owner is _C.ops or owner is _C:
        trace, name = current(), function.__name__
        if id(function) in trace.reads.known:
            trace.reads.part(function, "__self__")
        if (
            id(owner) in trace.picked
            and name.endswith("_")
            and name[0] != "_"
            and name not in _KEEPING_VALUES
        ):
            return functools.partial(_write_to_picked, owner, name)
        return functools.partial(_call_op, function)
    check_repeatable(function)
    if (substitute := substitutes.find(function)) is not None:
        return substitute
    if owner is None or isinstance(owner, ModuleType | type):
        return functools.partial(call_library, function)
    owner = current().reads.part(function, "__self__")
    if (substitute := substitutes.find_method(owner, function.__name__)) is not None:
        return substitute
    operators.use(owner)
    return functools.partial(call_library, function)


# ---- Classes ----


def _constructor(cls: type) -> Any:
    if (substitute := substitutes.find(cls)) is not None:
        return substitute
    check_repeatable(cls)
    if method := places.special(cls, "__call__"):
        return method
    if class_attribute(type(cls), "__call__") is not type.__dict__["__call__"]:
        return functools.partial(call_library, cls)
    return functools.partial(_construct, cls)


def _construct(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    trace, make = current(), cls.__new__
    if not (is_user_function(make) or is_user_function(cls.__init__)):
        is_cotans = str(cls.__module__).startswith("cotan")
        made = (_call_op if is_cotans or issubclass(cls, BaseException) else call_library)(
            cls, *args, **kwargs
        )
        if is_module(made) or is_optimizer(made):
            _note_construction(trace, made)
        return made
    if make is object.__new__:
        made = make(cls)
    else:
        made = (callee(make) if is_user_function(make) else make)(cls, *args, **kwargs)
    if isinstance(made, cls):
        if id(made) not in trace.reads.known:
            _note_construction(trace, made)
        if type(made).__init__ is not object.__init__:
            callee(type(made).__init__)(made, *args, **kwargs)
    return made


def _note_construction(trace: Trace, made: Any) -> None:
    trace.note_birth(made)
    if is_optimizer(made):
        trace.optimizer_births[id(made)] = _C.birth_now()
