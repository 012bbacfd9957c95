"""Running the statements of one call of a rewritten function."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import CellType, FunctionType, GeneratorType
from typing import Any

from cotan import _dtypes
from cotan._compile import numbers, operators, origins, regions, targets
from cotan._compile.merge import Jumps
from cotan._compile.numbers import TracedNumber, TracedRange, Truth
from cotan._compile.regions import RUNNING, nothing
from cotan._compile.trace import Variable, current
from cotan._compile.values import ANY, MISSING
from cotan._errors import CompileError

Block = Callable[[], None] | None
Names = tuple[str, ...]

# How a path is leaving the statement that it is in. The last has left a loop by `break`.
_ONWARD, _CONTINUE, _BREAK, _RETURN, _PAST_ELSE = range(5)

_MOST_UNROLLED = 32  # trips of a range that are left when a `break` first depends on a tensor
_MOST_GUARDED_TRIPS = 20_000
_MOST_ENDLESS_TRIPS = 500  # of a `while True` that no tensor has ended so far


class Frame:
    """A call's variables, and how far its paths have jumped.

    `holder` closes over the variables. Those in `always_live` may be read at any time, and the
    `live` of each statement names the others that may be read after it.
    """

    def __init__(self, holder: FunctionType, always_live: Names) -> None:
        self._cells = dict(zip(holder.__code__.co_freevars, holder.__closure__ or ()))
        self._always_live = always_live
        # These three are merged and carried like variables.
        self._jumps, self._jump, self._result = CellType(RUNNING), CellType(_ONWARD), CellType(ANY)
        trace = current()
        for cell in self._cells.values():
            trace.note_birth(cell)

    def target(self) -> targets.Cells:
        return targets.Cells(self._cells)

    def _variables(self, live: Names) -> list[Variable]:
        return [
            Variable("the jumps", self._jumps),
            Variable("the jump", self._jump),
            Variable(regions.RESULT, self._result),
            *(
                Variable(name, cell, name in live or name in self._always_live)
                for name, cell in self._cells.items()
            ),
        ]

    # ---- Jumps ----

    @property
    def _possible(self) -> Jumps:
        return self._jumps.cell_contents  # type: ignore[no-any-return]

    def _narrow(self, possible: frozenset[int] | set[int]) -> None:
        """Says how the paths to here may have jumped."""
        self._jumps.cell_contents = Jumps(possible)
        if len(possible) == 1:
            (self._jump.cell_contents,) = possible
        if _RETURN not in possible:
            self._result.cell_contents = ANY
        elif len(possible) == 1:
            for name, cell in self._cells.items():
                if name not in self._always_live:
                    cell.cell_contents = ANY

    def _is_onward(self) -> Truth:
        if _ONWARD not in self._possible or len(self._possible) == 1:
            return _ONWARD in self._possible
        return operators.truth(self._jump.cell_contents == _ONWARD)

    def _rename(self, old: int, new: int) -> None:
        if old not in self._possible:
            return
        possible, jump = self._possible - {old} | {new}, self._jump.cell_contents
        if len(possible) > 1:
            self._jump.cell_contents = numbers.select(jump == old, new, jump)
        self._narrow(possible)

    def resume(self) -> None:
        self._narrow(RUNNING)

    def break_(self) -> None:
        self._narrow({_BREAK})

    def continue_(self) -> None:
        self._narrow({_CONTINUE})

    def return_(self, value: Any) -> None:
        self._result.cell_contents = value
        self._narrow({_RETURN})

    @contextmanager
    def holding_jump(self) -> Iterator[None]:
        """Surrounds a `finally` block, which runs on every path."""
        cells = self._jumps, self._jump, self._result
        held = [cell.cell_contents for cell in cells]
        self.resume()
        yield
        for cell, value in zip(cells, held):
            cell.cell_contents = value

    def unless_jumped(self, rest: Callable[[], None], live: Names) -> None:
        onward, jumped = self._is_onward(), self._possible - RUNNING
        if onward is True:
            rest()
        elif onward is not False:

            def go_on() -> None:
                self.resume()
                rest()

            regions.branch(onward, go_on, lambda: self._narrow(jumped), self._variables(live))

    def finish(self) -> Any:
        self.unless_jumped(lambda: self.return_(None), ())
        return operators.read(self._result.cell_contents)

    # ---- Statements ----

    def if_(self, test: Any, body: Block, orelse: Block, live: Names) -> None:
        condition = operators.truth(test)
        if type(condition) is TracedNumber:
            regions.branch(condition, body or nothing, orelse or nothing, self._variables(live))
        elif side := body if condition else orelse:
            side()

    def while_(
        self, test: Callable[[], Any], body: Callable[[], None], orelse: Block, live: Names
    ) -> None:
        self._repeat(test, body, lambda: self._variables(live))
        self._end_loop(orelse, live)

    def _repeat(
        self, test: Callable[[], Any], body: Callable[[], None], variables: Callable[[], Any]
    ) -> None:
        can_end = False

        def tested() -> Truth:
            nonlocal can_end
            result = operators.truth(test())
            can_end |= result is not True
            return result

        def goes_on() -> Any:
            return operators.choose(self._is_onward(), tested, lambda: False)

        def trip() -> Any:
            self.resume()
            body()
            self._rename(_CONTINUE, _ONWARD)
            return goes_on()

        condition = goes_on()
        is_endless = not test.__code__.co_names and not test.__code__.co_freevars
        for trips in itertools.count():
            if condition is not True:
                break
            if is_endless and trips == _MOST_ENDLESS_TRIPS:
                # Perhaps only a run can end it, by raising.
                with suppress(CompileError):
                    regions.repeat(
                        TracedNumber(numbers.as_tensor(True, _dtypes.bool)), trip, variables
                    )
                    return
            condition = trip()
        if condition is not False:
            regions.repeat(condition, trip, variables)
            if not can_end and len(self._possible) > 1:
                self._narrow(self._possible - RUNNING)

    def _end_loop(self, orelse: Block, live: Names) -> None:
        if orelse:
            self._rename(_BREAK, _PAST_ELSE)
            self.unless_jumped(orelse, live)
        self._rename(_PAST_ELSE if orelse else _BREAK, _ONWARD)

    def for_(self, items: Any, body: Callable[[Any], None], orelse: Block, live: Names) -> None:
        if type(items) is TracedRange:
            self._count(items.start, items.stop, items.step, lambda at: body(items.item(at)), live)
        else:
            self._unroll(operators.iterate(items), body, live)
        self._end_loop(orelse, live)

    def _count(
        self, start: Any, stop: Any, step: Any, body: Callable[[Any], None], live: Names
    ) -> None:
        counter = CellType(start)

        def test() -> Any:
            at = counter.cell_contents
            if stop is None:
                return True
            if type(step) is TracedNumber:
                return ((step > 0) & (at < stop)) | ((step < 0) & (at > stop))
            return at < stop if step > 0 else at > stop

        def trip() -> None:
            at = counter.cell_contents
            counter.cell_contents = at + step
            body(at)

        self._repeat(test, trip, lambda: [Variable("the count", counter), *self._variables(live)])

    def _unroll(self, items: Any, body: Callable[[Any], None], live: Names) -> None:
        iterator, guarded = iter(items), 0
        for position in itertools.count():
            if _ONWARD not in self._possible:
                return
            if len(self._possible) > 1:
                if guarded == 0 and self._finish_as_region(items, position, body, live):
                    return
                guarded += 1
                _check_can_run_ahead(iterator, guarded)
            if (item := next(iterator, MISSING)) is MISSING:
                return
            self.unless_jumped(lambda: body(item), live)
            self._rename(_CONTINUE, _ONWARD)

    def _finish_as_region(
        self, items: Any, position: int, body: Callable[[Any], None], live: Names
    ) -> bool:
        """Makes a loop of the rest of a long count, now that a tensor may end it."""
        if type(items) is itertools.count:
            start = next(items)
            self._count(start, None, next(items) - start, body, live)
            return True
        if type(items) is not range or not items[position + _MOST_UNROLLED :]:
            return False
        try:
            self._count(items[position], items.stop, items.step, body, live)
        except CompileError:
            # The body may need the number itself, as for a slice.
            if items[position + _MOST_GUARDED_TRIPS :]:
                raise
            return False
        return True


def _check_can_run_ahead(iterator: Any, count: int) -> None:
    """Tracing takes every item of a loop, although a run may leave it sooner."""
    computes = isinstance(iterator, map | filter) or (
        isinstance(iterator, GeneratorType)
        and not origins.is_library_file(iterator.gi_code.co_filename)
    )
    if computes or count > _MOST_GUARDED_TRIPS:
        raise CompileError(
            "a tensor may end this loop early, so it has to go over a range or a list of moderate "
            "length, not over a generator; or write it with `while`"
        )
    current().ambiguous[id(iterator)] = iterator
