"""What the Python side knows while one call is traced."""

from __future__ import annotations

import _thread
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CellType
from typing import Any, Self, TypeVar

from cotan import _C
from cotan._C import Tensor
from cotan._compile.reads import Reads
from cotan._compile.values import cell_value, is_traced_value
from cotan._compile.writes import Writes
from cotan._errors import CompileError

_Value = TypeVar("_Value")


class PathEnds(BaseException):
    """Every path through here raises when the graph runs, so there is nothing more to trace."""


class Variable:
    """A cell that a region may rebind, and what it held before."""

    def __init__(self, name: str, cell: CellType, is_live: bool = True) -> None:
        self.name, self.cell, self.is_live = name, cell, is_live
        self.before = cell_value(cell)


class Region:
    """An open branch or loop. What is born at `since` or later belongs to its open part."""

    def __init__(self, variables: list[Variable]) -> None:
        self.variables = {id(variable.cell): variable for variable in variables}
        self.since = 0


class Trace:
    def __init__(self) -> None:
        self.reads, self.writes = Reads(self), Writes()
        self.regions: list[Region] = []
        self.clock = 0
        # By id, with the object itself to keep that id. Containers count only inside regions.
        self.births: dict[int, tuple[int, Any]] = {}
        self.ambiguous: dict[int, Any] = {}  # objects that are one or another by the path taken
        self.catchers: list[Callable[[BaseException], bool]] = []  # `try` blocks that are open
        self.raised: BaseException | None = None  # by the user's latest `raise`
        self.optimizer_births: dict[int, int] = {}
        self.new_state: list[Callable[[], None]] = []  # each takes some out of an optimizer again
        self.words: list[str] = []  # those that a variable holds by the path taken
        self.scanned: dict[Any, Any] = {}  # code that runs as it is, and has its guards
        # By id: what a traced position gave, which stands for a view, with its source and key.
        self.picked: dict[int, tuple[Tensor, Tensor, Any]] = {}
        self.repeats_changes = False  # whether each run makes the changes in `writes`
        self.has_custom_gradients = False
        self.is_saved = False  # the graph will run without Python
        self._outer: Trace | None = None

    def __enter__(self) -> Self:
        self._outer, _running.trace = _running.trace, self
        return self

    def __exit__(self, *exception: object) -> None:
        _running.trace = self._outer

    def note_birth(self, value: _Value) -> _Value:
        self.births[id(value)] = (self.clock, value)
        return value

    def has_made(self, value: Any) -> bool:
        if isinstance(value, Tensor):
            return _C.is_traced(value)
        return id(value) in self.births or is_traced_value(value)

    def is_born_since(self, value: Any, time: int) -> bool:
        return self.births.get(id(value), (-1, None))[0] >= time

    def check_may_change(self, value: Any) -> None:
        name = type(value).__name__
        if self.regions and not self.is_born_since(value, self.regions[-1].since):
            raise CompileError(
                f"this changes a {name} under a condition on a tensor, but the {name} was made "
                "outside that condition; keep the value in a local variable, or write it into a "
                "tensor that is made beforehand"
            )
        if id(value) in self.ambiguous:
            raise CompileError(
                f"this changes a {name} whose identity depends on a condition on a tensor; change "
                "a copy of it instead"
            )

    def check_identity(self, value: Any) -> None:
        """For code that depends on which object it has, not only on that one's value."""
        if id(value) in self.ambiguous:
            raise CompileError(
                "which object this is depends on a condition on a tensor; keep that condition in a "
                "variable and test it, or do this on each side of the condition"
            )

    def note_rebinding(self, name: str, cell: CellType) -> None:
        """Call it before a variable is set by a closure or inside an expression."""
        for region in self.regions:
            if id(cell) not in region.variables and not self.is_born_since(cell, region.since):
                region.variables[id(cell)] = Variable(name, cell)


class _Running(_thread._local):
    trace: Trace | None = None


_running = _Running()


def active() -> Trace | None:
    return _running.trace


@contextmanager
def suspended() -> Iterator[None]:
    trace, _running.trace = _running.trace, None
    try:
        yield
    finally:
        _running.trace = trace


def current() -> Trace:
    """The running trace. Where a graph is built by hand there is none, and nothing to guard."""
    return _running.trace or Trace()
