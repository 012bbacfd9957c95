"""Saving memory by running a part of the forward pass again during the backward pass."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from cotan import _C
from cotan._C import Tensor
from cotan._errors import ArgumentError
from cotan._nested import leaves

__all__ = ["checkpoint", "checkpoint_sequential"]

_Result = TypeVar("_Result")


def checkpoint(
    function: Callable[..., _Result],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    context_fn: object = None,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    **kwargs: Any,
) -> _Result:
    """``function(*args, **kwargs)``, without keeping what its derivatives read.

    The backward pass calls it again, with the same random draws and autocast setting. Values and
    gradients are those of a plain call, at any order, so the options have nothing to decide. In a
    compiled function it is a plain call, and saves no memory.
    """
    if context_fn is not None:
        raise NotImplementedError("checkpoint: context_fn is not implemented")
    if _C.is_tracing():
        return _C.traced(function)(*args, **kwargs)
    results: list[_Result] | None = []

    def run() -> None:
        result = function(*args, **kwargs)
        if results is not None:
            results.append(result)

    _C._checkpoint(run, leaves((args, kwargs), Tensor))
    assert results is not None
    result, results = results[0], None  # the tape holds `run`, which must not hold the tape
    return result


def _in_turn(functions: list[Callable[[Any], Any]], value: Any) -> Any:
    for function in functions:
        value = _C.traced(function)(value)
    return value


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    *,
    preserve_rng_state: bool = True,
) -> Any:
    """Calls the functions in turn, with each of ``segments`` parts but the last a checkpoint."""
    steps = list(functions)
    if not 0 < segments <= len(steps):
        raise ArgumentError(
            f"checkpoint_sequential: {len(steps)} functions have no {segments} parts"
        )
    size = len(steps) // segments
    last = size * (segments - 1)
    for start in range(0, last, size):
        input = checkpoint(functools.partial(_in_turn, steps[start : start + size]), input)
    return _in_turn(steps[last:], input)
