"""Activations."""

from __future__ import annotations

import cotan as ct
from cotan import Tensor
from cotan._C import ops
from cotan._spellings import accepts_spellings

__all__ = [
    "celu",
    "celu_",
    "elu",
    "elu_",
    "gumbel_softmax",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "hardtanh_",
    "leaky_relu",
    "leaky_relu_",
    "mish",
    "relu",
    "relu6",
    "relu_",
    "rrelu",
    "rrelu_",
    "selu",
    "selu_",
    "silu",
    "softmin",
    "threshold",
    "threshold_",
]

celu_ = ops.celu_
elu_ = ops.elu_
hardtanh_ = ops.hardtanh_
leaky_relu_ = ops.leaky_relu_
relu_ = ops.relu_
rrelu_ = ops.rrelu_
selu_ = ops.selu_
threshold_ = ops.threshold_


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


@accepts_spellings
def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """ELU, with the constants that keep a layer's mean at 0 and its variance at 1."""
    return (ops.selu_ if inplace else ops.selu)(input)


@accepts_spellings
def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """x where it is positive, and else alpha * (exp(x / alpha) - 1)."""
    return (ops.celu_ if inplace else ops.celu)(input, alpha)


@accepts_spellings
def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """x * tanh(softplus(x))."""
    return (ops.mish_ if inplace else ops.mish)(input)


@accepts_spellings
def rrelu(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
) -> Tensor:
    """A leaky ReLU whose slopes are drawn from a range in training, and else are its middle."""
    return (ops.rrelu_ if inplace else ops.rrelu)(input, lower, upper, training)


@accepts_spellings
def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """min(max(x, 0), 6)."""
    return (ops.relu6_ if inplace else ops.relu6)(input)


@accepts_spellings
def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """min(max(x, min_val), max_val)."""
    return (ops.hardtanh_ if inplace else ops.hardtanh)(input, min_val, max_val)


@accepts_spellings
def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """relu6(x + 3) / 6."""
    return (ops.hardsigmoid_ if inplace else ops.hardsigmoid)(input)


@accepts_spellings
def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """x * hardsigmoid(x)."""
    return (ops.hardswish_ if inplace else ops.hardswish)(input)


@accepts_spellings
def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """`value` where x <= threshold, and else x."""
    return (ops.threshold_ if inplace else ops.threshold)(input, threshold, value)


@accepts_spellings
def softmin(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: ct.dtype | None = None
) -> Tensor:
    """softmax(-x)."""
    return ops.softmax(-input, dim, dtype)


@accepts_spellings
def gumbel_softmax(
    logits: Tensor, tau: float = 1.0, hard: bool = False, eps: float = 1e-10, dim: int = -1
) -> Tensor:
    """softmax((logits + Gumbel noise) / tau). `eps` has no effect, as in PyTorch.

    With `hard` the values are one-hot, while the gradient stays that of the soft ones.
    """
    return ops.gumbel_softmax(logits, tau, hard, dim)
