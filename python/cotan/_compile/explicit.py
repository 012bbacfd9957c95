"""The explicit forms of control flow, which need no source."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from types import CellType
from typing import Any

from cotan import _C
from cotan._C import Tensor
from cotan._errors import ShapeError


def cond(
    pred: Any,
    true_fn: Callable[..., Any],
    false_fn: Callable[..., Any],
    operands: Sequence[Any] | Tensor = (),
) -> Any:
    """`true_fn(*operands)` if `pred` holds, and else `false_fn(*operands)`.

    `pred` is a tensor of one element, or a bool. In a graph, both functions must give tensors of
    the same shapes and dtypes, nested alike. Only the chosen one runs.
    """
    given = (operands,) if isinstance(operands, Tensor) else tuple(operands)
    if not _C.is_tracing():
        return true_fn(*given) if pred else false_fn(*given)
    from cotan._compile import calls, operators, trace

    with nullcontext() if trace.active() else trace.Trace():
        return operators.choose(
            pred, lambda: calls.callee(true_fn)(*given), lambda: calls.callee(false_fn)(*given)
        )


def while_loop(
    cond_fn: Callable[..., Any], body_fn: Callable[..., Any], carried: Sequence[Any] | Tensor
) -> Any:
    """Replaces `carried` by `body_fn(*carried)` while `cond_fn(*carried)` holds, and returns it.

    `carried` is a tuple or a list, and the result is a tuple; a lone tensor gives a tensor. In a
    graph, each tensor keeps its shape and dtype from trip to trip.
    """
    state = (carried,) if isinstance(carried, Tensor) else tuple(carried)
    if _C.is_tracing():
        state = _trace_loop(cond_fn, body_fn, state)
    else:
        while cond_fn(*state):
            state = _next_state(body_fn(*state), len(state))
    return state[0] if isinstance(carried, Tensor) else state


def _next_state(returned: Any, count: int) -> tuple[Any, ...]:
    state = tuple(returned) if isinstance(returned, tuple | list) else (returned,)
    if len(state) != count:
        raise ShapeError(f"while_loop: the body returned {len(state)} values for {count} carried")
    return state


def _trace_loop(cond_fn: Any, body_fn: Any, state: tuple[Any, ...]) -> tuple[Any, ...]:
    from cotan._compile import calls, operators, regions, trace

    cells = [CellType(value) for value in state]

    def held() -> tuple[Any, ...]:
        return tuple(operators.read(cell.cell_contents) for cell in cells)

    def test() -> Any:
        return operators.truth(calls.callee(cond_fn)(*held()))

    def trip() -> Any:
        for cell, value in zip(cells, _next_state(calls.callee(body_fn)(*held()), len(cells))):
            cell.cell_contents = value
        return test()

    def variables() -> list[trace.Variable]:
        return [trace.Variable(f"carried value {at}", cell) for at, cell in enumerate(cells)]

    with nullcontext() if trace.active() else trace.Trace():
        condition = test()
        while condition is True:
            condition = trip()
        if condition is not False:
            regions.repeat(condition, trip, variables)
        return held()
