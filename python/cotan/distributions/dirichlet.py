"""The Dirichlet distribution."""

from __future__ import annotations

import cotan as ct
from cotan._C import Tensor, ops
from cotan.distributions import constraints
from cotan.distributions.distribution import Distribution
from cotan.distributions.utils import Shape

__all__ = ["Dirichlet"]


def _log_beta(concentration: Tensor) -> Tensor:
    return concentration.lgamma().sum(-1) - concentration.sum(-1).lgamma()


class Dirichlet(Distribution):
    """Probability vectors, of a density in proportion to ``prod(x ** (concentration - 1))``."""

    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}
    support = constraints.simplex
    has_rsample = True

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if concentration.ndim == 0:
            raise ct.ShapeError("Dirichlet: the concentration needs at least one axis")
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, True)

    @property
    def mode(self) -> Tensor:
        excess = (self.concentration - 1).clamp(min=0)
        is_hollow = (self.concentration < 1).all(-1, True)  # then every corner is a peak
        excess = ct.where(
            is_hollow & (ct.arange(excess.shape[-1], device=excess.device) == 0), 1, excess
        )
        return excess / excess.sum(-1, True)

    @property
    def variance(self) -> Tensor:
        mean = self.mean
        return mean * (1 - mean) / (self.concentration.sum(-1, True) + 1)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        # Gamma draws of a small shape a underflow. Their logarithms, from those of a + 1, do not.
        shapes = self.concentration.double().expand(self._extended_shape(sample_shape))
        logs = (
            ops.standard_gamma(shapes + 1).log()
            - shapes.new_empty(shapes.shape).exponential_() / shapes
        )
        limits = ct.finfo(self.concentration.dtype)
        return logs.softmax(-1).to(self.concentration.dtype).clamp(limits.tiny, 1 - limits.eps / 2)

    def log_prob(self, value: Tensor) -> Tensor:
        powers = ct.xlogy(self.concentration - 1, self._checked(value))
        return powers.sum(-1) - _log_beta(self.concentration)

    def entropy(self) -> Tensor:
        return _log_beta(self.concentration) - ((self.concentration - 1) * self._mean_log()).sum(-1)

    def _mean_log(self) -> Tensor:
        return self.concentration.digamma() - self.concentration.sum(-1, True).digamma()
