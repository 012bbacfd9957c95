"""Treating a batch of distributions as one."""

from __future__ import annotations

from typing import Any

import cotan as ct
from cotan._C import Tensor
from cotan.distributions import constraints
from cotan.distributions.distribution import Distribution
from cotan.distributions.utils import Shape, _sum_rightmost

__all__ = ["Independent"]


class Independent(Distribution):
    """Makes the last ``reinterpreted_batch_ndims`` axes of a batch part of its event."""

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        batch = base_distribution.batch_shape
        split = len(batch) - reinterpreted_batch_ndims
        if not 0 <= split <= len(batch):
            raise ct.ArgumentError(
                f"Independent: the batch {list(batch)} has no {reinterpreted_batch_ndims} axes"
            )
        self.base_dist = base_distribution
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        self.has_rsample = base_distribution.has_rsample
        super().__init__(
            batch[:split], batch[split:] + base_distribution.event_shape, validate_args
        )

    @property
    def support(self) -> constraints.Constraint:
        """That of the base, over more axes."""
        return constraints.independent(self.base_dist.support, self.reinterpreted_batch_ndims)

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def mode(self) -> Tensor:
        return self.base_dist.mode

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return _sum_rightmost(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return _sum_rightmost(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def _batched_attributes(self) -> dict[str, Any]:
        return {"base_dist": self.base_dist}
