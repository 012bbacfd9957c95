"""Turning a function into one that computes its gradients."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from cotan import _C
from cotan._C import Tensor, ops
from cotan._errors import ArgumentError, DTypeError, OutOfRangeError
from cotan._nested import leaves, map_leaves

__all__ = ["grad", "value_and_grad"]


def _as_argument(value: Any, place: int) -> Tensor:
    if not isinstance(value, Tensor):
        is_number = value.__class__ in (int, float)
        if not (is_number or hasattr(value, "__array__")):
            raise TypeError(f"grad: argument {place} must be a Tensor, not {type(value).__name__}")
        value = _C.from_nested(value, _C.get_default_dtype() if is_number else None, None)
    if not value.dtype.is_floating_point:
        raise DTypeError(f"grad: argument {place} is {value.dtype.name}, which has no gradient")
    return value  # type: ignore[no-any-return]


def _outputs(out: Any) -> list[Tensor]:
    tensors = leaves(out)
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise TypeError(
                "grad: the function must return a Tensor or a tuple of them, but it returned "
                f"{type(tensor).__name__}; return other values with has_aux=True"
            )
    return tensors


def _cotangents(given: Any, outputs: list[Tensor]) -> list[Tensor | None]:
    if given is None:
        return [None] * len(outputs)
    weights = leaves(given)
    if len(weights) != len(outputs):
        raise ArgumentError(f"grad: got {len(weights)} cotangents for {len(outputs)} outputs")
    return [_cotangent(weight, output) for weight, output in zip(weights, outputs)]


def _cotangent(weight: Any, output: Tensor) -> Tensor | None:
    if weight is None or isinstance(weight, Tensor):
        return weight
    made = _C.from_nested(weight, output.dtype, output.device)
    return ops.expand(made, output.shape) if made.ndim == 0 else made


def _detached(leaf: Any) -> Any:
    return leaf.detach() if isinstance(leaf, Tensor) and leaf.requires_grad else leaf


def value_and_grad(
    f: Callable[..., Any],
    argnums: int | Sequence[int] | None = 0,
    params: Iterable[Tensor] | None = None,
    has_aux: bool = False,
) -> Callable[..., Any]:
    """Like ``grad``, but the function that it returns gives ``(what f returned, grads)``."""
    if not callable(f):
        raise TypeError(f"grad: 'f' must be a function or a module, not {type(f).__name__}")
    if argnums is None and params is None:
        raise ArgumentError("grad: with argnums=None, give the 'params' to differentiate by")
    several = isinstance(argnums, Sequence)
    numbers = argnums if isinstance(argnums, Sequence) else () if argnums is None else (argnums,)
    wanted = [operator.index(number) for number in numbers]
    others = (params,) if isinstance(params, Tensor) else tuple(() if params is None else params)

    def value_and_grads(*args: Any, cotangent: Any = None, **kwargs: Any) -> tuple[Any, Any]:
        if not all(-len(args) <= number < len(args) for number in wanted):
            raise OutOfRangeError(
                f"grad: argnums is {argnums}, but there are {len(args)} arguments"
            )
        places = [number % len(args) for number in wanted]
        distinct = list(dict.fromkeys(places))

        def run(*stand_ins: Tensor) -> tuple[Any, list[Tensor], list[Tensor | None]]:
            replaced = dict(zip(distinct, stand_ins))
            given = (replaced.get(place, arg) for place, arg in enumerate(args))
            value = _C.traced(f)(*given, **kwargs)
            if has_aux and not (isinstance(value, tuple | list) and len(value) == 2):
                raise TypeError("grad: with has_aux=True, the function must return (out, aux)")
            outputs = _outputs(value[0] if has_aux else value)
            return value, outputs, _cotangents(cotangent, outputs)

        inputs = [_as_argument(args[place], place) for place in distinct]
        value, grads = _C.differentiate(run, inputs, others)
        if not _C.is_grad_enabled():
            value = map_leaves(_detached, value)
        param_grads = grads[len(distinct) :]
        if argnums is None:
            return value, param_grads
        by_place = tuple(grads[distinct.index(place)] for place in places)
        input_grads = by_place if several else by_place[0]
        return value, input_grads if params is None else (input_grads, param_grads)

    return value_and_grads


def grad(
    f: Callable[..., Any],
    argnums: int | Sequence[int] | None = 0,
    params: Iterable[Tensor] | None = None,
    has_aux: bool = False,
) -> Callable[..., Any]:
    """Returns ``g(*args, cotangent=None)``, which gives the gradients of a function or module.

    ``f`` returns a tensor or a tuple of them, and the cotangent defaults to ones. An int
    ``argnums`` gives one gradient, and a tuple gives a tuple. With ``params``, ``g`` returns
    ``(input_grads, param_grads)``, or only the latter if ``argnums`` is None. With ``has_aux``,
    ``f`` returns ``(out, aux)`` and ``g`` returns ``(grads, aux)``.

    What the output does not depend on gets zeros, and no ``.grad`` changes. It works under
    ``no_grad``. With grad mode on, the results have history, so calls nest to any depth.
    """
    both = value_and_grad(f, argnums, params, has_aux)

    def grads_only(*args: Any, cotangent: Any = None, **kwargs: Any) -> Any:
        value, grads = both(*args, cotangent=cotangent, **kwargs)
        return (grads, value[1]) if has_aux else grads

    return grads_only
