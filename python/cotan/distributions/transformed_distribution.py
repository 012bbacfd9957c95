"""The distribution of a function of a draw."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cotan as ct
from cotan._C import Tensor
from cotan.distributions import constraints
from cotan.distributions.distribution import Distribution
from cotan.distributions.independent import Independent
from cotan.distributions.transforms import ComposeTransform, Transform
from cotan.distributions.utils import Operand, Shape, _sum_rightmost

__all__ = ["TransformedDistribution"]


class TransformedDistribution(Distribution):
    """Draws from ``base_distribution``, put through each of ``transforms`` in turn."""

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self.transforms = [transforms] if isinstance(transforms, Transform) else list(transforms)
        if not all(isinstance(transform, Transform) for transform in self.transforms):
            raise ct.ArgumentError("TransformedDistribution: each transform must be a Transform")
        base, whole = base_distribution, ComposeTransform(self.transforms)
        event_rank, needed = len(base.event_shape), whole.domain.event_dim
        shape = whole.forward_shape(base._extended_shape())
        drawn = whole.inverse_shape(shape)  # larger, if a transform's parameters broadcast it
        if tuple(drawn) != base._extended_shape():
            base = base.expand(drawn[: len(drawn) - event_rank])
        self.base_dist = Independent(base, needed - event_rank) if needed > event_rank else base
        self.has_rsample = base.has_rsample
        split = len(shape) - whole.codomain.event_dim - max(event_rank - needed, 0)
        super().__init__(shape[:split], shape[split:], validate_args)

    @property
    def support(self) -> Any:
        """The codomain of the last transform."""
        last = self.transforms[-1].codomain if self.transforms else self.base_dist.support
        more = len(self._event_shape) - last.event_dim
        return constraints.independent(last, more) if more else last

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        with ct.no_grad():
            return self._forward(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self._forward(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        y, event_rank, changes = self._checked(value), len(self._event_shape), []
        for transform in reversed(self.transforms):
            x, others = transform.inv(y), event_rank - transform.codomain.event_dim
            changes.append(_sum_rightmost(transform.log_abs_det_jacobian(x, y), others))
            y, event_rank = x, others + transform.domain.event_dim
        return self.base_dist.log_prob(y) - sum(changes)

    def cdf(self, value: Tensor) -> Tensor:
        return self._mirrored(self.base_dist.cdf(ComposeTransform(self.transforms).inv(value)))

    def icdf(self, value: Tensor) -> Tensor:
        return self._forward(self.base_dist.icdf(self._mirrored(value)))

    def _forward(self, x: Tensor) -> Tensor:
        return ComposeTransform(self.transforms)(x)

    def _mirrored(self, p: Tensor) -> Tensor:
        """``1 - p`` where the transforms reverse the order."""
        sign: Operand = ComposeTransform(self.transforms).sign
        return p * sign + (1 - sign) / 2

    def _batched_attributes(self) -> dict[str, Any]:
        return {"base_dist": self.base_dist}
