"""Gradient clipping."""

from __future__ import annotations

import math
from collections.abc import Iterable

import cotan as ct
from cotan import _C, Tensor
from cotan._grad_norm import norm_order

__all__ = [
    "clip_grad_norm",
    "clip_grad_norm_",
    "clip_grad_value_",
    "clip_grads_with_norm_",
    "get_total_norm",
]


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


clip_grad_norm = clip_grad_norm_  # the name that older programs use


def get_total_norm(
    tensors: Tensor | Iterable[Tensor],
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """The norm of all their elements together: float64 if any of them is, and else float32."""
    listed = [tensors] if isinstance(tensors, Tensor) else list(tensors)
    order = norm_order(float(norm_type))
    dtype = ct.float64 if any(x.dtype == ct.float64 for x in listed) else ct.float32
    norms = [_C.ops.vector_norm(x.detach(), order, dtype=dtype) for x in listed if x.numel()]
    norms = [norm.to(norms[0].device) for norm in norms]
    total = _C.ops.vector_norm(ct.stack(norms), order) if norms else ct.zeros((), dtype=dtype)
    if error_if_nonfinite:
        _C.traced(_require_finite_norm)(total.item())
    return total


def clip_grads_with_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    total_norm: Tensor,
    foreach: bool | None = None,
) -> None:
    """The second half of `clip_grad_norm_`, for gradients whose norm is `total_norm`."""
    if not max_norm >= 0:
        raise ValueError(f"clip_grads_with_norm_: max_norm must be 0 or more, not {max_norm}")
    with ct.no_grad():
        scale = (max_norm / (total_norm + 1e-6)).clamp(max=1)
        for param in _distinct(parameters):
            if param.grad is not None:
                param.grad.mul_(scale)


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
