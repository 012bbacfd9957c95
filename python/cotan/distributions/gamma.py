"""The gamma distribution."""

from __future__ import annotations

import cotan as ct
from cotan._C import Tensor, ops
from cotan.distributions import constraints
from cotan.distributions.distribution import Distribution
from cotan.distributions.utils import Operand, Shape, broadcast_all

__all__ = ["Gamma"]


def _standard_gamma(concentration: Tensor, shape: Shape) -> Tensor:
    """Draws of rate 1, which never round to 0."""
    draws = ops.standard_gamma(concentration.expand(shape))
    return draws.clamp(min=ct.finfo(draws.dtype).tiny)


class Gamma(Distribution):
    """The gamma distribution of shape ``concentration`` and scale ``1 / rate``."""

    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True

    def __init__(
        self, concentration: Operand, rate: Operand, validate_args: bool | None = None
    ) -> None:
        self.concentration, self.rate = broadcast_all(concentration, rate)
        super().__init__(self.rate.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        return (self.concentration - 1).clamp(min=0) / self.rate

    @property
    def variance(self) -> Tensor:
        return self.mean / self.rate

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return _standard_gamma(self.concentration, self._extended_shape(sample_shape)) / self.rate

    def log_prob(self, value: Tensor) -> Tensor:
        shape, rate = self.concentration, self.rate
        value = self._checked(ct.as_tensor(value, dtype=rate.dtype, device=rate.device))
        return shape * rate.log() - shape.lgamma() + ct.xlogy(shape - 1, value) - rate * value

    def cdf(self, value: Tensor) -> Tensor:
        return ct.igamma(self.concentration, self.rate * self._checked(value))

    def entropy(self) -> Tensor:
        shape = self.concentration
        return shape + shape.lgamma() + (1 - shape) * shape.digamma() - self.rate.log()
