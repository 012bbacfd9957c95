"""What distributions share, for those of your own too."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeAlias, TypeVar

import cotan as ct
from cotan._C import Tensor, is_tracing

__all__ = [
    "broadcast_all",
    "clamp_probs",
    "euler_constant",
    "lazy_property",
    "logits_to_probs",
    "probs_to_logits",
]

Operand: TypeAlias = Tensor | float
Shape: TypeAlias = Sequence[int]

euler_constant = 0.5772156649015329

_Value = TypeVar("_Value")
_EPSILONS = {d: ct.finfo(d).eps for d in (ct.float64, ct.float32, ct.float16, ct.bfloat16)}


class lazy_property(Generic[_Value]):
    """An attribute that is computed at its first use, with gradients even under ``no_grad``."""

    def __init__(self, wrapped: Callable[[Any], _Value]) -> None:
        self._compute, self._name, self.__doc__ = wrapped, wrapped.__name__, wrapped.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> _Value:
        if instance is None:
            return self  # type: ignore[return-value]
        with ct.enable_grad():
            value = self._compute(instance)
        if not is_tracing():  # a graph shares the repeats by itself
            setattr(instance, self._name, value)
        return value


def broadcast_all(*values: Operand) -> Sequence[Tensor]:
    """The values as tensors of one shape. Numbers take the first tensor's dtype and device."""
    given = [value for value in values if isinstance(value, Tensor)]
    if len(given) < len(values):
        dtype = given[0].dtype if given else ct.get_default_dtype()
        device = given[0].device if given else None
        given = [_as_tensor(value, dtype, device) for value in values]
    shape = given[0].shape
    for tensor in given[1:]:
        if tensor.shape != shape:
            return ct.broadcast_tensors(*given)
    return given


def _as_tensor(value: Operand, dtype: ct.dtype, device: ct.device | None) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if not hasattr(value, "__float__") or getattr(value, "ndim", 0) > 0:
        raise ct.ArgumentError(
            f"a parameter must be a tensor or a number, not {type(value).__name__}"
        )
    return ct.tensor(value, dtype=dtype, device=device)


def clamp_probs(probs: Tensor) -> Tensor:
    """Keeps probabilities one machine epsilon away from 0 and 1."""
    epsilon = _EPSILONS.get(probs.dtype)
    if epsilon is None:
        raise ct.DTypeError(f"probabilities must be floats, not {probs.dtype}")
    return probs.clamp(epsilon, 1 - epsilon)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """The logarithms of the clamped probabilities, or with ``is_binary`` those of their odds."""
    probs = clamp_probs(probs)
    return probs.log() - (-probs).log1p() if is_binary else probs.log()


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    """The softmax along the last axis, or with ``is_binary`` the sigmoid."""
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def _sum_rightmost(value: Tensor, dim: int) -> Tensor:
    return value.sum(list(range(-dim, 0))) if dim else value


def _standard_normal(shape: Shape, dtype: ct.dtype, device: Any) -> Tensor:
    return ct.randn(shape, dtype=dtype, device=device)


def _open_uniform(shape: Shape, dtype: ct.dtype, device: ct.device) -> Tensor:
    """Uniform numbers that are neither 0 nor 1."""
    return ct.rand(shape, dtype=dtype, device=device).clamp(min=_EPSILONS[dtype] / 4)


def _standard_gumbel(shape: Shape, dtype: ct.dtype, device: ct.device) -> Tensor:
    return -(-_open_uniform(shape, dtype, device).log()).log()


def _one_of(probs: Any, logits: Any) -> Any:
    if (probs is None) == (logits is None):
        raise ct.ArgumentError("give either `probs` or `logits`, and not both")
    return logits if probs is None else probs
