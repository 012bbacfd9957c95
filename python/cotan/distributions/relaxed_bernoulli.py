"""The continuous relaxation of a Bernoulli draw, by Maddison and others (2017)."""

from __future__ import annotations

import cotan as ct
from cotan._C import Tensor
from cotan.distributions import constraints
from cotan.distributions._families import Trials
from cotan.distributions.utils import (
    Operand,
    Shape,
    _open_uniform,
    clamp_probs,
)
from cotan.nn import functional as F

__all__ = ["RelaxedBernoulli"]


class RelaxedBernoulli(Trials):
    """Numbers in (0, 1) that tend to Bernoulli draws as ``temperature`` falls."""

    support = constraints.unit_interval
    has_rsample = True

    def __init__(
        self,
        temperature: Operand,
        probs: Operand | None = None,
        logits: Operand | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)
        self.temperature = ct.as_tensor(temperature, dtype=self._dtype, device=self._device)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noise = _open_uniform(self._extended_shape(sample_shape), self._dtype, self._device).logit()
        return clamp_probs(((self.logits + noise) / self.temperature).sigmoid())

    def log_prob(self, value: Tensor) -> Tensor:
        value = clamp_probs(self._checked(value))
        noise = self.temperature * value.logit() - self.logits
        slope = self.temperature.log() - value.log() - (-value).log1p()
        return F.logsigmoid(noise) + F.logsigmoid(-noise) + slope
