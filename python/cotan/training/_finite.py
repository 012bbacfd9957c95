"""Noticing that a run has diverged, and saying where."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

from cotan import Tensor
from cotan._nested import leaves


class NonFiniteError(FloatingPointError, RuntimeError):
    """A loss, a gradient or a parameter has become infinite or NaN.

    Attributes:
        step: the number of the step, from 1.
        parameter: the name of the tensor that the message blames.
    """

    __module__ = "cotan.training"

    step: int
    parameter: str


def _is_finite(tensor: Tensor) -> bool:
    return bool(tensor.detach().isfinite().all())


def _magnitude(tensor: Tensor) -> float:
    return float(tensor.detach().abs().max()) if tensor.numel() else 0.0


class Watch:
    """Looks at named tensors. One that has -inf from the start may keep that, as a mask."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self._masked = {name for name, tensor in tensors.items() if (tensor == -math.inf).any()}

    def first_spoiled(self, tensors: Mapping[str, Tensor]) -> str | None:
        for name, tensor in tensors.items():
            if not _is_finite(tensor.detach().clamp(min=0) if name in self._masked else tensor):
                return name
        return None

    def blame(self, params: Mapping[str, Tensor], batch: Iterable[Any]) -> tuple[str, str]:
        """The parameter to name for a step that was not finite, and the reason in words."""
        if name := self.first_spoiled(params):
            return name, f"parameter {name!r} is not finite"
        grads = {name: param.grad for name, param in params.items() if param.grad is not None}
        spoiled = [name for name, grad in grads.items() if not _is_finite(grad)]
        if spoiled:
            # A fault spreads backwards, so the last parameter is the nearest to where it began.
            name = spoiled[-1]
            reason = f"the gradient of parameter {name!r} is not finite"
            if others := spoiled[:-1]:
                more = f" and {len(others) - 3} more" if len(others) > 3 else ""
                reason += f", nor are those of {', '.join(map(repr, others[:3]))}{more}"
        else:
            name = max(params, key=lambda name: _magnitude(params[name]))
            reason = (
                f"each gradient is finite, and the largest parameter is {name!r}, "
                f"which reaches {_magnitude(params[name]):.3g}"
            )
        if not all(map(_is_finite, leaves(batch, Tensor))):
            reason += "; the batch itself holds a value that is not finite"
        return name, reason


def describe(loss: float) -> str:
    return "the gradient is not finite" if math.isfinite(loss) else f"the loss is {loss}"
