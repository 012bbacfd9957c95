"""Tensor's methods that reach into its history."""

from __future__ import annotations

from collections.abc import Callable
from typing import Self

from cotan import _C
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


class HookHandle:
    """Removes a tensor's hook: by ``remove``, or at the end of a ``with`` block."""

    def __init__(self, name: str, tensor: Tensor, hook: object, after_accumulating: bool) -> None:
        if not callable(hook):
            raise TypeError(f"{name}(): 'hook' must be callable, not {type(hook).__name__}")
        self._handle = _C._add_hook(tensor, hook, after_accumulating)

    def remove(self) -> None:
        """Removes the hook, unless it is gone already."""
        _C._remove_hook(self._handle)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


@tensor_method
def register_hook(self: Tensor, hook: Callable[[Tensor], Tensor | None]) -> HookHandle:
    """Has ``hook(grad)`` called whenever a backward pass has this tensor's whole gradient.

    It may return a gradient to use instead. A compiled function can neither register a hook nor
    run a backward pass that reaches one.
    """
    return HookHandle("register_hook", self, hook, False)


@tensor_method
def register_post_accumulate_grad_hook(self: Tensor, hook: Callable[[Tensor], None]) -> HookHandle:
    """Has ``hook(leaf)`` called after each backward pass that added to this leaf's ``.grad``."""
    return HookHandle("register_post_accumulate_grad_hook", self, hook, True)
