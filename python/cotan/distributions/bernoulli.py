"""The Bernoulli distribution."""

from __future__ import annotations

import math

import cotan as ct
from cotan._C import Tensor
from cotan.distributions import constraints
from cotan.distributions._families import Trials
from cotan.distributions.utils import Shape, broadcast_all
from cotan.nn import functional as F

__all__ = ["Bernoulli"]

_CERTAIN = 1000  # a logit whose entropy is 0 in every dtype


class Bernoulli(Trials):
    """1 with probability ``probs``, and else 0. Give either ``probs`` or ``logits``."""

    support = constraints.boolean
    has_enumerate_support = True

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return (self.probs > 0.5).to(self._dtype).masked_fill(self.probs == 0.5, math.nan)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self.probs.detach().expand(self._extended_shape(sample_shape)).bernoulli()

    def log_prob(self, value: Tensor) -> Tensor:
        logits, value = broadcast_all(self.logits, self._checked(value))
        return -F.binary_cross_entropy_with_logits(logits, value, reduction="none")

    def entropy(self) -> Tensor:
        logits = self.logits.clamp(-_CERTAIN, _CERTAIN)  # an infinite one would give a NaN slope
        return F.binary_cross_entropy_with_logits(logits, self.probs, reduction="none")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(ct.arange(2, dtype=self._dtype, device=self._device), expand)
