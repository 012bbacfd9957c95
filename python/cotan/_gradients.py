"""What modules and optimizers both do to the gradients of their parameters."""

from __future__ import annotations

from collections.abc import Sequence

from cotan import _C, Tensor


def clear_gradients(params: Sequence[Tensor], set_to_none: bool) -> None:
    """Removes each gradient, or else fills it with zeros and drops its history."""
    if set_to_none:
        _C.zero_grad(params)
    else:
        _C.fill_grads_with_zeros(params)
