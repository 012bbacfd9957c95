"""Tracing Python code as a branch or a loop of the graph.

The library follows what the code does to tensors. This follows what it does to variables.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from cotan import _C, _dtypes
from cotan._C import Tensor
from cotan._compile import carry, effects, numbers, origins, values
from cotan._compile.merge import Builder, Jumps, Merger, Mismatch, is_absent
from cotan._compile.numbers import TracedNumber, Truth
from cotan._compile.trace import PathEnds, Region, Trace, Variable, current
from cotan._compile.values import ANY, Unusable, cell_value, set_cell
from cotan._errors import CompileError

RESULT = "the returned value"  # the name of a variable that must always merge
RUNNING = Jumps({0})

_MOST_PASSES = 64
_ENDED = object()  # what a side gives if a run that takes it raises


@contextmanager
def _opened(trace: Trace, variables: Sequence[Variable]) -> Iterator[Region]:
    """Afterwards, the variables are as they were before."""
    region = Region(list(variables))
    trace.regions.append(region)
    try:
        yield region
    finally:
        trace.regions.pop()
        _restore(region)


def _restore(region: Region) -> None:
    for variable in region.variables.values():
        set_cell(variable.cell, variable.before)


def _begin_part(trace: Trace, region: Region) -> None:
    _restore(region)
    trace.clock += 1
    region.since = trace.clock


def _check_uncaught(trace: Trace, error: BaseException) -> None:
    if any(catches(error) for catches in trace.catchers):
        raise CompileError(
            origins.located(
                f"whether this raises {type(error).__name__} depends on a tensor, but a run of a "
                "graph cannot go on in an `except` or `finally` block; use `if` and `else` instead",
                origins.raising_location(error) or origins.running_location(),
            )
        )


def _run(trace: Trace, body: Callable[[], Any]) -> Any:
    """Traces one part of a region. The user's `raise` becomes part of the graph."""
    try:
        return body()
    except PathEnds:
        return _ENDED
    except CompileError:
        raise
    except BaseException as error:
        if error is trace.raised:
            _check_uncaught(trace, error)
            effects.raise_when_run(error)
            return _ENDED
        if isinstance(error, RecursionError):
            message = "recursion cannot end on a condition on a tensor ({}); write it as a loop"
        elif isinstance(error, Exception) and not isinstance(error, MemoryError):
            message = (
                "both sides of a condition on a tensor are traced, and this one fails with {}; "
                "make it valid for any values, or decide by a plain Python value"
            )
        else:
            raise
        raise origins.refusal_for(error, message) from error


def _place() -> str:
    where = origins.running_location()
    return f"at line {where.line}" if where else "here"


def _subject(name: str) -> str:
    return f"`{name}`" if name.isidentifier() else name


# ---- Branches ----


def branch(
    condition: TracedNumber,
    if_true: Callable[[], Any],
    if_false: Callable[[], Any],
    variables: Sequence[Variable] = (),
    preferred: int | None = None,
) -> Any:
    """Traces both sides, merges the variables, and gives the merged result, which may be Unusable.

    A variable that does not merge is kept as it is on the `preferred` side, if there is one.
    """
    trace, states = current(), []
    results: list[Any] = []
    since = trace.clock + 1
    with _opened(trace, variables) as region, closing(_C.Branch(condition.tensor)) as traced:
        for body in if_true, if_false:
            if results:
                traced.otherwise()
            _begin_part(trace, region)
            results.append(_run(trace, body))
            states.append({key: cell_value(v.cell) for key, v in region.variables.items()})
        ended = [result is _ENDED for result in results]

        def sides(key: int, before: Any) -> list[Any]:
            return [ANY if e else state.get(key, before) for e, state in zip(ended, states)]

        pairs = [(v, *sides(key, v.before)) for key, v in region.variables.items()]
        for _, a, b in pairs:
            if preferred is None and type(a) is type(b) is Jumps and not a == b == RUNNING:
                preferred = 0 if 0 in a else 1
        merger = Merger(trace, condition, since)
        builders = [_plan(merger, variable, a, b, preferred) for variable, a, b in pairs]
        given = [ANY if result is _ENDED else result for result in results]
        build_result = _plan_live(merger, "the value", given[0], given[1], None)
        merged = traced.end(*merger.sides)
    if all(ended):
        raise PathEnds
    for (variable, _, _), build in zip(pairs, builders):
        set_cell(variable.cell, build(merged))
    return build_result(merged)


def _plan(merger: Merger, variable: Variable, a: Any, b: Any, preferred: int | None) -> Builder:
    kept = [value for value in (a, b) if value is not ANY]
    if kept and all(value is variable.before for value in kept):
        return lambda merged: variable.before
    if not variable.is_live:
        return lambda merged: _dropped(variable)
    return _plan_live(merger, variable.name, a, b, None if variable.name == RESULT else preferred)


def _dropped(variable: Variable) -> Unusable:
    return Unusable(
        f"`{variable.name}` is set under a condition on a tensor, and read in a way that the "
        "compiler did not foresee; pass it on explicitly"
    )


def _plan_live(merger: Merger, name: str, a: Any, b: Any, preferred: int | None) -> Builder:
    merger.problem = (
        f"{_subject(name)} has no value that can be used on the path that was taken; give it one "
        "of the same kind on every path"
    )
    try:
        return merger.plan(a, b, allows_unset=preferred is not None)
    except Mismatch as mismatch:
        if preferred is not None and not is_absent((a, b)[preferred]):
            return merger.plan_one_side((a, b)[preferred], preferred)
        earlier = next((value for value in (a, b) if type(value) is Unusable), None)
        first, second = mismatch.args
        unusable = earlier or Unusable(
            f"{_subject(name)} is {first} on one side of the condition on a tensor {_place()}, and "
            f"{'another' if first == second else second} on the other; give it tensors of one "
            "shape and dtype on both sides, or use it inside each"
        )
        return lambda merged: unusable


