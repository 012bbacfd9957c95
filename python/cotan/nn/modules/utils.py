"""Small helpers that layers written for PyTorch import from here."""

from __future__ import annotations

from collections.abc import Callable, Iterable, MutableMapping
from typing import Any

__all__ = ["consume_prefix_in_state_dict_if_present"]


def _ntuple(n: int, name: str = "parse") -> Callable[[Any], tuple[Any, ...]]:
    """A function that repeats one value `n` times, and takes several as they are."""
    return lambda value: tuple(value) if isinstance(value, Iterable) else (value,) * n


_single, _pair, _triple, _quadruple = map(_ntuple, (1, 2, 3, 4))


def _reverse_repeat_tuple(t: Iterable[int], n: int) -> tuple[int, ...]:
    """With n = 2, a convolution's padding in the form that `pad` takes."""
    return tuple(amount for amount in list(t)[::-1] for _ in range(n))


def consume_prefix_in_state_dict_if_present(
    state_dict: MutableMapping[str, Any], prefix: str
) -> None:
    """Takes `prefix`, such as a wrapper's "module.", off the keys that have it."""
    state_dict.update({key.removeprefix(prefix): state_dict.pop(key) for key in list(state_dict)})
