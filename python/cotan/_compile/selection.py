"""Builtins that choose by the values of their arguments."""

from __future__ import annotations

from collections.abc import Iterator
from types import GeneratorType
from typing import Any

from cotan._C import Tensor
from cotan._compile import calls, numbers, operators, places, values
from cotan._compile.numbers import TracedNumber, Truth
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


def item_at(owner: Any, key: Any) -> Any:
    """An item of a list or a tuple, at a position that may come from a tensor."""
    if isinstance(key, Tensor) and key.numel() == 1 and not key.is_floating_point():
        key = key.item()
        if type(key) is not TracedNumber:
            return places.load_item(owner, key)
    if not isinstance(owner, list | tuple) or numbers.kind_of(key) not in (bool, int):
        if isinstance(key, Tensor):
            return operators.use(owner)[key]
        raise CompileError(
            f"an item of a {type(owner).__name__} cannot be chosen by this value, which comes from "
            "a tensor; use `if`, or index a tensor"
        )
    items, count = list(operators.iterate(owner)), len(owner)
    if any(values.is_module(item) or callable(item) for item in items):
        raise CompileError(
            "a function or a module cannot be chosen by a number that comes from a tensor; call "
            "each under its own `if`"
        )
    numbers.check((key < -count).tensor | (key >= count).tensor, range(count).__getitem__, key)
    return _among(items, 0, count, key % max(count, 1))


def _among(items: list[Any], start: int, stop: int, position: Any) -> Any:
    if stop - start <= 1:
        return items[start]
    middle = (start + stop) // 2
    return operators.choose(
        position < middle,
        lambda: _among(items, start, middle, position),
        lambda: _among(items, middle, stop, position),
    )
