"""Activations."""

from __future__ import annotations

from cotan import Tensor
from cotan._C import ops
from cotan._spellings import accepts_spellings

__all__ = [
    "elu",
    "elu_",
    "gelu",
    "leaky_relu",
    "leaky_relu_",
    "log_softmax",
    "relu",
    "relu_",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "tanh",
]

elu_ = ops.elu_
gelu = ops.gelu
leaky_relu_ = ops.leaky_relu_
log_softmax = ops.log_softmax
relu_ = ops.relu_
sigmoid = ops.sigmoid
softmax = ops.softmax
softplus = ops.softplus
tanh = ops.tanh


@accepts_spellings
def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """max(x, 0)."""
    return ops.relu_(input) if inplace else ops.relu(input)


@accepts_spellings
def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """x * sigmoid(x)."""
    return ops.silu_(input) if inplace else ops.silu(input)


@accepts_spellings
def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """x where it is positive, and else negative_slope * x."""
    return (ops.leaky_relu_ if inplace else ops.leaky_relu)(input, negative_slope)


@accepts_spellings
def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """x where it is positive, and else alpha * (exp(x) - 1)."""
    return (ops.elu_ if inplace else ops.elu)(input, alpha)
