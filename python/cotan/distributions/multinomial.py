"""The multinomial distribution."""

from __future__ import annotations

import cotan as ct
from cotan._C import Tensor
from cotan.distributions import constraints
from cotan.distributions._families import Choices
from cotan.distributions.utils import Shape, broadcast_all

__all__ = ["Multinomial"]


class Multinomial(Choices):
    """How often each category comes up in ``total_count`` draws."""

    def __init__(
        self,
        total_count: int = 1,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(total_count, int):
            raise NotImplementedError("Multinomial: total_count must be one int")
        self.total_count = total_count
        super().__init__(probs, logits, validate_args)

    @property
    def support(self) -> constraints.Constraint:
        """Counts that add up to at most ``total_count``."""
        return constraints.multinomial(self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        picks = self._choose((self.total_count, *sample_shape)).movedim(0, -1)
        counts = picks.new_zeros(self._extended_shape(sample_shape))
        return counts.scatter_add(-1, picks, ct.ones_like(picks)).to(self.probs.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        logits, value = broadcast_all(self.logits, self._checked(value))
        orders = (value.sum(-1) + 1).lgamma() - (value + 1).lgamma().sum(-1)
        return orders + (value * logits.masked_fill((value == 0) & logits.isinf(), 0)).sum(-1)
