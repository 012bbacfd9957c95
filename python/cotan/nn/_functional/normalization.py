"""Normalization."""

from __future__ import annotations

from cotan import Tensor
from cotan._C import ops
from cotan._spellings import accepts_spellings

__all__ = [
    "batch_norm",
    "instance_norm",
]


@accepts_spellings
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalizes each channel of [batch, channels, ...], then scales and shifts it.

    In training it uses the batch's mean and variance, and moves the running ones towards them by
    `momentum`, in place. Otherwise it uses the running ones.
    """
    return ops.batch_norm(input, weight, bias, running_mean, running_var, training, momentum, eps)


@accepts_spellings
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """As `batch_norm`, but each sample has statistics of its own."""
    return ops.instance_norm(
        input, weight, bias, running_mean, running_var, use_input_stats, momentum, eps
    )
