"""Derivatives as functions. They work under no_grad, and change no `.grad`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from cotan import _C
from cotan._C import Tensor
from cotan._errors import ArgumentError, DTypeError, OutOfRangeError, ShapeError
from cotan._nested import leaves, map_leaves, with_leaves
from cotan.autograd._jacobians import (
    dense_blocks,
    jacobian_blocks,
    or_zeros,
    pull_back,
    push_forward,
)
from cotan.autograd._modes import enable_grad

Function: TypeAlias = Callable[..., Any]
Argnums: TypeAlias = int | tuple[int, ...]


def _tensors(name: str, role: str, nest: Any) -> list[Tensor]:
    found = leaves(nest)
    for leaf in found:
        if not isinstance(leaf, Tensor):
            raise TypeError(f"{name}: {role} must hold only Tensors, not {type(leaf).__name__}")
    return found


def _in_order_of(model: Any, nest: Any) -> Any:
    """`nest`, with the items of its dicts in the order that `model` has them."""
    if isinstance(model, dict) and isinstance(nest, dict) and model.keys() == nest.keys():
        return [_in_order_of(item, nest[key]) for key, item in model.items()]
    if isinstance(model, list | tuple) and isinstance(nest, list | tuple):
        return [*map(_in_order_of, model, nest), *nest[len(model) :]]
    if isinstance(model, dict) or isinstance(nest, dict):
        raise ArgumentError("the vectors must be dicts with the same keys as what they go with")
    return nest


class _Evaluation:
    """One call of a function of `primals`, recorded."""

    def __init__(self, name: str, func: Function, primals: tuple[Any, ...], has_aux: bool) -> None:
        self.name, self.primals = name, primals
        records = _C.is_grad_enabled()
        with enable_grad():
            self.inputs = [self._stand_in(x, records) for x in _tensors(name, "an input", primals)]
            returned = func(*with_leaves(primals, Tensor, self.inputs))
        if has_aux and not (isinstance(returned, tuple) and len(returned) == 2):
            raise TypeError(f"{name}: with has_aux=True, the function must return (output, aux)")
        self.result, aux = returned if has_aux else (returned, None)
        self.outputs = _tensors(name, "the function's output", self.result)
        # History is kept only for what someone outside may differentiate by.
        own = [x for x in self.inputs if x.is_leaf]
        self._has_sources = records and bool(_C._count_sources(leaves(returned, Tensor), own))
        self.aux = (map_leaves(self._handed_out, aux),) if has_aux else ()

    def _stand_in(self, x: Tensor, records: bool) -> Tensor:
        if not x.is_floating_point():
            raise DTypeError(f"{self.name}: an input is {x.dtype.name}, which has no gradient")
        return x.view_as(x) if records and x.requires_grad else x.detach().requires_grad_()

    def _handed_out(self, leaf: Any) -> Any:
        return leaf.detach() if isinstance(leaf, Tensor) and not self._has_sources else leaf

    def value(self) -> Any:
        return map_leaves(self._handed_out, self.result)

    def keeps_history(self, vectors: Sequence[Tensor] = ()) -> bool:
        return _C.is_grad_enabled() and (self._has_sources or any(v.requires_grad for v in vectors))

    def vectors(self, role: str, given: Any, model: Any) -> list[Tensor]:
        vectors = _tensors(self.name, role, _in_order_of(model, given))
        shapes, wanted = ([list(x.shape) for x in each] for each in (vectors, leaves(model)))
        if shapes != wanted:
            raise ShapeError(f"{self.name}: {role} must have the shapes {wanted}, not {shapes}")
        return vectors

    def pulled_back(self, cotangents: Sequence[Tensor | None], create_graph: bool) -> Any:
        found = pull_back(self.outputs, self.inputs, cotangents, create_graph)
        return with_leaves(self.primals, Tensor, or_zeros(found, self.inputs))


def _evaluated_by(
    name: str, func: Function, argnums: Argnums, has_aux: bool, args: Any, kwargs: Any
) -> _Evaluation:
    numbers = argnums if isinstance(argnums, tuple) else (argnums,)
    if not all(-len(args) <= number < len(args) for number in numbers):
        raise OutOfRangeError(f"{name}: argnums is {argnums}, but there are {len(args)} arguments")
    places = [number % len(args) for number in numbers]
    if not places or len(set(places)) < len(places):
        raise ArgumentError(f"{name}: argnums must name some arguments, each once")

    def of_chosen(*chosen: Any) -> Any:
        replaced = dict(zip(places, chosen))
        return _C.traced(func)(*(replaced.get(at, arg) for at, arg in enumerate(args)), **kwargs)

    return _Evaluation(name, of_chosen, tuple(args[place] for place in places), has_aux)


def grad_and_value(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Like ``grad``, but the function that it returns gives ``(grads, what func returned)``."""

    def both(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        call = _evaluated_by("grad", func, argnums, has_aux, args, kwargs)
        if not isinstance(call.result, Tensor) or call.result.ndim:
            raise ShapeError("grad: the function must return a Tensor of rank 0; see vjp or jacrev")
        grads = call.pulled_back([None], call.keeps_history())
        value = (call.value(), *call.aux) if has_aux else call.value()
        return grads if isinstance(argnums, tuple) else grads[0], value

    return both


def grad(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The gradient of a function that returns a scalar, by the arguments that ``argnums`` names.

    With ``has_aux``, ``func`` returns ``(output, aux)``, and the result ``(grads, aux)``.
    """
    both = grad_and_value(func, argnums, has_aux)

    def grads_only(*args: Any, **kwargs: Any) -> Any:
        grads, value = both(*args, **kwargs)
        return (grads, value[1]) if has_aux else grads

    return grads_only


def vjp(func: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """``(output, pullback)``, then any aux. ``pullback(cotangents)`` gives one per primal."""
    call = _Evaluation("vjp", _C.traced(func), primals, has_aux)

    def pullback(
        cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None
    ) -> Any:
        vectors = call.vectors("the cotangents", cotangents, call.result)
        return call.pulled_back(vectors, create_graph is not False and call.keeps_history(vectors))

    return call.value(), pullback, *call.aux


def jvp(
    func: Function,
    primals: tuple[Any, ...],
    tangents: tuple[Any, ...],
    *,
    strict: bool = False,
    has_aux: bool = False,
) -> tuple[Any, ...]:
    """``(output, its derivative along the tangents)``, then any aux, by two backward passes."""
    if not isinstance(primals, tuple):
        raise TypeError("jvp: 'primals' must be a tuple, with an item per argument")
    call = _Evaluation("jvp", _C.traced(func), primals, has_aux)
    vectors = call.vectors("the tangents", tangents, primals)
    found = push_forward(call.outputs, call.inputs, vectors, call.keeps_history(vectors))
    if strict and any(each is None for each in found):
        raise RuntimeError("jvp: an output is independent of the inputs, and strict=True")
    return call.value(), with_leaves(call.result, Tensor, or_zeros(found, call.outputs)), *call.aux


def jacrev(
    func: Function, argnums: Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Function:
    """The Jacobian: for each output and input, a tensor with the axes of one and then the other.

    It takes a backward pass per element of the output, whatever ``chunk_size`` says.
    """

    def jacobian(*args: Any, **kwargs: Any) -> Any:
        call = _evaluated_by("jacrev", func, argnums, has_aux, args, kwargs)

        def blocks(output: Tensor) -> Any:
            found = jacobian_blocks(output, call.inputs, call.keeps_history())
            nested = with_leaves(call.primals, Tensor, dense_blocks(found, output, call.inputs))
            return nested if isinstance(argnums, tuple) else nested[0]

        result = map_leaves(blocks, call.result)
        return (result, *call.aux) if has_aux else result

    return jacobian


def jacfwd(
    func: Function, argnums: Argnums = 0, has_aux: bool = False, *, randomness: str = "error"
) -> Function:
    """The same as ``jacrev``. The function runs once, so ``randomness`` has nothing to decide."""
    return jacrev(func, argnums, has_aux=has_aux)


def hessian(func: Function, argnums: Argnums = 0) -> Function:
    """The Jacobian of the Jacobian."""
    return jacrev(jacrev(func, argnums), argnums)
