"""The usual parametrizations: by length and direction, of spectral norm 1, and orthogonal."""

from __future__ import annotations

from typing import Any

import cotan as ct
from cotan import Tensor
from cotan.nn._arguments import AnyModule
from cotan.nn.functional import normalize, pad
from cotan.nn.init import _orthonormalized
from cotan.nn.modules.module import Module
from cotan.nn.utils._weight_norms import (
    as_matrix,
    check_iterations,
    iterate,
    lengths,
    output_axis,
    singular_value,
    starting_vectors,
)
from cotan.nn.utils.parametrize import register_parametrization

__all__ = ["orthogonal", "spectral_norm", "weight_norm"]

_FIRST_ITERATIONS = 15  # so that the estimate is fair before any training


def _tensor_of(caller: str, module: Module, name: str) -> Tensor:
    tensor = getattr(module, name, None)
    if not isinstance(tensor, Tensor):
        raise ValueError(f"{caller}: {type(module).__name__} has no parameter or buffer {name!r}")
    return tensor


class _WeightNorm(Module):
    def __init__(self, dim: int | None = 0) -> None:
        super().__init__()
        self.dim = -1 if dim is None else dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return weight_v * (weight_g / lengths(weight_v, self.dim))

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return lengths(weight, self.dim), weight


class _OlderKeys:
    """A load pre-hook that takes the keys of `nn.utils.weight_norm` too."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, module: Module, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        for place, suffix in enumerate(("_g", "_v")):
            if (old := prefix + self.name + suffix) in state:
                state[f"{prefix}parametrizations.{self.name}.original{place}"] = state.pop(old)


def weight_norm(module: AnyModule, name: str = "weight", dim: int | None = 0) -> AnyModule:
    """As `nn.utils.weight_norm`, whose checkpoints it also loads, but as a parametrization."""
    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module.register_load_state_dict_pre_hook(_OlderKeys(name))
    return module


class _SpectralNorm(Module):
    def __init__(
        self, weight: Tensor, n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12
    ) -> None:
        super().__init__()
        check_iterations(n_power_iterations)
        self.n_power_iterations = n_power_iterations
        self.dim = dim
        self.eps = eps
        if weight.dim() > 1:
            matrix = as_matrix(weight, dim)
            left, right = starting_vectors(matrix, eps)
            iterate(matrix, left, right, _FIRST_ITERATIONS, eps)
            self.register_buffer("_u", left)
            self.register_buffer("_v", right)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.dim() == 1:
            return normalize(weight, dim=0, eps=self.eps)
        matrix = as_matrix(weight, self.dim)
        if self.training:
            iterate(matrix, self._u, self._v, self.n_power_iterations, self.eps)
        return weight / singular_value(matrix, self._u, self._v)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: AnyModule,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> AnyModule:
    """As `nn.utils.spectral_norm`, but as a parametrization: in training, each read takes steps."""
    weight = _tensor_of("spectral_norm", module, name)
    norm = _SpectralNorm(weight, n_power_iterations, output_axis(module, dim), eps)
    return register_parametrization(module, name, norm)


class _Orthogonal(Module):
    """A fixed orthogonal `base`, times a rotation that the lower triangle of the original gives."""

    def __init__(self, orthogonal_map: str) -> None:
        super().__init__()
        self.orthogonal_map = orthogonal_map
        self.register_buffer("base", None)

    def _rotation(self, tall: Tensor) -> Tensor:
        rows, columns = tall.shape[-2:]
        below = tall.tril(-1)
        if self.orthogonal_map == "householder":
            reflected = ct.linalg.householder_product(below, 2 / (1 + below.square().sum(-2)))
            return reflected * tall.diagonal(0, -2, -1).detach().sign().unsqueeze(-2)
        square = pad(below, (0, rows - columns))
        skew = square - square.mT
        if self.orthogonal_map == "matrix_exp":
            return ct.linalg.matrix_exp(skew)[..., :columns]
        identity = ct.eye(rows, dtype=tall.dtype, device=tall.device)
        return ct.linalg.solve(identity - skew / 2, identity + skew / 2)[..., :columns]

    def forward(self, X: Tensor) -> Tensor:
        is_wide = X.shape[-2] < X.shape[-1]
        result: Tensor = self.base @ self._rotation(X.mT if is_wide else X)
        return result.mT if is_wide else result

    def right_inverse(self, Q: Tensor) -> Tensor:
        tall = Q.mT if Q.shape[-2] < Q.shape[-1] else Q
        *batch, rows, columns = tall.shape
        filler = ct.randn(*batch, rows, rows - columns, dtype=Q.dtype, device=Q.device)
        self.base = _orthonormalized(ct.cat([tall, filler], -1))
        # Each map takes this to the identity.
        return -ct.eye(Q.shape[-2], Q.shape[-1], dtype=Q.dtype, device=Q.device).expand_as(Q)


def orthogonal(
    module: AnyModule,
    name: str = "weight",
    orthogonal_map: str | None = None,
    *,
    use_trivialization: bool = True,
) -> AnyModule:
    """Keeps the rows or the columns of a matrix orthonormal, whichever are fewer.

    `orthogonal_map` is "matrix_exp", the default for a square matrix, "cayley" or "householder".
    """
    weight = _tensor_of("orthogonal", module, name)
    if weight.dim() < 2:
        raise ct.ShapeError(f"orthogonal: expected matrices, not {list(weight.shape)}")
    if not use_trivialization:
        raise NotImplementedError("orthogonal: Cotan does not implement use_trivialization=False")
    if orthogonal_map is None:
        orthogonal_map = "matrix_exp" if weight.shape[-2] == weight.shape[-1] else "householder"
    if orthogonal_map not in ("matrix_exp", "cayley", "householder"):
        raise ValueError(f"orthogonal: unknown orthogonal_map {orthogonal_map!r}")
    return register_parametrization(module, name, _Orthogonal(orthogonal_map), unsafe=True)
