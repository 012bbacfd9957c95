"""A network, with what it takes to run it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import cotan as ct
from cotan._nested import map_leaves
from cotan.nn import Module

if TYPE_CHECKING:
    from cotan.optim import Optimizer


def _as_input(leaf: Any) -> Any:
    return ct.as_tensor(leaf) if hasattr(leaf, "__array__") else leaf


class Model:
    """Runs a network as a compiled graph. It keeps its arguments as attributes of their names."""

    __module__ = "cotan"

    def __init__(
        self,
        net: Module,
        loss_fn: Callable[..., ct.Tensor] | None = None,
        optimizer: Optimizer | None = None,
    ) -> None:
        if not isinstance(net, Module):
            raise TypeError(f"Model: 'net' must be a Module, not {type(net).__name__}")
        self.net = net
        self.loss_fn = loss_fn
        self.optimizer = optimizer
        self._forward = ct.compile(lambda net, *inputs: net(*inputs))

    def predict(self, *inputs: Any) -> Any:
        """The network's result, in eval mode and without gradients. Arrays count as tensors.

        Each module then goes back to the mode that it was in.
        """
        training = [module for module in self.net.modules() if module.training]
        try:
            if training:
                self.net.eval()
            with ct.no_grad():
                return self._forward(self.net, *map_leaves(_as_input, inputs))
        finally:
            for module in training:
                module.training = True
