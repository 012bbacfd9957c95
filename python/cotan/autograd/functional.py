"""Jacobians and Hessians of a function, and their products with vectors.

``inputs``, ``v`` and the function's result are each a tensor or a tuple of tensors, and what comes
back is arranged likewise. With ``create_graph`` the results have history. What does not depend on
an input gets zeros, or with ``strict`` is an error.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal

from cotan import _C
from cotan._C import Tensor, ops
from cotan._errors import ArgumentError, ShapeError
from cotan.autograd._jacobians import (
    Optionals,
    dense_blocks,
    jacobian_blocks,
    or_zeros,
    pull_back,
    push_forward,
)
from cotan.autograd._modes import enable_grad, set_grad_enabled

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

_Strategy = Literal["reverse-mode", "forward-mode"]


class _Evaluation:
    """One call of the function, on stand-ins that count apart from other uses of its inputs."""

    def __init__(
        self, name: str, func: Callable[..., Any], inputs: Any, create_graph: bool, strict: bool
    ) -> None:
        self.name, self.create_graph, self.strict = name, create_graph, strict
        self._given = inputs
        with enable_grad():
            self.inputs = tuple(
                x.view_as(x) if create_graph and x.requires_grad else x.detach().requires_grad_()
                for x in self._tensors("the inputs", inputs)
            )
            self._returned = _C.traced(func)(*self.inputs)
        self.outputs = self._tensors("the function's result", self._returned)
        self.require(self.outputs)

    def _tensors(self, role: str, given: Any) -> tuple[Tensor, ...]:
        tensors = given if isinstance(given, tuple) else (given,)
        for tensor in tensors:
            if not isinstance(tensor, Tensor):
                raise TypeError(
                    f"{self.name}: {role} must be a Tensor or a tuple of Tensors, not "
                    f"{type(tensor).__name__}"
                )
        return tensors

    def require(self, differentiated: Optionals = (), found: Optionals = ()) -> None:
        """With `strict`, refuses what is to be differentiated, or was found, if it is constant."""
        if self.strict and (
            any(x is None for x in found)
            or any(x is None or not x.requires_grad for x in differentiated)
        ):
            raise RuntimeError(f"{self.name}: a result is independent of an input, and strict=True")

    def vectors(self, v: Any, likes: Sequence[Tensor]) -> tuple[Tensor, ...]:
        if v is None:
            if len(likes) != 1 or likes[0].numel() != 1:
                raise ArgumentError(f"{self.name}: 'v' may be left out only if it is one number")
            return (ops.ones_like(likes[0]),)
        vectors = self._tensors("'v'", v)
        shapes, wanted = ([list(x.shape) for x in each] for each in (vectors, likes))
        if shapes != wanted:
            raise ShapeError(f"{self.name}: 'v' must have the shapes {wanted}, not {shapes}")
        return vectors

    def gradient(self) -> Optionals:
        """Of a function that gives one number, ready to be differentiated again."""
        if not isinstance(self._returned, Tensor) or self._returned.numel() != 1:
            raise ShapeError(f"{self.name}: the function must return a Tensor with one element")
        found = pull_back(self.outputs, self.inputs, [None], True)
        self.require(found)
        return found

    def _finished(self, found: Optionals, likes: Sequence[Tensor]) -> tuple[Tensor, ...]:
        self.require(found=found)
        return tuple(x if self.create_graph else x.detach() for x in or_zeros(found, likes))

    def by_input(self, items: tuple[Any, ...]) -> Any:
        return items if isinstance(self._given, tuple) else items[0]

    def by_output(self, items: tuple[Any, ...]) -> Any:
        return items if isinstance(self._returned, tuple) else items[0]

    def per_input(self, found: Optionals) -> Any:
        return self.by_input(self._finished(found, self.inputs))

    def per_output(self, found: Optionals) -> Any:
        return self.by_output(self._finished(found, self.outputs))

    def value(self) -> Any:
        return self.per_output(self.outputs)

    def blocks(self, output: Tensor) -> Any:
        with set_grad_enabled(self.create_graph):
            found = jacobian_blocks(output, self.inputs, self.create_graph)
        self.require(found=found)
        return self.by_input(dense_blocks(found, output, self.inputs))


def _check_strategy(name: str, strategy: str) -> None:
    if strategy not in ("reverse-mode", "forward-mode"):
        raise ArgumentError(f"{name}: the strategy is 'reverse-mode' or 'forward-mode'")


def vjp(
    func: Callable[..., Any],
    inputs: Any,
    v: Any = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """``(func(*inputs), v @ J)``, where ``v`` has the shape of the result."""
    call = _Evaluation("vjp", func, inputs, create_graph, strict)
    found = pull_back(call.outputs, call.inputs, call.vectors(v, call.outputs), create_graph)
    return call.value(), call.per_input(found)


def jvp(
    func: Callable[..., Any],
    inputs: Any,
    v: Any = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """``(func(*inputs), J @ v)``, where ``v`` has the shape of the inputs."""
    call = _Evaluation("jvp", func, inputs, create_graph, strict)
    found = push_forward(call.outputs, call.inputs, call.vectors(v, call.inputs), create_graph)
    return call.value(), call.per_output(found)


def vhp(
    func: Callable[..., Tensor],
    inputs: Any,
    v: Any = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """``(func(*inputs), v @ H)``, for a function that gives one number."""
    call = _Evaluation("vhp", func, inputs, create_graph, strict)
    found = pull_back(call.gradient(), call.inputs, call.vectors(v, call.inputs), create_graph)
    return call.value(), call.per_input(found)


def hvp(
    func: Callable[..., Tensor],
    inputs: Any,
    v: Any = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """``(func(*inputs), H @ v)``. For a smooth function ``vhp`` gives the same, and is quicker."""
    call = _Evaluation("hvp", func, inputs, create_graph, strict)
    found = push_forward(call.gradient(), call.inputs, call.vectors(v, call.inputs), create_graph)
    return call.value(), call.per_input(found)


def jacobian(
    func: Callable[..., Any],
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: _Strategy = "reverse-mode",
) -> Any:
    """Item ``[i][j]`` has the axes of result ``i``, and then those of input ``j``.

    It takes a backward pass per element of the result, whatever ``vectorize`` and ``strategy`` say.
    """
    _check_strategy("jacobian", strategy)
    call = _Evaluation("jacobian", func, inputs, create_graph, strict)
    return call.by_output(tuple(map(call.blocks, call.outputs)))


def hessian(
    func: Callable[..., Tensor],
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: _Strategy = "reverse-mode",
) -> Any:
    """The ``jacobian`` of the gradient of a function that gives one number."""
    _check_strategy("hessian", outer_jacobian_strategy)
    call = _Evaluation("hessian", func, inputs, create_graph, strict)
    return call.by_input(tuple(map(call.blocks, or_zeros(call.gradient(), call.inputs))))
