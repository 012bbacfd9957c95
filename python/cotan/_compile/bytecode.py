"""Guards for the user's code that runs without being rewritten.

The bytecode names the globals, cells and attributes that it may read, but not of which object. So
each of those names is guarded on each object that the code can reach.
"""

from __future__ import annotations

import builtins
import collections
import contextlib
import copy
import dis
import functools
import sys
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from cotan import _C
from cotan._C import Tensor
from cotan._compile import calls, origins, places, substitutes, values, writes
from cotan._compile.origins import is_user_class, is_user_function
from cotan._compile.trace import Trace, current
from cotan._compile.values import MISSING
from cotan._errors import CompileError

_UNGUARDABLE = frozenset({"getattr", "hasattr", "vars", "globals", "eval", "exec", "__import__"})
# With these, code can read attributes that it does not name.
_REFLECTIVE = frozenset(
    {
        "__dict__",
        "__getattribute__",
        "attrgetter",
        "methodcaller",
        "asdict",
        "astuple",
        "format",
        "copy",
        "deepcopy",
        "replace",
    }
)
_NO_SOURCE = "its source cannot be found, or has changed since it was loaded"
# They take part in making an object, or are followed where rewritten code uses them.
_NOT_PROTOCOLS = frozenset({"__init__", "__new__", "__init_subclass__", "__call__", "__setattr__"})


class _Names(NamedTuple):
    globals: frozenset[str]
    attributes: frozenset[str]
    imports: frozenset[str]


@functools.lru_cache(1024)
def _names_in(code: CodeType) -> _Names:
    found: tuple[set[str], ...] = (set(), set(), set())
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            found[0].add(instruction.argval)
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"):
            found[1].add(instruction.argval)
        elif instruction.opname == "IMPORT_NAME":
            found[2].add(instruction.argval)
        elif isinstance(instruction.argval, CodeType):
            for names, more in zip(found, _names_in(instruction.argval)):
                names |= more
    return _Names(*map(frozenset, found))


class _Scan:
    """`is_certain` says that the code will run, so that what it cannot do is refused."""

    def __init__(self, trace: Trace, is_certain: bool) -> None:
        self._trace, self._is_certain = trace, is_certain
        self._attributes: set[str] = set()
        self._objects: dict[int, Any] = {}
        self._visited: set[tuple[int, str]] = set()
        self.functions: list[FunctionType] = []

    def run(self, *roots: Any) -> None:
        for root in roots:
            self._reach(root)
        while pending := [
            (owner, name)
            for key, owner in self._objects.items()
            for name in self._attributes
            if (key, name) not in self._visited
        ]:
            for owner, name in pending:
                self._visited.add((id(owner), name))
                self._attribute(owner, name)
        named = self._attributes.union(*(_names_in(f.__code__).globals for f in self.functions))
        if named & _REFLECTIVE:
            for record in filter(values.is_record, self._objects.values()):
                self._trace.reads.use(record)

    def _refuse(self, function: FunctionType, what: str) -> None:
        if self._is_certain:
            code = function.__code__
            where = origins.Location(code.co_filename, code.co_firstlineno, code.co_name)
            message = (
                f"the compiler cannot follow {what} here, since {_NO_SOURCE}; put it in a file"
            )
            raise CompileError(origins.located(message, where))

    def _function(self, function: FunctionType) -> None:
        self.functions.append(function)
        calls.guard_function(self._trace, function)
        names = _names_in(function.__code__)
        self._attributes |= names.attributes
        for name in names.globals:
            if name in _UNGUARDABLE and name not in function.__globals__:
                self._refuse(function, f"{name}()")
            self._reach(places.guard_global(self._trace, function.__globals__, name))
        for name in names.imports:
            self._reach(sys.modules.get(name))
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
        for name, cell in cells.items():
            self._objects[id(cell)] = cell
            if values.cell_value(cell) is not MISSING:
                self._reach(places.free_variable(cells, name))
        self._reach((function.__defaults__, function.__kwdefaults__))

    def _reach(self, value: Any) -> None:
        if id(value) in self._objects or value is MISSING or type(value) in values.SCALARS:
            return
        if values.is_traced_value(value):
            return
        self._objects[id(value)] = value
        reads = self._trace.reads
        if is_user_function(value):
            self._function(value)
        elif isinstance(value, MethodType):
            self._method(reads.part(value, "__func__"), reads.part(value, "__self__"))
        elif isinstance(value, functools.partial):
            self._reach([reads.part(value, name) for name in ("func", "args", "keywords")])
        elif isinstance(value, tuple | list | dict):
            if (slot := reads.known.get(id(value))) is not None:
                reads.contents(slot)
            for part in list(value.values() if isinstance(value, dict) else value):
                self._reach(part)
        elif values.is_module(value):
            reads.members(value, recurse=True)
            self._reach(list(value._own_modules.values()))
        elif not (values.is_record(value) or values.is_optimizer(value)) and self._is_certain:
            reads.use(value)
        if callable(value) and self._is_certain:
            calls.check_repeatable(value)
        cls = value if isinstance(value, type) else type(value)
        for base in filter(is_user_class, cls.__mro__):
            for name, method in vars(base).items():
                is_run = self._is_certain or name not in _NOT_PROTOCOLS
                is_made_here = name not in ("__init__", "__new__") or cls is value
                if name.startswith("__") and is_user_function(method) and is_run and is_made_here:
                    self._reach(method)

    def _method(self, function: Any, owner: Any) -> None:
        self._reach(owner)
        if type(function) is FunctionType and not is_user_function(function):
            # Only the name may match, so a method that would be refused is left to fail by itself.
            with contextlib.suppress(CompileError):
                calls.guard_method(self._trace, function, owner)
        self._reach(function)

    def _attribute(self, owner: Any, name: str) -> None:
        if isinstance(owner, Tensor) and hasattr(Tensor, name):
            return
        if isinstance(owner, ModuleType):
            # Code that only may run is not followed through all that libraries import.
            if (self._is_certain or not _is_library(owner)) and hasattr(owner, name):
                self._reach(places.attribute(owner, name))
            return
        defined = values.class_attribute(type(owner), name)
        if isinstance(defined, property):
            self._reach(defined.fget)
        elif isinstance(defined, FunctionType) and name not in getattr(owner, "__dict__", ()):
            self._method(defined, owner)
        elif name in getattr(owner, "__dict__", ()) or (
            defined is not MISSING and is_user_class(type(owner))
        ):
            with contextlib.suppress(AttributeError):  # a slot that is not set
                self._reach(places.attribute(owner, name))

    def states(self) -> list[tuple[Any, Any]]:
        """Each container from outside that the code can change, with a copy."""
        reads = self._trace.reads
        holders: list[Any] = [function.__globals__ for function in self.functions]
        for value in self._objects.values():
            if id(value) not in reads.known or isinstance(value, ModuleType | type | FunctionType):
                continue
            if isinstance(value, list | dict | set | collections.deque | CellType):
                holders.append(value)
            elif hasattr(value, "__dict__") and (
                values.is_record(value) or values.is_module(value)
            ):
                holders.append(vars(value))
        return [(holder, _state(holder)) for holder in holders]


