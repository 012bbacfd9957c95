"""The optimizers whose update runs in C, as one call for all of the parameters.

`foreach`, `fused` and `capturable` only hint at speed, and change nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import cotan as ct
from cotan import _C, Tensor
from cotan._spellings import accepts_spellings
from cotan.optim.optimizer import Optimizer, Params


class _Builtin(Optimizer):
    _kind: str
    # The state that only makes sense together. A step would silently restart a missing part at 0.
    _joint_state: tuple[str, ...] = ()

    def __init__(self, params: Params, **defaults: Any) -> None:
        self._check_group(defaults)
        super().__init__(params, defaults)

    def _check_group(self, group: dict[str, Any]) -> None:
        if group["differentiable"]:
            raise NotImplementedError(
                f"{type(self).__name__}: Cotan does not implement differentiable=True"
            )
        _C.check_optimizer_group(self._kind, group)

    def _loaded_state(self, param: Tensor, saved: Mapping[str, Any]) -> dict[str, Any]:
        state = {
            name: _C.copy_optimizer_state(self._kind, param, name, value)
            for name, value in saved.items()
            if value is not None  # older checkpoints have that for an unused momentum
        }
        if state and (missing := [name for name in self._joint_state if name not in state]):
            raise ValueError(f"{type(self).__name__}: a parameter's saved state lacks {missing}")
        return state

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates every parameter that has a gradient, or on failure none.

        A `closure` is called first to compute the loss and the gradients. Its result is returned.
        """
        loss = None
        if closure is not None:
            with ct.enable_grad():
                loss = _C.traced(closure)()
        if _C.is_tracing():
            from cotan._compile import optimizers

            optimizers.step(self)
        else:
            _C.optimizer_step(self._kind, self.param_groups, self.state)
        return loss


class SGD(_Builtin):
    """Gradient descent, with optional momentum.

        g = grad + weight_decay * p
        momentum_buffer = momentum * momentum_buffer + (1 - dampening) * g      (at first, g)
        p -= lr * momentum_buffer                  (with nesterov, g + momentum * momentum_buffer)

    `maximize` negates the gradient. With `dampening` the state also holds a "step".
    """

    _kind = "sgd"

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            momentum=momentum,
            dampening=dampening,
            weight_decay=weight_decay,
            nesterov=nesterov,
            maximize=maximize,
            foreach=foreach,
            differentiable=differentiable,
            fused=fused,
        )


class Adam(_Builtin):
    """Steps by the running mean of the gradient, over the root of its running mean square.

        g = grad + weight_decay * p
        exp_avg = beta1 * exp_avg + (1 - beta1) * g
        exp_avg_sq = beta2 * exp_avg_sq + (1 - beta2) * g^2
        p -= lr * exp_avg / (1 - beta1^step) / (sqrt(exp_avg_sq / (1 - beta2^step)) + eps)

    `amsgrad` divides by the greatest `exp_avg_sq` so far, and `maximize` negates the gradient.
    `decoupled_weight_decay` makes it `AdamW`. The state of half parameters is float32.
    """

    _kind = "adam"
    _joint_state = ("step", "exp_avg", "exp_avg_sq")

    @accepts_spellings
    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=tuple(betas),
            eps=eps,
            weight_decay=weight_decay,
            amsgrad=amsgrad,
            maximize=maximize,
            foreach=foreach,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
            decoupled_weight_decay=decoupled_weight_decay,
        )


class AdamW(Adam):
    """`Adam` whose weight decay bypasses the running means: first p *= 1 - lr * weight_decay."""

    @accepts_spellings
    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr,
            betas,
            eps,
            weight_decay,
            amsgrad,
            maximize=maximize,
            foreach=foreach,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
            decoupled_weight_decay=True,
        )

    def _check_group(self, group: dict[str, Any]) -> None:
        group["decoupled_weight_decay"] = True  # also after loading the state of an Adam
        super()._check_group(group)


class Adamax(_Builtin):
    """`Adam` with a decaying maximum of the gradient's magnitude in place of its root mean square.

        g = grad + weight_decay * p
        exp_avg = beta1 * exp_avg + (1 - beta1) * g
        exp_inf = max(beta2 * exp_inf, |g| + eps)
        p -= lr * exp_avg / (1 - beta1^step) / exp_inf

    `maximize` negates the gradient. The state of half parameters is float32.
    """

    _kind = "adamax"
    _joint_state = ("step", "exp_avg", "exp_inf")

    @accepts_spellings
    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=tuple(betas),
            eps=eps,
            weight_decay=weight_decay,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
            capturable=capturable,
        )
