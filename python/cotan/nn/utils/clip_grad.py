"""Gradient clipping."""

from __future__ import annotations

import math
from collections.abc import Iterable

import cotan as ct
from cotan import _C, Tensor
from cotan._grad_norm import norm_order

__all__ = ["clip_grad_norm_", "clip_grad_value_"]


def _distinct(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    return [parameters] if isinstance(parameters, Tensor) else list(dict.fromkeys(parameters))


def _require_finite_norm(total: float) -> None:
    if not math.isfinite(total):
        raise RuntimeError(f"clip_grad_norm_: the gradients have a non-finite norm, {total}")


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scales the gradients so that their total norm is at most `max_norm`.

    Returns the norm that they had: float64 if any of them is, and else float32. With
    `error_if_nonfinite`, a norm that is infinite or NaN is an error, and changes nothing.
    """
    params, order = _distinct(parameters), norm_order(float(norm_type))
    if error_if_nonfinite:
        _C.traced(_require_finite_norm)(_C.grad_norm(params, order)[0].item())
    return _C.clip_grad_norm_(params, float(max_norm), order)


def clip_grad_value_(
    parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None
) -> None:
    """Clamps every element of the gradients to [-clip_value, clip_value]."""
    if not clip_value >= 0:
        raise ValueError(f"clip_grad_value_: clip_value must be 0 or more, not {clip_value}")
    with ct.no_grad():
        for param in _distinct(parameters):
            if param.grad is not None:
                param.grad.clamp_(-clip_value, clip_value)
