"""The Cauchy distribution."""

from __future__ import annotations

import math

import cotan as ct
from cotan._C import Tensor
from cotan.distributions._families import LocationScale
from cotan.distributions.utils import Shape

__all__ = ["Cauchy"]


class Cauchy(LocationScale):
    """The Cauchy distribution of median ``loc``, whose quartiles are ``scale`` away from that."""

    @property
    def mean(self) -> Tensor:
        return ct.full_like(self.loc, math.nan)

    @property
    def variance(self) -> Tensor:
        return ct.full_like(self.loc, math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        return self._standardized(value).atan() / math.pi + 0.5

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * (math.pi * (value - 0.5)).tan()

    def entropy(self) -> Tensor:
        return (4 * math.pi * self.scale).log()

    def _draw(self, shape: Shape) -> Tensor:
        return self.loc.new_empty(shape).cauchy_()

    def _log_density(self, z: Tensor) -> Tensor:
        return -z.square().log1p() - math.log(math.pi)