def _is_library(module: ModuleType) -> bool:
    file = vars(module).get("__file__")
    return origins.is_library_file(file) if file else module.__name__ in sys.builtin_module_names


def _state(holder: Any) -> Any:
    return [values.cell_value(holder)] if type(holder) is CellType else copy.copy(holder)


def _identities(state: Any) -> list[int]:
    return list(map(id, (*state, *state.values()) if isinstance(state, dict) else state))


def guard_unseen_calls(trace: Trace, value: Any) -> None:
    """Guards what a function, or the special methods of an object, may read."""
    if id(value) not in trace.scanned:
        trace.scanned[id(value)] = value
        _Scan(trace, is_certain=False).run(value)


def _with_print(function: FunctionType, scan: _Scan) -> FunctionType:
    """The function, over a copy of its globals in which `print` is an effect."""
    printing = [
        f
        for f in scan.functions
        if "print" in _names_in(f.__code__).globals and "print" not in f.__globals__
    ]
    if not printing:
        return function
    names = function.__globals__ | {"print": substitutes.find(builtins.print)}

    def over_copy(original: FunctionType) -> FunctionType:
        twin = FunctionType(
            original.__code__, names, None, original.__defaults__, original.__closure__
        )
        twin.__kwdefaults__ = original.__kwdefaults__
        return twin

    for name, value in function.__globals__.items():
        if is_user_function(value) and value in printing:
            names[name] = functools.partial(call_without_source, value)
            printing.remove(value)
    for other in printing:
        if other is not function:
            scan._refuse(other, "print")
    return over_copy(function)


def call_without_source(function: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    trace = current()
    scan = _Scan(trace, is_certain=True)
    scan.run(function, args, kwargs)
    states, change_count = scan.states(), len(trace.writes.changes)
    changed = []
    try:
        result = _with_print(function, scan)(*args, **kwargs)
    except CompileError as error:
        if "not rewritten" in str(error) and type(error.args[0]) is str:
            error.args = (f"{error} ({function.__name__} is not rewritten since {_NO_SOURCE})",)
        raise
    finally:
        # What rewritten code has changed in the meantime is undone with the trace.
        followed = [change.owner.value for change in trace.writes.changes[change_count:]]
        skipped = {id(holder) for owner in followed for holder in (owner, _dict_of(owner))}
        for holder, before in states:
            if id(holder) not in skipped and _identities(before) != _identities(_state(holder)):
                changed.append(holder)
                _put_back(holder, before)
    if changed:
        scan._refuse(function, "a change to a Python object")
    return result


def _dict_of(owner: Any) -> Any:
    return getattr(owner, "__dict__", None)


def _put_back(holder: Any, before: Any) -> None:
    if type(holder) is CellType:
        values.set_cell(holder, before[0])
    else:
        writes.refill(holder, before)
        _C.note_module_change()
