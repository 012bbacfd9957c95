"""The beta distribution."""

from __future__ import annotations

import cotan as ct
from cotan._C import Tensor
from cotan.distributions import constraints
from cotan.distributions.dirichlet import Dirichlet
from cotan.distributions.distribution import Distribution
from cotan.distributions.utils import Operand, Shape, broadcast_all

__all__ = ["Beta"]


class Beta(Distribution):
    """The first entry of a draw from ``Dirichlet([concentration1, concentration0])``."""

    arg_constraints = {
        "concentration1": constraints.positive,
        "concentration0": constraints.positive,
    }
    support = constraints.unit_interval
    has_rsample = True

    def __init__(
        self, concentration1: Operand, concentration0: Operand, validate_args: bool | None = None
    ) -> None:
        self.concentration1, self.concentration0 = broadcast_all(concentration1, concentration0)
        super().__init__(self.concentration1.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self._dirichlet.mean[..., 0]

    @property
    def mode(self) -> Tensor:
        return self._dirichlet.mode[..., 0]

    @property
    def variance(self) -> Tensor:
        return self._dirichlet.variance[..., 0]

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self._dirichlet.rsample(sample_shape)[..., 0]

    def log_prob(self, value: Tensor) -> Tensor:
        return self._dirichlet.log_prob(ct.stack([self._checked(value), 1 - value], -1))

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()

    @property
    def _dirichlet(self) -> Dirichlet:
        """The distribution of (x, 1 - x)."""
        return Dirichlet(ct.stack([self.concentration1, self.concentration0], -1), False)
