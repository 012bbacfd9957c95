"""The half-normal distribution."""

from __future__ import annotations

import math

import cotan as ct
from cotan._C import Tensor
from cotan.distributions import constraints
from cotan.distributions.distribution import Distribution
from cotan.distributions.utils import Operand, Shape, broadcast_all

__all__ = ["HalfNormal"]


class HalfNormal(Distribution):
    """The magnitude of a normal number of mean 0 and standard deviation ``scale``."""

    arg_constraints = {"scale": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True

    def __init__(self, scale: Operand, validate_args: bool | None = None) -> None:
        (self.scale,) = broadcast_all(scale)
        super().__init__(self.scale.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.scale * math.sqrt(2 / math.pi)

    @property
    def mode(self) -> Tensor:
        return ct.zeros_like(self.scale)

    @property
    def variance(self) -> Tensor:
        return self.scale.square() * (1 - 2 / math.pi)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return (
            ct.randn(
                self._extended_shape(sample_shape), dtype=self.scale.dtype, device=self.scale.device
            ).abs()
            * self.scale
        )

    def log_prob(self, value: Tensor) -> Tensor:
        z = self._checked(value) / self.scale
        inside = 0.5 * (math.log(2 / math.pi) - z.square()) - self.scale.log()
        return ct.where(z >= 0, inside, -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        return (self._checked(value) / (self.scale * math.sqrt(2))).erf()

    def icdf(self, prob: Tensor) -> Tensor:
        return self.scale * math.sqrt(2) * prob.erfinv()

    def entropy(self) -> Tensor:
        return self.scale.log() + 0.5 * math.log(math.pi * math.e / 2)
