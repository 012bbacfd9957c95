"""L-BFGS, whose iterations and line search run in C."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import cotan as ct
from cotan import _C, Tensor
from cotan._nested import leaves, map_leaves
from cotan.optim.optimizer import Optimizer, Params


class LBFGS(Optimizer):
    """A quasi-Newton method for smooth losses over a fixed batch. It has one group of parameters.

    Args:
        params: what to optimize.
        lr: the length of a step, or with a line search that of its first trial.
        max_iter: the most iterations in one `step`.
        max_eval: the most calls of the closure in one `step`; by default 5/4 of `max_iter`.
        tolerance_grad: a step ends once no gradient is larger.
        tolerance_change: it also ends once the loss or the parameters change by less.
        history_size: how many iterations to remember. Each takes twice the parameters' memory.
        line_search_fn: "strong_wolfe" or None.
    """

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "max_iter": max_iter,
            "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad,
            "tolerance_change": tolerance_change,
            "history_size": history_size,
            "line_search_fn": line_search_fn,
        }
        super().__init__(params, defaults)
        self._params: list[Tensor] = self.param_groups[0]["params"]  # scripts read this

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Adds the one group."""
        if self.param_groups:
            raise ValueError("LBFGS: there can be only one group of parameters")
        super().add_param_group(param_group)

    def _check_group(self, group: dict[str, Any]) -> None:
        if not group["params"]:
            raise ValueError("LBFGS: got an empty parameter list")
        _C.check_lbfgs_group(group)

    def _loaded_state(self, param: Tensor, saved: Mapping[str, Any]) -> dict[str, Any]:
        size = sum(each.numel() for each in self._params)
        for vector in leaves(dict(saved), Tensor):
            if vector.ndim and vector.shape != (size,):
                raise ValueError(
                    f"LBFGS: the saved state is for {vector.numel()} elements, not {size}"
                )
        is_double = any(each.dtype is ct.float64 for each in self._params)
        dtype = ct.float64 if is_double else ct.float32

        def convert(value: Any) -> Any:
            if not isinstance(value, Tensor):
                return value
            return value.detach().to(param.device, dtype, copy=True) if value.ndim else value.item()

        # PyTorch also saves its scratch, as "al".
        return {name: map_leaves(convert, value) for name, value in saved.items() if name != "al"}

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Takes up to `max_iter` iterations, and returns the closure's first result.

        The closure clears the gradients, computes them anew, and returns the loss. It may be
        compiled, but the step may not. If it raises, the last whole iteration stands.
        """
        if closure is None:
            raise TypeError("LBFGS: step needs a closure that computes the loss and the gradients")
        if _C.is_tracing():
            raise ct.CompileError(
                "a graph cannot hold a step of LBFGS, which keeps a history that grows; compile "
                "the closure instead"
            )
        first: list[Any] = []

        def evaluate() -> Any:
            loss = closure()
            if not first:
                first.append(loss)
            return loss.detach() if isinstance(loss, Tensor) else loss

        _C.lbfgs_step(self.param_groups[0], self.state[self._params[0]], evaluate)
        return first[0]
