"""The Gumbel-softmax distribution, by Jang and by Maddison and others (2017)."""

from __future__ import annotations

import math

import cotan as ct
from cotan._C import Tensor
from cotan.distributions import constraints
from cotan.distributions._families import Choices
from cotan.distributions.utils import Operand, Shape, _standard_gumbel

__all__ = ["RelaxedOneHotCategorical"]


class RelaxedOneHotCategorical(Choices):
    """Vectors of probabilities that tend to one-hot draws as ``temperature`` falls."""

    support = constraints.simplex
    has_rsample = True

    def __init__(
        self,
        temperature: Operand,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)
        self.temperature = ct.as_tensor(
            temperature, dtype=self.logits.dtype, device=self.logits.device
        )

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noise = _standard_gumbel(
            self._extended_shape(sample_shape), self.logits.dtype, self.logits.device
        )
        return ((self.logits + noise) / self.temperature).softmax(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        logs, count = self._checked(value).log(), self._num_events
        shares = (self.logits - self.temperature * logs).log_softmax(-1)
        return math.lgamma(count) + (count - 1) * self.temperature.log() + (shares - logs).sum(-1)
