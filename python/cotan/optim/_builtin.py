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

# The state that only some settings call for.
_OPTIONAL_STATE = ("step", "momentum_buffer", "max_exp_avg_sq", "grad_avg")


class _Builtin(Optimizer):
    _kind: str
    # The state that only makes sense together. A step would silently restart a missing part at 0.
    _joint_state: tuple[str, ...] = ()

    def __init__(self, params: Params, **defaults: Any) -> None:
        self._check_group(defaults)
        super().__init__(params, defaults)

    def _check_group(self, group: dict[str, Any]) -> None:
        if group.get("differentiable"):
            raise NotImplementedError(
                f"{type(self).__name__}: Cotan does not implement differentiable=True"
            )
        _C.check_optimizer_group(self._kind, group)

    def _loaded_state(self, param: Tensor, saved: Mapping[str, Any]) -> dict[str, Any]:
        # Older checkpoints have None for an unused momentum.
        saved = {name: value for name, value in saved.items() if value is not None}
        state = {}
        if type(self).step is not _Builtin.step:  # a subclass's own step may keep other state
            known = (*self._joint_state, *_OPTIONAL_STATE)
            state = super()._loaded_state(param, {k: v for k, v in saved.items() if k not in known})
        elif saved and (missing := [name for name in self._joint_state if name not in saved]):
            raise ValueError(f"{type(self).__name__}: a parameter's saved state lacks {missing}")
        return {
            name: state[name]
            if name in state
            else _C.copy_optimizer_state(self._kind, param, name, value)
            for name, value in saved.items()
        }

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

    _kind = "SGD"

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

    _kind = "Adam"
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

    _kind = "AdamW"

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

    _kind = "Adamax"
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


class NAdam(_Builtin):
    """`Adam` with Nesterov's momentum: it steps by a blend of `exp_avg` and the latest gradient.

    The momentum at step t is beta1 * (1 - 0.96^(t * momentum_decay) / 2), and `mu_product` is the
    product of those so far. `decoupled_weight_decay` decays as `AdamW` does.
    """

    _kind = "NAdam"
    _joint_state = ("step", "exp_avg", "exp_avg_sq", "mu_product")

    @accepts_spellings
    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=tuple(betas),
            eps=eps,
            weight_decay=weight_decay,
            momentum_decay=momentum_decay,
            decoupled_weight_decay=decoupled_weight_decay,
            foreach=foreach,
            maximize=maximize,
            capturable=capturable,
            differentiable=differentiable,
        )


class RAdam(_Builtin):
    """`Adam` that warms itself up.

    While `exp_avg_sq` stands for at most five gradients, it steps by the unbiased `exp_avg` alone.
    Then it takes Adam's step, scaled down by how uncertain `exp_avg_sq` still is.
    `decoupled_weight_decay` decays as `AdamW` does.
    """

    _kind = "RAdam"
    _joint_state = ("step", "exp_avg", "exp_avg_sq")

    @accepts_spellings
    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=tuple(betas),
            eps=eps,
            weight_decay=weight_decay,
            decoupled_weight_decay=decoupled_weight_decay,
            foreach=foreach,
            maximize=maximize,
            capturable=capturable,
            differentiable=differentiable,
        )


class RMSprop(_Builtin):
    """Steps by the gradient over the root of its running mean square.

        g = grad + weight_decay * p
        square_avg = alpha * square_avg + (1 - alpha) * g^2
        momentum_buffer = momentum * momentum_buffer + g / (sqrt(square_avg) + eps)
        p -= lr * momentum_buffer

    `centered` keeps the running mean too, as `grad_avg`, and takes the root of the variance.
    """

    _kind = "RMSprop"
    _joint_state = ("step", "square_avg")

    @accepts_spellings
    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            alpha=alpha,
            eps=eps,
            weight_decay=weight_decay,
            momentum=momentum,
            centered=centered,
            capturable=capturable,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
        )


class Adadelta(_Builtin):
    """Scales the gradient by the ratio of the recent steps' size to the recent gradients'.

    g = grad + weight_decay * p
    square_avg = rho * square_avg + (1 - rho) * g^2
    delta = g * sqrt(acc_delta + eps) / sqrt(square_avg + eps)
    acc_delta = rho * acc_delta + (1 - rho) * delta^2
    p -= lr * delta
    """

    _kind = "Adadelta"
    _joint_state = ("step", "square_avg", "acc_delta")

    @accepts_spellings
    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            rho=rho,
            eps=eps,
            weight_decay=weight_decay,
            foreach=foreach,
            capturable=capturable,
            maximize=maximize,
            differentiable=differentiable,
        )


class Adagrad(_Builtin):
    """Steps by the gradient over the root of the sum of all of its squares so far.

        g = grad + weight_decay * p
        sum += g^2
        p -= lr / (1 + (step - 1) * lr_decay) * g / (sqrt(sum) + eps)

    The sum starts at `initial_accumulator_value`. The state exists from the start.
    """

    _kind = "Adagrad"
    _joint_state = ("step", "sum")

    @accepts_spellings
    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            lr_decay=lr_decay,
            weight_decay=weight_decay,
            initial_accumulator_value=initial_accumulator_value,
            eps=eps,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
            fused=fused,
        )
        for group in self.param_groups:
            for param in group["params"]:
                start = group["initial_accumulator_value"]
                total = ct.full_like(param, start, dtype=ct.promote_types(param.dtype, ct.float32))
                self.state[param] = {"step": param.new_zeros((), dtype=ct.float32), "sum": total}
