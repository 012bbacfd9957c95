"""Mixtures."""

from __future__ import annotations

from typing import Any

import cotan as ct
from cotan._C import Tensor
from cotan.distributions.categorical import Categorical
from cotan.distributions.distribution import Distribution
from cotan.distributions.utils import Shape

__all__ = ["MixtureSameFamily"]


class MixtureSameFamily(Distribution):
    """A draw from one of the components, which lie along the last axis of their batch."""

    def __init__(
        self,
        mixture_distribution: Categorical,
        component_distribution: Distribution,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(mixture_distribution, Categorical):
            raise ct.ArgumentError("MixtureSameFamily: mixture_distribution must be a Categorical")
        weights, components = mixture_distribution.param_shape, component_distribution.batch_shape
        pairs = zip(reversed(weights), reversed(components))
        if weights[-1:] != components[-1:] or any(a != b and 1 not in (a, b) for a, b in pairs):
            raise ct.ShapeError(
                f"MixtureSameFamily: the weights are {list(weights)}, but the components' batch is "
                f"{list(components)}"
            )
        batch_shape = ct.broadcast_shapes(weights, components)
        if batch_shape != components:
            component_distribution = component_distribution.expand(batch_shape)
        self.mixture_distribution = mixture_distribution.expand(batch_shape[:-1])
        self.component_distribution = component_distribution
        super().__init__(batch_shape[:-1], component_distribution.event_shape, validate_args)

    @property
    def support(self) -> Any:
        """That of the components, which check it."""
        return self.component_distribution.support

    @property
    def mean(self) -> Tensor:
        return self._average(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        offsets = self.component_distribution.mean - self.mean.unsqueeze(self._axis)
        return self._average(self.component_distribution.variance + offsets.square())

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        choices = self._over_events(self.mixture_distribution.sample(sample_shape).unsqueeze(-1))
        choices = choices.expand((*sample_shape, *self._batch_shape, 1, *self._event_shape))
        draws = self.component_distribution.sample(sample_shape)
        return draws.gather(self._axis, choices).squeeze(self._axis)

    def log_prob(self, x: Tensor) -> Tensor:
        each = self.component_distribution.log_prob(x.unsqueeze(self._axis))
        return (each + self.mixture_distribution.logits.log_softmax(-1)).logsumexp(-1)

    def cdf(self, x: Tensor) -> Tensor:
        return self._average(self.component_distribution.cdf(x.unsqueeze(self._axis)))

    @property
    def _axis(self) -> int:
        """That of the components, in their samples."""
        return -1 - len(self._event_shape)

    def _over_events(self, x: Tensor) -> Tensor:
        return x.reshape(*x.shape, *[1] * len(self._event_shape))

    def _average(self, values: Tensor) -> Tensor:
        return (self._over_events(self.mixture_distribution.probs) * values).sum(self._axis)

    def _batched_attributes(self) -> dict[str, Any]:
        return {
            "mixture_distribution": self.mixture_distribution,
            "component_distribution": self.component_distribution,
        }
