"""What weight and spectral normalization share, as hooks and as parametrizations."""

from __future__ import annotations

from typing import Any

import cotan as ct
from cotan import Tensor
from cotan.nn.functional import normalize
from cotan.nn.modules.conv import _ConvTransposeNd
from cotan.nn.modules.module import Module
from cotan.nn.parameter import Parameter, is_lazy


def lengths(direction: Tensor, dim: int) -> Tensor:
    """The norm of each slice along `dim`, with its axes kept. As in PyTorch, -1 means the whole."""
    if dim == -1:
        return ct.linalg.vector_norm(direction)
    others = [axis for axis in range(direction.dim()) if axis != dim % direction.dim()]
    return ct.linalg.vector_norm(direction, dim=others, keepdim=True) if others else direction.abs()


def parameter_to_replace(caller: str, module: Module, name: str) -> Parameter:
    """The module's own parameter of this name, which must have its shape."""
    param = module._own_parameters.get(name)
    if param is None:
        raise ct.ArgumentError(
            f"{caller}: {type(module).__name__} has no parameter {name!r}, or already a norm of it"
        )
    if is_lazy(param):
        raise ct.ArgumentError(f"{caller}: {name!r} has no shape yet; call the module once first")
    return param


def pop_hook(caller: str, module: Module, kind: type[Any], name: str) -> Any:
    """Removes and returns the forward pre-hook of this class that computes `name`."""
    for key, hook in module._forward_pre_hooks.items():
        if isinstance(hook, kind) and hook.name == name:
            return module._forward_pre_hooks.pop(key)
    raise ValueError(f"{caller}: {type(module).__name__} has no such norm of {name!r}")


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
    return [
        normalize(ct.randn(size, dtype=matrix.dtype, device=matrix.device), dim=0, eps=eps)
        for size in matrix.shape
    ]


def iterate(matrix: Tensor, first: Tensor, second: Tensor, count: int, eps: float) -> None:
    """Steps of the power method, in place: the left singular vector, and then the right one."""
    with ct.no_grad():
        for _ in range(count):
            first.copy_(normalize(matrix @ second, dim=0, eps=eps))
            second.copy_(normalize(first @ matrix, dim=0, eps=eps))


def singular_value(matrix: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """The vectors are copied, since another call may move them before the backward pass."""
    return left.clone() @ (matrix @ right.clone())
