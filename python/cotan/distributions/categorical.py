"""The categorical distribution."""

from __future__ import annotations

import math

import cotan as ct
from cotan._C import Tensor
from cotan.distributions import constraints
from cotan.distributions._families import Choices
from cotan.distributions.utils import Shape

__all__ = ["Categorical"]


class Categorical(Choices):
    """A position along the last axis of ``probs`` or of ``logits``, which need no normalizing."""

    has_enumerate_support = True
    _gives_vectors = False

    @property
    def support(self) -> constraints.Constraint:
        """The positions."""
        return constraints.integer_interval(0, self._num_events - 1)

    @property
    def mean(self) -> Tensor:
        return self.probs.new_full(self._batch_shape, math.nan)

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    @property
    def variance(self) -> Tensor:
        return self.mean

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self._choose(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        logits, positions = self.logits, self._checked(value).long().unsqueeze(-1)
        if value.shape != self._batch_shape:
            logits, positions = ct.broadcast_tensors(logits, positions)
            positions = positions[..., :1]
        return logits.gather(-1, positions).squeeze(-1)

    def entropy(self) -> Tensor:
        return self._entropy_of_one_choice()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(ct.arange(self._num_events, device=self.probs.device), expand)
