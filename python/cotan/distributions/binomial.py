"""The binomial distribution."""

from __future__ import annotations

import cotan as ct
from cotan._C import Tensor
from cotan.distributions import constraints
from cotan.distributions._families import CountedTrials
from cotan.distributions.beta import Beta
from cotan.distributions.utils import Shape

__all__ = ["Binomial"]


class Binomial(CountedTrials):
    """The number of successes in ``total_count`` trials. Give either ``probs`` or ``logits``."""

    arg_constraints = {
        "total_count": constraints.nonnegative_integer,
        **CountedTrials.arg_constraints,
    }
    has_enumerate_support = True

    @property
    def support(self) -> constraints.Constraint:
        """From 0 to ``total_count``."""
        return constraints.integer_interval(0, self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def mode(self) -> Tensor:
        return ((self.total_count + 1) * self.probs).floor().minimum(self.total_count)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        # It counts the uniform numbers under p. The middle one of them is a beta draw, and its side
        # of p settles half of the others.
        shape = self._extended_shape(sample_shape)
        left, p = (
            x.detach().double().expand(shape).clone() for x in (self.total_count, self.probs)
        )
        successes = ct.zeros_like(p)
        while left.any():
            lower, is_open = (left / 2).floor(), left > 0
            middle = Beta(lower + 1, (left - lower).clamp(min=1), False).sample()
            is_under = is_open & (middle < p)
            successes = successes + is_under * (lower + 1)
            left = ct.where(is_under, left - lower - 1, lower)
            p = ct.where(is_under, (p - middle) / (1 - middle), p / middle)
        return successes.to(self._dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        failures = self.total_count - self._checked(value)
        orders = (self.total_count + 1).lgamma() - (value + 1).lgamma() - (failures + 1).lgamma()
        return orders + self._log_chance(value, failures)

    def entropy(self) -> Tensor:
        logs = self.log_prob(self.enumerate_support(expand=False))
        return -(logs.exp() * logs).sum(0)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        most = int(self.total_count.max())
        if self.total_count.min() != most:
            raise NotImplementedError("Binomial: the support is listed only for one total_count")
        return self._enumerated(ct.arange(most + 1, dtype=self._dtype, device=self._device), expand)
