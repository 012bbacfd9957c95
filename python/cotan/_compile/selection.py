"""Builtins that choose by the values of their arguments."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from types import GeneratorType
from typing import Any

from cotan import _dtypes
from cotan._C import Tensor
from cotan._compile import calls, numbers, operators, places, regions, values
from cotan._compile.numbers import TracedNumber, Truth
from cotan._compile.trace import current
from cotan._compile.values import MISSING
from cotan._errors import CompileError


def _reaches(items: Any, deciding: bool) -> Truth:
    """Whether the truth of some item is `deciding`. A generator is not run past that item."""
    iterator: Iterator[Any] = iter(operators.iterate(items))
    is_done = False

    def next_decides() -> Truth:
        nonlocal is_done
        item = next(iterator, MISSING)
        is_done = item is MISSING
        return not is_done and (operators.truth(item) if deciding else operators.not_(item))

    result: Any = False
    while result is not True and not is_done:
        if isinstance(iterator, GeneratorType | map):
            result = operators.either(result, next_decides)
        else:
            decides = next_decides()
            result = decides if result is False or decides is True else result | decides
    return result  # type: ignore[no-any-return]


def any_of(items: Any, /) -> Truth:
    return _reaches(items, True)


def all_of(items: Any, /) -> Truth:
    return operators.not_(_reaches(items, False))


def extreme(function: Any, /, *args: Any, key: Any = None, default: Any = MISSING) -> Any:
    """`min` or `max`."""
    items = list(operators.iterate(args[0]) if len(args) == 1 else args)
    if not items:
        return function(items) if default is MISSING else default
    ranks = items if key is None else [calls.callee(key)(item) for item in items]
    best = items[0], ranks[0]
    for candidate in zip(items[1:], ranks[1:]):
        is_better = operators.binary("gt" if function is max else "lt", candidate[1], best[1])
        best = _either_value(is_better, candidate, best)
    return best[0]


def _either_value(condition: Any, if_true: Any, if_false: Any) -> Any:
    return operators.choose(condition, lambda: if_true, lambda: if_false)


def pick(source: Tensor, key: Any) -> Tensor:
    """`source[key]`, with a position that may be traced. Eager mode would give a view."""
    parts = tuple(
        part.item() if _is_position(part) else operators.use(part)
        for part in (key if type(key) is tuple else (key,))
    )
    picked = source[parts]
    is_basic = all(p is None or p is ... or p.__class__ in (int, slice) for p in parts)
    if is_basic and TracedNumber in map(type, parts):
        regions.check_unhandled(IndexError())
        current().picked[id(picked)] = picked, source, parts
    return picked


def _is_position(part: Any) -> bool:
    if not isinstance(part, Tensor) or part.ndim > 0:
        return False
    return numbers.kind_for(part.dtype) is int and part.dtype is not _dtypes.uint8


def item_at(owner: Any, key: Any) -> Any:
    """An item of a list or a tuple, at a position that may come from a tensor."""
    if isinstance(key, Tensor) and key.numel() == 1 and not key.is_floating_point():
        key = key.item()
        if type(key) is not TracedNumber:
            return places.load_item(owner, key)
    is_list = isinstance(owner, list | tuple) or (
        values.is_module(owner) and hasattr(owner, "extend")
    )
    if not is_list or numbers.kind_of(key) not in (bool, int):
        if isinstance(key, Tensor):
            return operators.use(owner)[key]
        raise CompileError(
            f"an item of a {type(owner).__name__} cannot be chosen by this value, which comes from "
            "a tensor; use `if`, or index a tensor"
        )
    items, count = list(operators.iterate(owner)), len(owner)
    regions.check_unhandled(IndexError())
    numbers.check((key < -count).tensor | (key >= count).tensor, range(count).__getitem__, key)
    position = key % max(count, 1)
    if not all(map(callable, items)):
        return _among(items.__getitem__, 0, count, position)

    def call(*args: Any, **kwargs: Any) -> Any:
        return _among(lambda at: calls.callee(items[at])(*args, **kwargs), 0, count, position)

    return _TracedChoice(call)


class _TracedChoice(values.Traced):
    """One of several functions or modules, which can only be called."""

    __slots__ = ("call",)

    def __init__(self, call: Callable[..., Any]) -> None:
        self.call = call

    def rebuilder(self) -> Any:
        raise CompileError("a function that a tensor has chosen can only be called")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.call(*args, **kwargs)


def _among(item: Callable[[int], Any], start: int, stop: int, position: Any) -> Any:
    if stop - start <= 1:
        return item(start)
    middle = (start + stop) // 2
    return operators.choose(
        position < middle,
        lambda: _among(item, start, middle, position),
        lambda: _among(item, middle, stop, position),
    )
