"""The normal distribution."""

from __future__ import annotations

import math

import cotan as ct
from cotan._C import Tensor
from cotan.distributions._families import LocationScale
from cotan.distributions.utils import Shape

__all__ = ["Normal"]

_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
_SQRT_2 = math.sqrt(2)


class Normal(LocationScale):
    """The normal distribution of mean ``loc`` and standard deviation ``scale``."""

    @property
    def stddev(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return self.scale.square()

    def cdf(self, value: Tensor) -> Tensor:
        return 0.5 * (self._standardized(value) / -_SQRT_2).erfc()

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * ct.special.ndtri(value)

    def entropy(self) -> Tensor:
        return self.scale.log() + (0.5 + _LOG_SQRT_2PI)

    def _draw(self, shape: Shape) -> Tensor:
        return ct.randn(shape, dtype=self.loc.dtype, device=self.loc.device)

    def _log_density(self, z: Tensor) -> Tensor:
        return z.square() * -0.5 - _LOG_SQRT_2PI
