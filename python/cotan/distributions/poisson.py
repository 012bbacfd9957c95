"""The Poisson distribution."""

from __future__ import annotations

import cotan as ct
from cotan._C import Tensor
from cotan.distributions import constraints
from cotan.distributions.distribution import Distribution
from cotan.distributions.utils import Operand, Shape, broadcast_all

__all__ = ["Poisson"]


class Poisson(Distribution):
    """Counts of events, with mean ``rate``."""

    arg_constraints = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer

    def __init__(self, rate: Operand, validate_args: bool | None = None) -> None:
        (self.rate,) = broadcast_all(rate)
        super().__init__(self.rate.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.rate

    @property
    def mode(self) -> Tensor:
        return self.rate.floor()

    @property
    def variance(self) -> Tensor:
        return self.rate

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return ct.poisson(self.rate.expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        rate, value = broadcast_all(self.rate, self._checked(value))
        return ct.xlogy(value, rate) - rate - (value + 1).lgamma()
