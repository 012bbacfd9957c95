"""The Laplace distribution."""

from __future__ import annotations

import math

import cotan as ct
from cotan._C import Tensor
from cotan.distributions._families import LocationScale
from cotan.distributions.utils import Shape, _open_uniform

__all__ = ["Laplace"]


class Laplace(LocationScale):
    """Its density is ``exp(-|x - loc| / scale) / (2 * scale)``."""

    @property
    def variance(self) -> Tensor:
        return 2 * self.scale.square()

    def cdf(self, value: Tensor) -> Tensor:
        z = self._standardized(value)
        return 0.5 - 0.5 * z.sign() * (-z.abs()).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * _quantile(value)

    def entropy(self) -> Tensor:
        return 1 + (2 * self.scale).log()

    def _draw(self, shape: Shape) -> Tensor:
        return _quantile(_open_uniform(shape, self.loc.dtype, self.loc.device))

    def _log_density(self, z: Tensor) -> Tensor:
        return -z.abs() - math.log(2)


def _quantile(p: Tensor) -> Tensor:
    return ct.where(p < 0.5, (2 * p).log(), -(2 * (1 - p)).log())
