"""Backward passes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal, TypeAlias, overload

from cotan import _C
from cotan._C import Tensor, ops
from cotan._errors import ArgumentError

OneOrMore: TypeAlias = Tensor | Iterable[Tensor]
Cotangents: TypeAlias = Tensor | Iterable[Tensor | None] | None


def _as_tuple(tensors: OneOrMore) -> tuple[Tensor, ...]:
    return (tensors,) if isinstance(tensors, Tensor) else tuple(tensors)


def _one_per_output(given: Cotangents, count: int) -> Iterable[Tensor | None]:
    if given is None:
        return (None,) * count
    return (given,) if isinstance(given, Tensor) else given


def _nonempty_inputs(name: str, inputs: OneOrMore) -> tuple[Tensor, ...]:
    tensors = _as_tuple(inputs)
    if not tensors:
        raise ArgumentError(f"{name}: 'inputs' is empty")
    return tensors


def backward(
    tensors: OneOrMore,
    grad_tensors: Cotangents = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: OneOrMore | None = None,
) -> None:
    """Adds the gradients of ``tensors`` to ``.grad`` of the leaves, or only of ``inputs``.

    ``grad_tensors`` weighs each tensor, and may be left out for those with one element.
    ``create_graph`` records the pass, for higher derivatives. ``retain_graph`` keeps the saved
    values for another pass, and follows ``create_graph`` by default.
    """
    outputs = _as_tuple(tensors)
    _C.run_backward(
        outputs,
        _one_per_output(grad_tensors, len(outputs)),
        () if inputs is None else _nonempty_inputs("backward", inputs),
        create_graph if retain_graph is None else retain_graph,
        create_graph,
        True,
        True,
    )


def _run_batch(
    outputs: tuple[Tensor, ...],
    cotangents: Iterable[Tensor | None],
    inputs: tuple[Tensor, ...],
    retain_graph: bool,
    /,
    *flags: bool,
) -> tuple[Tensor | None, ...]:
    batches = [() if each is None else each.unbind() for each in cotangents]
    if len(sizes := set(map(len, batches))) != 1 or 0 in sizes:
        raise ArgumentError("grad: is_grads_batched needs 'grad_outputs' with one leading size")
    last = len(batches[0]) - 1
    rows: list[Any] = [
        _C.run_backward(outputs, row, inputs, retain_graph or place < last, *flags)
        for place, row in enumerate(zip(*batches))
    ]
    return tuple(None if column[0] is None else ops.stack(column) for column in zip(*rows))


@overload
def grad(
    outputs: OneOrMore,
    inputs: OneOrMore,
    grad_outputs: Cotangents = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: Literal[False] | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Tensor, ...]: ...
@overload
def grad(
    outputs: OneOrMore,
    inputs: OneOrMore,
    grad_outputs: Cotangents = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Tensor | None, ...]: ...
def grad(
    outputs: OneOrMore,
    inputs: OneOrMore,
    grad_outputs: Cotangents = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Tensor | None, ...]:
    """Returns the gradient of ``outputs`` for each of ``inputs``, and adds to no ``.grad``.

    An input that the outputs do not depend on is an error. With ``allow_unused`` it gets None,
    and with ``materialize_grads`` zeros. With ``is_grads_batched``, ``grad_outputs`` and the
    results have a leading axis, with a pass for each position. The other arguments are those of
    ``backward``.
    """
    if not only_inputs:
        raise NotImplementedError("grad: only_inputs=False is not implemented; use backward")
    if materialize_grads and is_grads_batched:
        raise NotImplementedError(
            "grad: materialize_grads is not implemented with is_grads_batched"
        )
    if materialize_grads and allow_unused is False:
        raise ArgumentError("grad: materialize_grads=True cannot go with allow_unused=False")
    results, sources = _as_tuple(outputs), _nonempty_inputs("grad", inputs)
    grads = (_run_batch if is_grads_batched else _C.run_backward)(
        results,
        _one_per_output(grad_outputs, len(results)),
        sources,
        create_graph if retain_graph is None else retain_graph,
        create_graph,
        bool(allow_unused or materialize_grads),
        False,
    )
    if not materialize_grads:
        return grads
    return tuple(
        ops.zeros_like(source, requires_grad=create_graph) if found is None else found
        for source, found in zip(sources, grads)
    )
