"""The geometric distribution."""

from __future__ import annotations

import cotan as ct
from cotan._C import Tensor
from cotan.distributions import constraints
from cotan.distributions._families import Trials
from cotan.distributions.utils import Shape
from cotan.nn import functional as F

__all__ = ["Geometric"]


class Geometric(Trials):
    """The number of failures before the first success. Give either ``probs`` or ``logits``."""

    arg_constraints = {"probs": constraints._positive_probability, "logits": constraints.real}
    support = constraints.nonnegative_integer

    @property
    def mean(self) -> Tensor:
        return 1 / self.probs - 1

    @property
    def mode(self) -> Tensor:
        return ct.zeros_like(self.probs)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        probs = self.probs.detach()
        time = probs.new_empty(self._extended_shape(sample_shape)).exponential_()
        return (time / -(-probs).log1p()).floor()

    def log_prob(self, value: Tensor) -> Tensor:
        return ct.special.xlog1py(self._checked(value), -self.probs) + self.probs.log()

    def entropy(self) -> Tensor:
        probs = self.probs
        return F.binary_cross_entropy_with_logits(self.logits, probs, reduction="none") / probs
