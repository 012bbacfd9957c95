"""Tensor's methods that reach into its history."""

from __future__ import annotations

from cotan._C import Tensor
from cotan._methods import tensor_method, tensor_property
from cotan.autograd import _backward
from cotan.autograd._backward import OneOrMore


class Node:
    """What ``Tensor.grad_fn`` gives: it names the op or the Function that made a tensor."""

    def __init__(self, name: str) -> None:
        self._name = name

    def name(self) -> str:
        """The name of the op or of the Function."""
        return self._name

    def __repr__(self) -> str:
        return f"<{self._name}>"


@tensor_property
def grad_fn(self: Tensor) -> Node | None:
    """Names the op that made this tensor. It is None for a leaf."""
    name = self._history_name
    return None if name is None else Node(name)


@tensor_method
def backward(
    self: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: OneOrMore | None = None,
) -> None:
    """Adds this tensor's gradient to ``.grad`` of the leaves, as ``autograd.backward`` does."""
    _backward.backward(self, gradient, retain_graph, create_graph, inputs=inputs)
