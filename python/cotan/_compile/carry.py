"""The forms in which a loop carries its variables from trip to trip.

A variable starts as `Fixed`, and its form widens until it fits what each pass leaves in it.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from cotan import _dtypes
from cotan._C import Tensor
from cotan._compile import merge, numbers, values
from cotan._compile.effects import TracedWord, is_word, word_position
from cotan._compile.merge import Jumps, Mismatch
from cotan._compile.numbers import TracedNumber, kind_of
from cotan._compile.trace import current
from cotan._compile.values import ANY, TracedOptional, Unusable


class Form:
    def widened(self, value: Any, problem: str) -> Form:
        """This form if the value fits it, and else one for both. It may raise Mismatch."""
        return self if value is ANY else self._widened(value, problem)

    def _widened(self, value: Any, problem: str) -> Form:
        return self

    def likes(self) -> list[Tensor]:
        """A tensor with the shape and dtype of each that is carried."""
        return []

    def tensors(self, value: Any) -> list[Tensor | None]:
        """Those of a value that fits, with None where it has ANY."""
        return [None] * len(self.likes()) if value is ANY else self._tensors(value)

    def _tensors(self, value: Any) -> list[Tensor | None]:
        return []

    def build(self, tensors: Iterator[Tensor]) -> Any:
        raise NotImplementedError


class Fixed(Form):
    def __init__(self, value: Any) -> None:
        self.value = value

    def _widened(self, value: Any, problem: str) -> Form:
        old = self.value
        if type(old) is Jumps:
            return self if value <= old else Fixed(Jumps(old | value))
        if values.is_same(old, value):
            return self
        if old is ANY:
            return _form_of(value)
        if any(type(v) is TracedOptional or merge.is_absent(v) for v in (old, value)):
            if merge.is_absent(old) and merge.is_absent(value):
                raise Mismatch(old, value)
            _, inner, old_problem = merge.split_optional(old, problem)
            return _Optional(Fixed(inner), old_problem).widened(value, problem)
        if isinstance(old, Tensor) or kind_of(old) or is_word(old):
            return _carried(old).widened(value, problem)
        apart = merge.taken_apart(current(), old)
        if apart is None:
            raise Mismatch(old, value)
        if not isinstance(old, tuple):
            current().ambiguous[id(old)] = old
        return _Nest(old, apart[0], [Fixed(part) for part in apart[1]]).widened(value, problem)

    def build(self, tensors: Iterator[Tensor]) -> Any:
        return self.value


class Lost(Form):
    """For a variable that no form fits."""

    def __init__(self, problem: str) -> None:
        self._value = Unusable(problem)

    def build(self, tensors: Iterator[Tensor]) -> Any:
        return self._value


class _Array(Form):
    def __init__(self, like: Tensor) -> None:
        self._like = like

    def _widened(self, value: Any, problem: str) -> Form:
        if isinstance(value, Tensor) and merge.is_alike(value, self._like):
            return self
        if merge.can_hold(self._like, kind_of(value)):
            return self
        return _or_optional(self, self._like, value, problem)

    def likes(self) -> list[Tensor]:
        return [self._like]

    def _tensors(self, value: Any) -> list[Tensor | None]:
        if isinstance(value, Tensor):
            return [value]
        return [numbers.as_tensor(value, self._like.dtype).clone()]  # the body may write to it

    def build(self, tensors: Iterator[Tensor]) -> Any:
        tensor = next(tensors)
        current().ambiguous[id(tensor)] = tensor
        return tensor


class _Number(Form):
    def __init__(self, kind: type) -> None:
        self._kind = kind

    def _widened(self, value: Any, problem: str) -> Form:
        if kind := kind_of(value):
            widest = numbers.widest(self._kind, kind)
            return self if widest is self._kind else _Number(widest)
        if merge.can_hold(value, self._kind):
            return _Array(value)
        return _or_optional(self, self._kind(), value, problem)

    def likes(self) -> list[Tensor]:
        return [numbers.as_tensor(0, numbers.DTYPES[self._kind])]

    def _tensors(self, value: Any) -> list[Tensor | None]:
        return [numbers.as_tensor(value, numbers.DTYPES[self._kind])]

    def build(self, tensors: Iterator[Tensor]) -> Any:
        return TracedNumber(next(tensors))


class _Word(_Number):
    def _widened(self, value: Any, problem: str) -> Form:
        return self if is_word(value) else _or_optional(self, "", value, problem)

    def _tensors(self, value: Any) -> list[Tensor | None]:
        return super()._tensors(word_position(value))

    def build(self, tensors: Iterator[Tensor]) -> Any:
        return TracedWord(super().build(tensors))


class _Nest(Form):
    def __init__(self, sample: Any, outline: values.Outline, parts: list[Form]) -> None:
        self._sample, self._outline, self._parts = sample, outline, parts

    def _widened(self, value: Any, problem: str) -> Form:
        apart = merge.taken_apart(current(), value)
        if apart is None or not apart[0].fits(self._outline):
            return _or_optional(self, self._sample, value, problem)
        parts = [form.widened(part, problem) for form, part in zip(self._parts, apart[1])]
        return self if parts == self._parts else _Nest(self._sample, self._outline, parts)

    def likes(self) -> list[Tensor]:
        return [like for form in self._parts for like in form.likes()]

    def _tensors(self, value: Any) -> list[Tensor | None]:
        apart = values.take_apart(value)
        assert apart is not None
        return [t for form, part in zip(self._parts, apart[1]) for t in form.tensors(part)]

    def build(self, tensors: Iterator[Tensor]) -> Any:
        trace = current()
        value = trace.note_birth(self._outline.fill([form.build(tensors) for form in self._parts]))
        trace.ambiguous[id(value)] = value
        return value


class _Optional(Form):
    def __init__(self, inner: Form, problem: str | None) -> None:
        self._inner, self._problem = inner, problem

    def _widened(self, value: Any, problem: str) -> Form:
        _, present, new_problem = merge.split_optional(value, problem)
        inner, problem_now = self._inner.widened(present, problem), self._problem or new_problem
        is_same = inner is self._inner and problem_now is self._problem
        return self if is_same else _Optional(inner, problem_now)

    def likes(self) -> list[Tensor]:
        return [numbers.as_tensor(False, _dtypes.bool), *self._inner.likes()]

    def _tensors(self, value: Any) -> list[Tensor | None]:
        flag, present, _ = merge.split_optional(value, "")
        return [numbers.as_tensor(flag, _dtypes.bool), *self._inner.tensors(present)]

    def build(self, tensors: Iterator[Tensor]) -> Any:
        flag = TracedNumber(next(tensors))
        return TracedOptional(flag, self._inner.build(tensors), self._problem)


def _or_optional(form: Form, sample: Any, value: Any, problem: str) -> Form:
    if type(value) is TracedOptional or merge.is_absent(value):
        return _Optional(form, None).widened(value, problem)
    raise Mismatch(sample, value)


def _carried(value: Any) -> Form:
    kind = kind_of(value)
    return _Number(kind) if kind else _Word(int) if is_word(value) else _Array(value)


def _form_of(value: Any) -> Form:
    """The form of a value that a pass has made, where the variable had none before."""
    if isinstance(value, Tensor) or type(value) in (TracedNumber, TracedWord):
        return _carried(value)
    if type(value) is TracedOptional:
        return _Optional(_form_of(value.value), value.problem)
    trace = current()
    is_new = isinstance(value, tuple) or trace.is_born_since(value, trace.regions[-1].since)
    if values.is_plain(value) or not (is_new or values.is_traced_value(value)):
        return Fixed(value)
    apart = merge.taken_apart(trace, value)
    if apart is None:
        raise Mismatch(values.MISSING, value)
    return _Nest(value, apart[0], [_form_of(part) for part in apart[1]])
