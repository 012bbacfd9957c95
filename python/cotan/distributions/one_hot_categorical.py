"""Categories as one-hot vectors."""

from __future__ import annotations

import cotan as ct
from cotan._C import Tensor
from cotan.distributions import constraints
from cotan.distributions._families import Choices
from cotan.distributions.utils import Shape, broadcast_all
from cotan.nn import functional as F

__all__ = ["OneHotCategorical", "OneHotCategoricalStraightThrough"]


class OneHotCategorical(Choices):
    """``Categorical``, with a vector for each value: 1 at that position, and else 0."""

    support = constraints.one_hot
    has_enumerate_support = True

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return self._one_hot(self.probs.argmax(-1))

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self._one_hot(self._choose(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        logits, value = broadcast_all(self.logits, self._checked(value))
        return logits.gather(-1, value.argmax(-1, True)).squeeze(-1)

    def entropy(self) -> Tensor:
        return self._entropy_of_one_choice()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(
            self._one_hot(ct.arange(self._num_events, device=self.probs.device)), expand
        )

    def _one_hot(self, positions: Tensor) -> Tensor:
        return F.one_hot(positions, self._num_events).to(self.probs.dtype)


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """``OneHotCategorical``, whose ``rsample`` has the gradient of ``probs``."""

    has_rsample = True

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())
