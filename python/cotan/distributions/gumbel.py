"""The Gumbel distribution."""

from __future__ import annotations

import math

from cotan._C import Tensor
from cotan.distributions._families import LocationScale
from cotan.distributions.utils import (
    Shape,
    _standard_gumbel,
    euler_constant,
)

__all__ = ["Gumbel"]


class Gumbel(LocationScale):
    """The distribution of maxima: its cdf is ``exp(-exp((loc - x) / scale))``."""

    @property
    def mean(self) -> Tensor:
        return self.loc + euler_constant * self.scale

    @property
    def variance(self) -> Tensor:
        return (math.pi * self.scale).square() / 6

    def cdf(self, value: Tensor) -> Tensor:
        return (-(-self._standardized(value)).exp()).exp()

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc - self.scale * (-value.log()).log()

    def entropy(self) -> Tensor:
        return self.scale.log() + (1 + euler_constant)

    def _draw(self, shape: Shape) -> Tensor:
        return _standard_gumbel(shape, self.loc.dtype, self.loc.device)

    def _log_density(self, z: Tensor) -> Tensor:
        return -z - (-z).exp()
