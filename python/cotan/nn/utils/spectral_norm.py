"""Spectral normalization (Miyato and others, 2018), by a hook."""

from __future__ import annotations

from cotan import Tensor
from cotan.nn._arguments import AnyModule
from cotan.nn.modules.module import Module
from cotan.nn.parameter import Parameter
from cotan.nn.utils._weight_norms import (
    as_matrix,
    check_iterations,
    iterate,
    output_axis,
    parameter_to_replace,
    pop_hook,
    singular_value,
    starting_vectors,
)

__all__ = ["SpectralNorm", "remove_spectral_norm", "spectral_norm"]


class SpectralNorm:
    """The forward pre-hook that `spectral_norm` adds."""

    def __init__(
        self, name: str = "weight", n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12
    ) -> None:
        check_iterations(n_power_iterations)
        self.name = name
        self.n_power_iterations = n_power_iterations
        self.dim = dim
        self.eps = eps

    def compute_weight(self, module: Module, do_power_iteration: bool) -> Tensor:
        """The weight over the estimate of its greatest singular value, which may first improve."""
        weight: Tensor = getattr(module, self.name + "_orig")
        left, right = getattr(module, self.name + "_u"), getattr(module, self.name + "_v")
        matrix = as_matrix(weight, self.dim)
        if do_power_iteration:
            iterate(matrix.T, right, left, self.n_power_iterations, self.eps)
        return weight / singular_value(matrix, left, right)

    def __call__(self, module: Module, inputs: object) -> None:
        setattr(module, self.name, self.compute_weight(module, module.training))


def spectral_norm(
    module: AnyModule,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> AnyModule:
    """Divides a parameter by its greatest singular value before each call.

    The parameter becomes `<name>_orig`. The power method estimates the value, and takes its steps
    in training only. Its vectors are the buffers `<name>_u` and `<name>_v`.
    """
    weight = parameter_to_replace("spectral_norm", module, name)
    hook = SpectralNorm(name, n_power_iterations, output_axis(module, dim), eps)
    left, right = starting_vectors(as_matrix(weight, hook.dim), eps)
    delattr(module, name)
    module.register_parameter(name + "_orig", weight)
    setattr(module, name, weight.data)  # so that initializing `name` still reaches the parameter
    module.register_buffer(name + "_u", left)
    module.register_buffer(name + "_v", right)
    module.register_forward_pre_hook(hook)
    return module


def remove_spectral_norm(module: AnyModule, name: str = "weight") -> AnyModule:
    """Undoes `spectral_norm`, and keeps the present, normalized weight."""
    hook = pop_hook("remove_spectral_norm", module, SpectralNorm, name)
    weight = hook.compute_weight(module, False)
    for suffix in "", "_orig", "_u", "_v":
        delattr(module, name + suffix)
    module.register_parameter(name, Parameter(weight))
    return module
