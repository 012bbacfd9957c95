"""The negative binomial distribution."""

from __future__ import annotations

import cotan as ct
from cotan._C import Tensor
from cotan.distributions import constraints
from cotan.distributions._families import CountedTrials
from cotan.distributions.gamma import _standard_gamma
from cotan.distributions.utils import Shape

__all__ = ["NegativeBinomial"]


class NegativeBinomial(CountedTrials):
    """The successes before ``total_count`` failures. Give either ``probs`` or ``logits``."""

    arg_constraints = {
        "total_count": constraints.nonnegative,
        "probs": constraints.half_open_interval(0.0, 1.0),
        "logits": constraints.real,
    }
    support = constraints.nonnegative_integer

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.logits.exp()

    @property
    def mode(self) -> Tensor:
        return ((self.total_count - 1) * self.logits.exp()).floor().clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 + self.logits.exp())

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        count = self.total_count.detach()
        draws = _standard_gamma(
            count.masked_fill(count == 0, 1), self._extended_shape(sample_shape)
        )
        return ct.poisson(draws * (count > 0) * self.logits.detach().exp())

    def log_prob(self, value: Tensor) -> Tensor:
        count = self.total_count
        orders = (self._checked(value) + count).lgamma() - (value + 1).lgamma() - count.lgamma()
        return orders.masked_fill(value + count == 0, 0) + self._log_chance(value, count)
