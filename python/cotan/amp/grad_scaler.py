"""Scaling the loss, so that small gradients survive in float16.

A compiled step traces this file as it does the user's code, so its conditions join the graph.
"""

from __future__ import annotations

import warnings
from typing import Any

import cotan as ct
from cotan._C import Tensor
from cotan.amp.autocast_mode import is_autocast_available

__all__ = ["GradScaler"]


class GradScaler:
    """Scales the loss, and skips each step whose gradients are not finite.

    The scale shrinks by ``backoff_factor`` after such a step, and grows by ``growth_factor`` after
    ``growth_interval`` good ones in a row. For a kind of device that is missing it disables itself,
    and then passes the loss and the step through.
    """

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        self._enabled = enabled and is_autocast_available(ct.device(device).type)
        if enabled and not self._enabled:
            kind = ct.device(device).type.upper()
            message = f"GradScaler is enabled, but {kind} is not available.  Disabling."
            warnings.warn(message, stacklevel=2)
        if self._enabled and not (init_scale > 0 and 0 < backoff_factor < 1 < growth_factor):
            raise ct.ArgumentError(
                "GradScaler: it needs init_scale > 0 and 0 < backoff_factor < 1 < growth_factor"
            )
        self._growth_factor, self._backoff_factor = growth_factor, backoff_factor
        self._growth_interval = growth_interval
        place = device if self._enabled else "cpu"
        self._scale = ct.tensor(init_scale, dtype=ct.float32, device=place)
        self._good_steps = ct.tensor(0, device=place)
        # By the id of each optimizer, since the latest update.
        self._is_finite: dict[int, Tensor] = {}
        self._has_stepped: dict[int, bool] = {}

    def scale(self, outputs: Any) -> Any:
        """A tensor, or a list or tuple of them, times the scale."""
        if not self._enabled:
            return outputs
        if isinstance(outputs, Tensor):
            # A copy, since `update` may write before the backward pass.
            return outputs * self._scale.to(outputs.device, copy=True)
        return type(outputs)([self.scale(output) for output in outputs])

    def unscale_(self, optimizer: Any) -> None:
        """Divides the optimizer's gradients by the scale. Call it before you clip them."""
        if not self._enabled:
            return
        if id(optimizer) in self._is_finite:
            raise RuntimeError("unscale_() or step() has been called since the last update()")
        params = [param for group in optimizer.param_groups for param in group["params"]]
        grads = [param.grad for param in params if param.grad is not None]
        if any(grad.dtype is ct.float16 for grad in grads):
            raise ct.ArgumentError("cannot unscale float16 gradients; keep the weights in float32")
        is_finite = self._scale.new_ones((), dtype=ct.bool)
        scales = [self._scale.to(grad.device) for grad in grads]
        with ct.no_grad():
            # What takes memory comes first, so that a failure leaves no gradient divided.
            for grad, scale in zip(grads, scales):
                if grad.numel() > 0:
                    largest = (grad.abs().amax() / scale).to(grad.dtype)
                    is_finite = is_finite & largest.isfinite().to(is_finite.device)
            for grad, scale in zip(grads, scales):
                grad.div_(scale)
        self._is_finite[id(optimizer)] = is_finite

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """Unscales, unless that is done, and steps if all of the gradients are finite."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs:
            raise NotImplementedError("GradScaler.step: a closure cannot be scaled")
        if id(optimizer) in self._has_stepped:
            raise RuntimeError("step() has already been called since the last update()")
        if id(optimizer) not in self._is_finite:
            self.unscale_(optimizer)
        self._has_stepped[id(optimizer)] = True
        if self._is_finite[id(optimizer)]:
            return optimizer.step(*args, **kwargs)
        return None

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """Ends an iteration: adjusts the scale, or sets it to ``new_scale``."""
        if not self._enabled:
            return
        if new_scale is not None:
            self._scale.copy_(ct.as_tensor(new_scale).detach().reshape(()))
        elif not self._is_finite:
            raise RuntimeError("update() needs a step() or an unscale_() before it")
        else:
            is_good = ct.stack(list(self._is_finite.values())).all()
            good_steps = ct.where(is_good, self._good_steps + 1, 0)
            is_due = good_steps >= self._growth_interval
            grown = self._scale * self._growth_factor
            kept = ct.where(is_due & grown.isfinite(), grown, self._scale)
            good_steps = ct.where(is_due, 0, good_steps)
            self._scale.copy_(ct.where(is_good, kept, self._scale * self._backoff_factor))
            self._good_steps.copy_(good_steps)
        self._is_finite.clear()
        self._has_stepped.clear()

    def is_enabled(self) -> bool:
        """Whether it scales."""
        return self._enabled

    def get_scale(self) -> float:
        """The scale, which is 1 if it is disabled."""
        return float(self._scale) if self._enabled else 1.0

    def state_dict(self) -> dict[str, Any]:
        """The scale, the settings and the count of good steps. It is empty if it is disabled."""
        state = {
            "scale": self.get_scale(),
            "growth_factor": self._growth_factor,
            "backoff_factor": self._backoff_factor,
            "growth_interval": self._growth_interval,
            "_growth_tracker": int(self._good_steps),
        }
        return state if self._enabled else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Goes on from a ``state_dict``, unless it is disabled."""
        if not self._enabled:
            return
        if missing := [key for key in self.state_dict() if key not in state_dict]:
            raise ct.ArgumentError(f"the state lacks {missing}; was that GradScaler disabled?")
        scale, good_steps = float(state_dict["scale"]), int(state_dict["_growth_tracker"])
        self._scale.fill_(scale)
        self._good_steps.fill_(good_steps)
        self._growth_factor = state_dict["growth_factor"]
        self._backoff_factor = state_dict["backoff_factor"]
        self._growth_interval = state_dict["growth_interval"]
