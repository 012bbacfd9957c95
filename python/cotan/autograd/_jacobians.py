"""The products with a Jacobian that `functional` and `func` are made of.

Each takes and gives flat tuples. None stands for what does not depend on its source at all.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from cotan._C import Tensor, ops
from cotan.autograd._backward import grad
from cotan.autograd._modes import enable_grad

Optionals: TypeAlias = Sequence[Tensor | None]


def pull_back(
    outputs: Optionals, inputs: Sequence[Tensor], cotangents: Optionals, create_graph: bool
) -> Optionals:
    """The cotangents times the Jacobian. The history stays, for more products."""
    pairs = [(y, v) for y, v in zip(outputs, cotangents) if y is not None and y.requires_grad]
    if not pairs or not inputs:
        return (None,) * len(inputs)
    used, weights = zip(*pairs)
    return grad(used, inputs, weights, True, create_graph, allow_unused=True)


def push_forward(
    outputs: Optionals, inputs: Sequence[Tensor], tangents: Sequence[Tensor], create_graph: bool
) -> Optionals:
    """The Jacobian times the tangents: `pull_back` is linear, so its derivative is that."""
    live = [place for place, y in enumerate(outputs) if y is not None and y.requires_grad]
    reached = [y for y in outputs if y is not None and y.requires_grad]
    with enable_grad():
        probes = [ops.zeros_like(y, requires_grad=True) for y in reached]
        pulled = pull_back(reached, inputs, probes, True)
    found = dict(zip(live, pull_back(pulled, probes, tangents, create_graph)))
    return [found.get(place) for place in range(len(outputs))]


def jacobian_blocks(output: Tensor, inputs: Sequence[Tensor], create_graph: bool) -> Optionals:
    """For each input, a tensor with the output's axes and then its own. One pass gives one row."""
    with enable_grad():
        flat = output.reshape(-1)
        elements = flat.unbind() if output.requires_grad else ()
    rows = [pull_back([element], inputs, [None], create_graph) for element in elements]
    return [_stacked([row[place] for row in rows], x, output) for place, x in enumerate(inputs)]


def _stacked(rows: Optionals, x: Tensor, output: Tensor) -> Tensor | None:
    if all(row is None for row in rows):
        return None
    return ops.stack(or_zeros(rows, [x] * len(rows))).view((*output.shape, *x.shape))


def or_zeros(found: Optionals, likes: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return tuple(ops.zeros_like(like) if x is None else x for x, like in zip(found, likes))


def dense_blocks(found: Optionals, output: Tensor, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """What `jacobian_blocks` gave, with zeros for None."""
    return tuple(
        x.new_zeros((*output.shape, *x.shape)) if block is None else block
        for block, x in zip(found, inputs)
    )
