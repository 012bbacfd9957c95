"""Spectral normalization (Miyato and others, 2018), by a hook."""

from __future__ import annotations

import cotan as ct
from cotan import Tensor
from cotan.nn.functional import normalize
from cotan.nn.modules.conv import _ConvTransposeNd
from cotan.nn.modules.module import Module
from cotan.nn.parameter import Parameter
from cotan.nn.utils.weight_norm import AnyModule, parameter_to_replace, pop_hook

__all__ = ["SpectralNorm", "remove_spectral_norm", "spectral_norm"]


def output_axis(module: Module, dim: int | None) -> int:
    """`dim`, or by default the axis of the module's weight that counts its outputs."""
    return int(isinstance(module, _ConvTransposeNd)) if dim is None else dim


def check_iterations(count: int) -> None:
    """Fails unless the power method is to take some steps."""
    if count < 1:
        raise ValueError(f"spectral_norm: n_power_iterations must be positive, not {count}")


def as_matrix(weight: Tensor, dim: int) -> Tensor:
    """A row for each slice along `dim`."""
    return weight.movedim(dim, 0).reshape(weight.shape[dim], -1)


def starting_vectors(matrix: Tensor, eps: float) -> list[Tensor]:
    """Random unit vectors, for the left and the right of the matrix."""
    return [normalize(ct.randn(size, dtype=matrix.dtype), dim=0, eps=eps) for size in matrix.shape]


def iterate(matrix: Tensor, first: Tensor, second: Tensor, count: int, eps: float) -> None:
    """Steps of the power method, in place: the left singular vector, and then the right one."""
    with ct.no_grad():
        for _ in range(count):
            first.copy_(normalize(matrix @ second, dim=0, eps=eps))
            second.copy_(normalize(first @ matrix, dim=0, eps=eps))


def singular_value(matrix: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """The vectors are copied, since another call may move them before the backward pass."""
    return left.clone() @ (matrix @ right.clone())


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