def nothing() -> None:
    return None


def require(flag: Truth, problem: str) -> None:
    """Has a run raise CompileError unless the flag is true."""
    where = origins.running_location()
    error = CompileError(origins.located(problem, where))
    if type(flag) is TracedNumber:
        branch(flag, nothing, lambda: effects.raise_when_run(error, where))
    elif not flag:
        raise error


def check_unhandled(*errors: Exception) -> None:
    """Refuses a `try` whose handlers wait for what only a run could raise here."""
    trace = current()
    # What takes any exception is a `finally`, or a last resort.
    if not any(catches(BaseException()) for catches in trace.catchers):
        for error in errors:
            _check_uncaught(trace, error)


def check_with_python(fails: TracedNumber, function: Callable[..., Any], args: Any) -> None:
    """Has a run call `function` where `fails` is true, so that it raises as Python would."""
    check_unhandled(ZeroDivisionError(), ValueError(), OverflowError())
    call_where(fails, function, args)


def call_where(condition: TracedNumber, function: Callable[..., Any], args: Any) -> None:
    where = origins.running_location()

    def call(*args: Any) -> None:
        try:
            function(*args)
        except CompileError as error:
            raise CompileError(origins.located(str(error), where)) from None

    branch(condition, lambda: effects.call_when_run("check", call, *args), nothing)


# ---- Loops ----


class _FirstTripDiffers(Exception):
    """A variable changes its shape or dtype, which it may do only in the first trip."""


def repeat(
    condition: TracedNumber,
    trip: Callable[[], Truth],
    variables: Callable[[], Sequence[Variable]],
) -> None:
    """Traces a loop whose first trip runs if `condition` holds. A trip gives the next condition."""
    try:
        _Loop(trip, variables(), after_first_trip=False).trace(condition)
        return
    except _FirstTripDiffers:
        pass

    def with_first_trip() -> None:
        goes_on = trip()
        if goes_on is not False:
            following = TracedNumber(numbers.as_tensor(goes_on, _dtypes.bool))
            _Loop(trip, variables(), after_first_trip=True).trace(following)

    branch(condition, with_first_trip, nothing, variables(), preferred=0)


class _Loop:
    def __init__(
        self, trip: Callable[[], Truth], variables: Sequence[Variable], after_first_trip: bool
    ) -> None:
        self._trace = current()
        self._trip, self._variables, self._after_first_trip = trip, variables, after_first_trip
        self._forms: dict[int, carry.Form] = {}  # of the variables that trips rebind
        self._dropped: set[int] = set()

    def trace(self, condition: TracedNumber) -> None:
        with _opened(self._trace, self._variables) as region:
            for _ in range(_MOST_PASSES):
                if (results := self._try_forms(region, condition)) is not None:
                    break
            else:
                raise CompileError("the variables of this loop never settle on fixed kinds")
        self._bind(region, results)
        for key in self._dropped:
            set_cell(region.variables[key].cell, _dropped(region.variables[key]))

    def _bind(self, region: Region, tensors: Sequence[Tensor]) -> None:
        remaining = iter(tensors)
        for key, form in self._forms.items():
            set_cell(region.variables[key].cell, form.build(remaining))

    def _flatten(self, state: dict[int, Any]) -> list[Tensor | None]:
        return [tensor for key, form in self._forms.items() for tensor in form.tensors(state[key])]

    def _try_forms(self, region: Region, condition: TracedNumber) -> Sequence[Tensor] | None:
        """The carried tensors after the loop, or None if the forms had to widen."""
        initial = self._flatten({key: v.before for key, v in region.variables.items()})
        likes = [like for form in self._forms.values() for like in form.likes()]
        with closing(_C.Repeat(condition.tensor)) as traced:
            while True:
                _begin_part(self._trace, region)
                carried = traced.begin_pass(initial, likes)
                self._bind(region, carried)
                goes_on = _run(self._trace, self._trip)
                state = {
                    key: ANY if goes_on is _ENDED else cell_value(variable.cell)
                    for key, variable in region.variables.items()
                }
                if self._widen(region, state):
                    return None
                following = [o if t is None else t for t, o in zip(self._flatten(state), carried)]
                again = numbers.as_tensor(goes_on is not _ENDED and goes_on, _dtypes.bool)
                if (results := traced.end_pass(again, following)) is not None:
                    return results

    def _widen(self, region: Region, state: dict[int, Any]) -> bool:
        has_widened = False
        for key, variable in region.variables.items():
            value = state[key]
            if key not in self._forms and (value is ANY or values.is_same(value, variable.before)):
                continue
            if not variable.is_live:
                self._dropped.add(key)
                continue
            form = self._forms.get(key) or carry.Fixed(variable.before)
            widened = self._widened(form, variable, value)
            if widened is not form:
                self._forms[key], has_widened = widened, True
        return has_widened

    def _widened(self, form: carry.Form, variable: Variable, value: Any) -> carry.Form:
        subject = _subject(variable.name)
        try:
            return form.widened(
                value,
                f"{subject} is set in the loop {_place()}, but was not on this run; give it a "
                "value of the same kind before the loop",
            )
        except Mismatch as mismatch:
            if mismatch.is_numeric and not self._after_first_trip:
                raise _FirstTripDiffers from None
            first, second = mismatch.args
            return carry.Lost(
                f"{subject} is {first} before a trip of the loop {_place()}, and "
                f"{'another' if first == second else second} after it; a loop on a tensor "
                "condition carries only numbers and tensors of a fixed shape and dtype, so write "
                "into a tensor that is made beforehand"
            )
