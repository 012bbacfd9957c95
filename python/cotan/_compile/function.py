"""Compiled functions: tracing a call, and keeping what was traced."""

from __future__ import annotations

import functools
import warnings
import weakref
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from cotan import _C, _runner
from cotan._C import Tensor
from cotan._compile import calls, origins, recipes
from cotan._compile.origins import Location
from cotan._compile.trace import PathEnds, Trace, active
from cotan._compile.values import is_module, is_plain
from cotan._errors import ArgumentError, CompileError

if TYPE_CHECKING:
    from cotan.serialization._source import File

_MOST_GRAPHS = 64
_TRACES_BEFORE_WARNING = 8
_MODES = (None, "default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")


class Options(NamedTuple):
    decompose: bool
    fuse: bool
    fullgraph: bool = False


class Graph:
    """An optimized graph. `str()` gives its text."""

    __module__ = "cotan"

    def __init__(self, entry: _C.Entry) -> None:
        self._text, self._dot, self._names = map(entry.text, range(3))

    @property
    def ops(self) -> list[str]:
        """The names of its ops, with those inside regions and fused groups."""
        return self._names.splitlines()

    def to_dot(self) -> str:
        """The graph in the language of Graphviz."""
        return self._dot

    def __repr__(self) -> str:
        return self._text


