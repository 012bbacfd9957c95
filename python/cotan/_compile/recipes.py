"""Rebuilding a traced function's Python values from the tensors that a run delivers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import FunctionType, GeneratorType, MethodType
from typing import Any

from cotan import _C
from cotan._C import Tensor
from cotan._compile import values
from cotan._compile.trace import Trace
from cotan._compile.values import MISSING, is_plain, is_traced_value
from cotan._errors import CompileError

# The kinds of recipe that the binding follows by itself.
_OUTPUT, _NUMBER, _CONSTANT, _TUPLE, _CALL = range(5)


class Run:
    def __init__(self, tensors: Sequence[Tensor], guarded: Sequence[Any] = ()) -> None:
        self.tensors = tensors
        self.guarded = guarded  # the value of each slot
        self.built: dict[int, Any] = {}  # so that an object that is reached twice is made once


Recipe = Callable[[Run], Any]


def _constant(value: Any) -> Recipe:
    return lambda run: value


class Recipes:
    """Writes recipes, and lists in `tensors` what they need."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.tensors: list[Tensor] = []
        self.traced_count = 0  # of the leaves that were met, repeats included
        self._positions: dict[int, int] = {}
        self._open: set[int] = set()
        self._met: list[Any] = []  # keeps their ids

    def position(self, tensor: Tensor) -> int:
        self.traced_count += 1
        if id(tensor) not in self._positions:
            self._positions[id(tensor)] = len(self.tensors)
            self.tensors.append(tensor)
        return self._positions[id(tensor)]

    def write(self, value: Any) -> Recipe:
        if is_plain(value) or value is MISSING:
            return _constant(value)
        if isinstance(value, Tensor):
            return self._tensor(value)
        if is_traced_value(value):
            self.traced_count += 1
            rebuild, leaves = value.rebuilder(), [self.write(leaf) for leaf in value.leaves()]
            return lambda run: rebuild(*[leaf(run) for leaf in leaves])
        return self._object(value)

    def _tensor(self, tensor: Tensor) -> Recipe:
        if type(tensor) is not Tensor and _C.is_traced(tensor) and not self._is_known(tensor):
            raise CompileError(
                f"a {type(tensor).__name__} that is made in a compiled function cannot outlive the "
                "call; make it beforehand"
            )
        position = self.position(tensor)
        return lambda run: run.tensors[position]

    def _is_known(self, value: Any) -> bool:
        return id(value) in self.trace.reads.known

    def _object(self, value: Any) -> Recipe:
        if (slot := self.trace.reads.slot_of(value)) is not None:
            index = slot.index
            return lambda run: run.guarded[index]
        return self._copy(value)

    def _copy(self, value: Any) -> Recipe:
        key = id(value)
        if key in self._open:
            raise CompileError(
                f"a {type(value).__name__} that contains itself cannot leave a compiled function"
            )
        self._met.append(value)
        self._open.add(key)
        apart = values.take_apart(value)
        make = self._opaque(value) if apart is None else self._nest(*apart)
        self._open.remove(key)

        def once(run: Run) -> Any:
            if key not in run.built:
                run.built[key] = make(run)
            return run.built[key]

        return once

    def _nest(self, outline: values.Outline, parts: list[Any]) -> Recipe:
        recipes = [self.write(part) for part in parts]
        self._refuse_hidden("dict's key", outline.keys)
        return lambda run: outline.fill([recipe(run) for recipe in recipes])

    def _opaque(self, value: Any) -> Recipe:
        self._refuse_hidden(type(value).__name__, _hidden_in(value))
        if isinstance(value, set | bytearray) or values.is_array(value):
            kept = value.copy()
            return lambda run: kept.copy()
        return _constant(value)

    def _refuse_hidden(self, holder: str, hidden: Sequence[Any]) -> None:
        before = self.traced_count
        for part in hidden:
            if id(part) not in self._open and not (
                isinstance(part, Tensor) and not _C.is_traced(part)
            ):
                self.write(part)
        if self.traced_count > before:
            raise CompileError(
                f"a {holder} that holds a tensor cannot leave a compiled function; return the "
                "tensors in a tuple, a list, a dict or a plain object"
            )

    def for_binding(self, value: Any) -> tuple[int, Any] | None:
        """A recipe that runs without Python, if the value is simple enough."""
        if type(value) is Tensor:
            return _OUTPUT, self.position(value)
        if is_plain(value):
            return _CONSTANT, value
        if is_traced_value(value) and hasattr(type(value), "tensor"):
            return _NUMBER, self.position(value.tensor)
        if type(value) is not tuple or self._is_known(value):
            return None
        parts = tuple(map(self.for_binding, value))
        return None if None in parts else (_TUPLE, parts)


def _hidden_in(value: Any) -> list[Any]:
    """What an object holds that a recipe cannot put back."""
    if isinstance(value, FunctionType):
        return [*map(values.cell_value, value.__closure__ or ()), *(value.__defaults__ or ())]
    if isinstance(value, MethodType):
        return [value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, set | frozenset):
        return list(value)
    if isinstance(value, GeneratorType) or hasattr(type(value), "__next__"):
        raise CompileError("an iterator cannot leave a compiled function; return a list instead")
    if isinstance(value, type) or not hasattr(value, "__dict__"):
        return []
    return list(vars(value).values())


class _Finish:
    """Makes a call's changes to Python objects, and builds its result."""

    def __init__(self, recipes: Recipes, result: Any) -> None:
        self._result = recipes.write(result)
        self._first: list[tuple[int, Callable[..., Any], list[Recipe]]] | None = []
        changes, before = recipes.trace.writes.changes, recipes.traced_count
        for change in changes:
            args = [recipes.write(arg) for arg in change.args]
            self._first.append((change.owner.index, change.function, args))
        # A count may belong to a sum of losses, so if a tensor takes part in one change, all stay.
        keeps_all = recipes.traced_count > before
        self._always = [s for s, c in zip(self._first, changes) if keeps_all or c.is_observed()]

    def __call__(self, tensors: Sequence[Tensor], guarded: Sequence[Any]) -> Any:
        run = Run(tensors, guarded)
        steps, self._first = self._first or self._always, None
        for owner, function, args in steps:
            function(guarded[owner], *[recipe(run) for recipe in args])
        return self._result(run)


def finish(trace: Trace, result: Any) -> tuple[list[Tensor], tuple[int, Any]]:
    """The outputs of the graph, and the recipe that ends each call."""
    recipes = Recipes(trace)
    simple = None if trace.writes.changes else recipes.for_binding(result)
    recipe = simple or (_CALL, _Finish(recipes, result))
    for slot in dict.fromkeys(change.owner for change in trace.writes.changes):
        trace.reads.keep_apart(slot)
    return recipes.tensors, recipe
