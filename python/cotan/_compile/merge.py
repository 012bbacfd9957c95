"""Merging the values that the two sides of a branch leave in a variable."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from cotan._C import Tensor, ops
from cotan._compile import numbers, values
from cotan._compile.effects import TracedText, TracedWord, is_word, word_position
from cotan._compile.numbers import TracedNumber, kind_of
from cotan._compile.trace import Trace
from cotan._compile.values import ANY, MISSING, TracedOptional, Unusable

Builder = Callable[[Sequence[Tensor]], Any]


class Mismatch(Exception):
    """Two values have no common form."""

    def __init__(self, a: Any, b: Any) -> None:
        super().__init__(describe(a), describe(b))
        self.is_numeric = all(isinstance(v, Tensor) or kind_of(v) for v in (a, b))


class Jumps(frozenset[int]):
    """The ways in which the paths to a point may be leaving it. Merging takes their union."""


def describe(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"a {value.dtype.name} tensor of shape {list(value.shape)}"
    if value is MISSING:
        return "not set"
    if type(value) is Unusable:
        return "of no fixed kind"
    if values.is_plain(value):
        return repr(value)
    count = f" of {len(value)} items" if type(value) in (tuple, list, dict) else ""
    return f"a {value.__class__.__name__}{count}"


def is_absent(value: Any) -> bool:
    return value is None or value is MISSING or type(value) is Unusable


def is_alike(a: Tensor, b: Tensor) -> bool:
    return a.dtype is b.dtype and a.shape == b.shape


def can_hold(tensor: Any, kind: type | None) -> bool:
    """Whether a tensor like this one can stand for a number of this kind."""
    if not isinstance(tensor, Tensor) or tensor.ndim > 0 or kind is None:
        return False
    own = numbers.kind_for(tensor.dtype)
    if own is not bool and tensor.dtype.itemsize < 4:
        return False  # an ordinary number may be out of its range
    return numbers.widest(own, kind) is own


def split_optional(value: Any, problem: str) -> tuple[Any, Any, str | None]:
    """Whether there is a value, that value or ANY, and what is wrong where there is none."""
    if type(value) is TracedOptional:
        return value.flag, value.value, value.problem
    if is_absent(value):
        return False, ANY, None if value is None else problem
    return True, value, None


def taken_apart(trace: Trace, value: Any) -> tuple[values.Outline, list[Any]] | None:
    """As `take_apart`, for an object that a merged one may stand for."""
    if values.is_module(value) or values.is_optimizer(value):
        return None
    apart = values.take_apart(value)
    if apart is not None and id(value) in trace.reads.known:
        trace.reads.use(value)
    return apart


def _fixed(value: Any) -> Builder:
    return lambda merged: value


class Merger:
    """Collects the pairs of tensors to merge, and gives functions that build values from those."""

    def __init__(self, trace: Trace, condition: TracedNumber, since: int) -> None:
        self._trace, self._condition, self._since = trace, condition, since
        self.sides: tuple[list[Tensor | None], list[Tensor | None]] = ([], [])
        self._planned: dict[tuple[int, int], tuple[Builder, Any, Any]] = {}
        self.problem = ""  # what to say if the variable in hand is read where it has no value

    def plan(self, a: Any, b: Any, allows_unset: bool = False) -> Builder:
        if values.is_same(a, b):
            return _fixed(a)
        key = id(a), id(b)
        if key not in self._planned:
            build = self._plan(a, b, allows_unset)
            built: list[Any] = []

            def once(merged: Sequence[Tensor]) -> Any:
                if not built:
                    built.append(build(merged))
                return built[0]

            if is_absent(a) or is_absent(b):
                return once  # its message names one variable
            self._planned[key] = once, a, b
        return self._planned[key][0]

    def plan_one_side(self, value: Any, side: int) -> Builder:
        """A value that is unusable on the other side."""
        flag = self.plan(side == 0, side == 1)
        kept = self.plan(*((value, ANY) if side == 0 else (ANY, value)))
        return self._optional(flag, kept, self.problem)

    def _plan(self, a: Any, b: Any, allows_unset: bool) -> Builder:
        if a is ANY or b is ANY:
            return self._lift(b, 1) if a is ANY else self._lift(a, 0)
        if type(a) is Jumps:
            return _fixed(Jumps(a | b))
        if TracedOptional in (type(a), type(b)) or is_absent(a) or is_absent(b):
            return self._plan_optional(a, b, allows_unset)
        if isinstance(a, Tensor) and isinstance(b, Tensor) and is_alike(a, b):
            return self._ambiguous(self._pair(a, b))
        if kind_of(a) and kind_of(b):
            return self._plan_numbers(a, b)
        if can_hold(a, kind_of(b)) or can_hold(b, kind_of(a)):
            return self._plan_number_and_tensor(a, b)
        if isinstance(a, str) and isinstance(b, str):
            return self._plan_text(a, b)
        return self._plan_parts(a, b)

    def _pair(self, a: Tensor | None, b: Tensor | None) -> Builder:
        position = len(self.sides[0])
        self.sides[0].append(a)
        self.sides[1].append(b)
        return lambda merged: merged[position]

    def _ambiguous(self, build: Builder) -> Builder:
        def noting(merged: Sequence[Tensor]) -> Any:
            value = build(merged)
            self._trace.ambiguous[id(value)] = value
            return value

        return noting

    def _lift(self, value: Any, side: int) -> Builder:
        """Takes a value out of its side. The other side's does not matter."""

        def lift(part: Any) -> Builder:
            return self.plan(*((part, ANY) if side == 0 else (ANY, part)))

        if isinstance(value, Tensor):
            return self._pair(*((value, None) if side == 0 else (None, value)))
        if type(value) is TracedNumber:
            tensor = lift(value.tensor)
            return lambda merged: TracedNumber(tensor(merged))
        if type(value) is TracedWord:
            position = lift(value.position)
            return lambda merged: TracedWord(position(merged))
        if type(value) is TracedOptional:
            return self._optional(lift(value.flag), lift(value.value), value.problem)
        is_new = isinstance(value, tuple) or self._trace.is_born_since(value, self._since)
        apart = taken_apart(self._trace, value) if is_new and not values.is_plain(value) else None
        return _fixed(value) if apart is None else self._nest(apart[0], list(map(lift, apart[1])))

    def _nest(self, outline: values.Outline, parts: list[Builder]) -> Builder:
        return lambda merged: self._trace.note_birth(outline.fill([part(merged) for part in parts]))

    @staticmethod
    def _optional(flag: Builder, value: Builder, problem: str | None) -> Builder:
        def build(merged: Sequence[Tensor]) -> Any:
            inner = value(merged)
            if type(inner) is not TracedOptional:
                return TracedOptional(flag(merged), inner, problem)
            return TracedOptional(flag(merged) & inner.flag, inner.value, problem)

        return build

    def _plan_optional(self, a: Any, b: Any, allows_unset: bool) -> Builder:
        (has_a, value_a, problem_a), (has_b, value_b, problem_b) = (
            split_optional(value, self.problem) for value in (a, b)
        )
        problem = problem_a or problem_b
        is_new_problem = problem and TracedOptional not in (type(a), type(b))
        if (has_a is False and has_b is False) or (is_new_problem and not allows_unset):
            raise Mismatch(a, b)
        return self._optional(self.plan(has_a, has_b), self.plan(value_a, value_b), problem)

    def _plan_numbers(self, a: Any, b: Any) -> Builder:
        if type(a) is type(b) is TracedNumber and kind_of(a) is kind_of(b):
            tensor = self._pair(a.tensor, b.tensor)
            return lambda merged: TracedNumber(tensor(merged))
        first, second = self.plan(a, ANY), self.plan(ANY, b)
        return lambda merged: numbers.select(self._condition, first(merged), second(merged))

    def _plan_number_and_tensor(self, a: Any, b: Any) -> Builder:
        dtype = (a if isinstance(a, Tensor) else b).dtype
        sides = self.plan(a, ANY), self.plan(ANY, b)

        def build(merged: Sequence[Tensor]) -> Tensor:
            built = (side(merged) for side in sides)
            tensors = [v if isinstance(v, Tensor) else numbers.as_tensor(v, dtype) for v in built]
            return ops.where(self._condition.tensor, *tensors)

        return build

    def _plan_text(self, a: Any, b: Any) -> Builder:
        if is_word(a) and is_word(b):
            position = self.plan(word_position(a), word_position(b))
            return lambda merged: TracedWord(position(merged))
        first, second = self.plan(a, ANY), self.plan(ANY, b)
        return lambda merged: TracedText(_pick, self._condition, first(merged), second(merged))

    def _plan_parts(self, a: Any, b: Any) -> Builder:
        first, second = taken_apart(self._trace, a), taken_apart(self._trace, b)
        if first is None or second is None or not first[0].fits(second[0]):
            raise Mismatch(a, b)
        build = self._nest(first[0], list(map(self.plan, first[1], second[1])))
        older = [value for value in (a, b) if not self._trace.is_born_since(value, self._since)]
        if isinstance(a, tuple) or not older:
            return build
        self._trace.ambiguous.update({id(value): value for value in older})
        return self._ambiguous(build)


def _pick(condition: bool, if_true: str, if_false: str) -> str:
    return if_true if condition else if_false