class Call:
    """One call that is traced. The library may ask for several attempts."""

    is_saved = False

    def __init__(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.function = function
        self.given = (*args, *kwargs.values())
        self.keywords = tuple(kwargs)
        self.names = [*_parameter_names(function, len(args)), *kwargs]
        self.trace = Trace()
        self._nests: dict[int, Any] = {}
        self.new_state: list[Callable[[], None]] = []
        self.raised: BaseException | None = None  # by every call like this one
        self.recipe: tuple[int, Any] = (0, 0)

    def attempt(self, *stand_ins: Tensor) -> list[Tensor]:
        self.trace = trace = Trace()
        trace.new_state, trace.repeats_changes = self.new_state, True
        trace.is_saved = self.is_saved
        try:
            with trace:
                remaining = iter(stand_ins)
                seen = [self._enter(position, remaining) for position in range(len(self.given))]
                outputs = self.finish(trace, self._result(seen))
        finally:
            trace.writes.undo()
        return outputs

    def finish(self, trace: Trace, result: Any) -> list[Tensor]:
        """The outputs of the graph."""
        outputs, self.recipe = recipes.finish(trace, result)
        return outputs

    def _enter(self, position: int, stand_ins: Iterator[Tensor]) -> Any:
        """An argument as the function is to see it."""
        seen = given = self.given[position]
        if isinstance(given, Tensor):
            seen = next(stand_ins)
            slot = self.trace.reads.add_stand_in(None, _C.LOAD_ARGUMENT, position, given, seen)
        else:
            slot = self.trace.reads.add_argument(position, given)
        slot.name = self.names[position]
        if position in self._nests:
            seen = self._nests[position].enter(self.trace, slot, stand_ins)
        return seen

    def tensors(self) -> Iterator[Tensor]:
        met: set[int] = set()
        for position, given in enumerate(self.given):
            if isinstance(given, Tensor):
                yield given
            elif not is_plain(given):
                from cotan._compile.arguments import Nest

                self._nests[position] = Nest(given, met)
                yield from self._nests[position].tensors()

    def _result(self, seen: list[Any]) -> Any:
        count = len(seen) - len(self.keywords)
        if not isinstance(self.function, type):
            self.trace.reads.constant(self.function)
        try:
            function = calls.callee(self.function)
            return function(*seen[:count], **dict(zip(self.keywords, seen[count:])))
        except PathEnds:
            return None
        except BaseException as error:
            from cotan._compile import effects

            # What comes before the user's own `raise` has to happen.
            if error is not self.trace.raised:
                raise
            if effects.holds_traced((error.args, vars(error))):
                effects.raise_when_run(error)
            else:
                self.raised = error
            return None

    def compile(self, decompose: bool, fuse: bool) -> _C.Entry:
        try:
            entry = _C.trace(self.attempt, tuple(self.tensors()), decompose, fuse)
        except BaseException as error:
            self.remove_new_state()
            failure = origins.for_user(error, definition(self.function))
        else:
            reads = self.trace.reads
            sources = [slot.index for slot, _ in reads.stand_ins]
            entry.complete(reads.guards(), len(self.given), self.keywords, sources, self.recipe)
            return entry
        try:
            raise failure
        finally:
            del failure

    def check_backward_pass(self) -> None:
        """Refuses now what a backward pass from outside would, when it is too late to give up."""
        from cotan._compile import watch

        def rehearse(*stand_ins: Tensor) -> list[Tensor]:
            outputs = self.attempt(*stand_ins)
            raise watch.refusal_of_backward(self.trace, outputs) or PathEnds

        finished = self.trace
        try:
            _C.trace(rehearse, tuple(self.tensors()), False, False)
        except PathEnds:
            pass
        except BaseException:
            self.remove_new_state()
            raise
        finally:
            self.trace = finished

    def remove_new_state(self) -> None:
        while self.new_state:
            self.new_state.pop()()


class _Precedent:
    """What is kept of one trace, to say why the next call needs another."""

    def __init__(self, call: Call, entry: _C.Entry) -> None:
        self._entry = entry
        self._guards = [
            (slot.describe(), repr(slot.value)[:40] if slot.check == _C.CHECK_EQUAL else "")
            for slot in call.trace.reads.slots
        ]
        self._names = [slot.describe() for slot, _ in call.trace.reads.stand_ins]

    def change_in(self, call: Call) -> str:
        change, position = self._entry.mismatch(call.given, call.keywords) or ("a tensor", -1)
        if change is not None:
            return change + (f" of {self._names[position]}" if position >= 0 else "")
        name, value = self._guards[position]
        return f"the value of {name}" + (f", which was {value}," if value else "")


def _python_function(function: Any) -> tuple[FunctionType | None, int]:
    """The function that a call enters, and how many of its arguments are bound already."""
    if is_module(function):
        function = function.forward
    if isinstance(function, MethodType):
        return _python_function(function.__func__)[0], 1
    return (function if isinstance(function, FunctionType) else None), 0


def _parameter_names(function: Any, count: int) -> list[str]:
    entered, bound = _python_function(function)
    code = entered and entered.__code__
    names = code.co_varnames[bound : code.co_argcount] if code else ()
    return [names[place] if place < len(names) else f"args[{place}]" for place in range(count)]


def bound_arguments(function: Any) -> list[tuple[str, Any]]:
    """What a method, a partial or a callable object passes by itself, by name."""
    if isinstance(function, functools.partial):
        names = _parameter_names(function.func, len(function.args))
        given = [*zip(names, function.args), *function.keywords.items()]
        return bound_arguments(function.func) + given
    owner = function.__self__ if isinstance(function, MethodType) else function
    return [] if isinstance(owner, FunctionType) else [("self", owner)]


def definition(function: Any) -> Location | None:
    entered = _python_function(function)[0]
    if not origins.is_user_function(entered) or origins.is_cotan_function(entered):
        return origins.running_location()
    code = entered.__code__
    return Location(code.co_filename, code.co_firstlineno, code.co_name)


class CompiledFunction(_C.CompiledBase):
    """What `compile` makes of a function. Call it as you would that function."""

    __module__ = "cotan"

    __wrapped__: Callable[..., Any]
    trace_count: int

    def __init__(self, function: Callable[..., Any], *options: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        self.trace_count = 0
        self._options = Options(*options)
        self._latest: _Precedent | None = None
        self._runs_eagerly = hasattr(function, "_is_never_compiled")
        _functions.add(self)

    def _call_in_place(self, /, *args: Any, **kwargs: Any) -> Any:
        if _C.is_tracing() and not active():  # a graph is being built by hand
            with Trace():
                return self._call_in_place(*args, **kwargs)
        function = calls.callee(self.__wrapped__) if active() else self.__wrapped__
        return function(*args, **kwargs)

    def _trace(self, call: Call) -> _C.Entry:
        if self._latest is not None:
            latest, self._latest = self._latest, None
            warnings.warn(
                f"{self!r} has been traced {self.trace_count} times, and now again because "
                f"{latest.change_in(call)} has changed. Pass numbers that change as tensors, and "
                "keep to a few shapes.",
                stacklevel=3,
            )
        entry = call.compile(self._options.decompose, self._options.fuse)
        self.trace_count += 1
        if self.trace_count % _MOST_GRAPHS == _TRACES_BEFORE_WARNING:
            self._latest = _Precedent(call, entry)
        return entry

    def _keep(self, entry: _C.Entry) -> None:
        self._entries.insert(0, entry)
        del self._entries[_MOST_GRAPHS:]

    def _give_up(self, reason: object) -> None:
        """Calls that no graph so far fits run as Python from now on."""
        self._runs_eagerly = True
        warnings.warn(f"{self!r} runs eagerly: {reason}", stacklevel=3)

    def _trace_and_run(self, /, *args: Any, **kwargs: Any) -> Any:
        # PyTorch programs expect to carry on.
        may_give_up = _runner.is_active and not self._options.fullgraph
        if may_give_up and not self._runs_eagerly and len(self._entries) == _MOST_GRAPHS:
            self._give_up(f"its {_MOST_GRAPHS} graphs do not fit this call")
        if self._runs_eagerly:
            return self.__wrapped__(*args, **kwargs)
        call, refusal = Call(self.__wrapped__, args, kwargs), None
        try:
            entry = self._trace(call)
            if may_give_up and call.trace.has_custom_gradients:
                call.check_backward_pass()
        except Exception as error:
            if not may_give_up or isinstance(error, MemoryError):
                raise
            refusal = str(error)
        if refusal is not None:
            # Tracing has left nothing changed. A mistake of the program's own is raised again here.
            result = self.__wrapped__(*args, **kwargs)
            self._give_up(refusal)
            return result
        if call.raised is None:
            self._keep(entry)
        result = entry.run([slot.given for slot in call.trace.reads.slots])
        if call.raised is not None:
            raise origins.for_user(call.raised, None)
        return result

    def graph(self, /, *args: Any, **kwargs: Any) -> Graph:
        """The optimized graph for these arguments. Nothing runs, and nothing changes."""
        if _C.is_tracing():
            raise CompileError("graph() cannot be called from a function that is being traced")
        call = Call(self.__wrapped__, args, kwargs)
        for entry in list(self._entries):
            if entry.mismatch(call.given, call.keywords) is None:
                return Graph(entry)
        entry = self._trace(call)
        if not (call.new_state or call.raised):
            self._keep(entry)
        call.remove_new_state()
        if call.raised is not None:
            raise origins.for_user(call.raised, None)
        return Graph(entry)

    def save(self, f: File, /, *args: Any, **kwargs: Any) -> None:
        """Writes a program for arguments like these, with all the state that the function reaches.

        Nothing runs, and nothing changes. `load_program` and the C library read the file.
        """
        from cotan._program import saving

        saving.save(self.__wrapped__, self._options.decompose, f, args, kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None or not isinstance(self.__wrapped__, FunctionType):
            return self
        return _BoundFunction(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        # A decorated function goes by its name, which now stands for this object.
        name = getattr(self.__wrapped__, "__qualname__", "")
        first, *rest = name.split(".")
        named = getattr(self.__wrapped__, "__globals__", {}).get(first)
        if functools.reduce(lambda owner, part: getattr(owner, part, None), rest, named) is self:
            return name
        return functools.partial(compile, **self._options._asdict()), (self.__wrapped__,)

    def __repr__(self) -> str:
        name = getattr(self.__wrapped__, "__qualname__", type(self.__wrapped__).__name__)
        return f"<compiled {name}>"


_functions: weakref.WeakSet[CompiledFunction] = weakref.WeakSet()


def forget_graphs() -> None:
    for function in list(_functions):
        function._entries.clear()
        function._latest = None


class _BoundFunction(functools.partial[Any]):
    """A compiled method of one object. The objects of a class share its traces' count."""

    func: Any

    @property
    def trace_count(self) -> int:
        count: int = self.func.trace_count
        return count

    def graph(self, /, *args: Any, **kwargs: Any) -> Graph:
        graph: Graph = self.func.graph(*self.args, *args, **kwargs)
        return graph

    def save(self, f: File, /, *args: Any, **kwargs: Any) -> None:
        self.func.save(f, *self.args, *args, **kwargs)


def compile(
    f: Callable[..., Any] | None = None,
    *,
    decompose: bool = False,
    fuse: bool = True,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: str = "inductor",
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    disable: bool = False,
    model: Callable[..., Any] | None = None,
) -> Any:
    """Makes a function, a method or a module run as one graph. It also works as a decorator.

    A call gives what the plain call gives: outputs, gradients, writes and prints, up to rounding.
    Otherwise it raises `CompileError`. Python's control flow may depend on tensors, and a whole
    training step compiles. The function is traced again when a shape or a Python value that it read
    has changed. Other Python work, in which no tensor takes part, happens only then.

    The result has `graph(*args)`, `save(path, *args)` and `trace_count`. That of a module is still
    a module.

    Args:
        f: what to compile.
        decompose: lower every composite op to primitives.
        fuse: join elementwise ops and reductions into one pass over memory.
        fullgraph: raise `CompileError` under `python -m cotan` too, which otherwise warns once
            and runs the function eagerly.
        dynamic, backend, mode, options: PyTorch's hints about speed, which change nothing.
        disable: return `f` as it is.
        model: PyTorch's name for `f`.
    """
    if f is not None and model is not None:
        raise TypeError("compile() got both 'f' and 'model'")
    f = model if f is None else f
    if mode not in _MODES:
        raise ArgumentError(f"compile: the mode must be one of {_MODES}, not {mode!r}")
    if not isinstance(backend, str):
        raise NotImplementedError("compile: backend= must be a name; Cotan runs its own graphs")
    if f is None:
        return functools.partial(
            compile, decompose=decompose, fuse=fuse, fullgraph=fullgraph, disable=disable
        )
    if not callable(f):
        raise TypeError(f"compile: expected a function or a module, not {type(f).__name__}")
    if disable:
        return f
    if not is_module(f):
        return CompiledFunction(f, decompose, fuse, fullgraph)
    from cotan._compile.module import compiled_module

    return compiled_module(f, decompose, fuse, fullgraph)


def set_mode(mode: Literal["graph", "eager"]) -> None:
    """With "eager", compiled functions run op by op, for debugging. The default is "graph"."""
    if mode not in ("graph", "eager"):
        raise ArgumentError(f"set_mode: the mode must be 'graph' or 'eager', not {mode!r}")
    _C.set_runs_eagerly(mode == "eager")
