"""Bases for the distributions that take the same parameters."""

from __future__ import annotations

import math

import cotan as ct
from cotan._C import Tensor
from cotan.distributions import constraints
from cotan.distributions.distribution import Distribution
from cotan.distributions.utils import (
    Operand,
    Shape,
    _one_of,
    broadcast_all,
    lazy_property,
    logits_to_probs,
    probs_to_logits,
)
from cotan.nn import functional as F


class LocationScale(Distribution):
    """``loc + scale * z``. A subclass describes z."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True

    def __init__(self, loc: Operand, scale: Operand, validate_args: bool | None = None) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        super().__init__(self.loc.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.loc + self._draw(self._extended_shape(sample_shape)) * self.scale

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_density(self._standardized(value)) - self.scale.log()

    def _standardized(self, value: Tensor) -> Tensor:
        return (self._checked(value) - self.loc) / self.scale

    def _draw(self, shape: Shape) -> Tensor:
        raise NotImplementedError

    def _log_density(self, z: Tensor) -> Tensor:
        raise NotImplementedError


class Trials(Distribution):
    """Is about trials whose chance of success is given as ``probs`` or as ``logits``."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}

    def __init__(
        self,
        probs: Operand | None = None,
        logits: Operand | None = None,
        validate_args: bool | None = None,
    ) -> None:
        (given,) = broadcast_all(_one_of(probs, logits))
        setattr(self, "logits" if probs is None else "probs", given)
        self._dtype, self._device = given.dtype, given.device
        super().__init__(given.shape, validate_args=validate_args)

    @lazy_property
    def logits(self) -> Tensor:
        """The logarithm of the odds of a success."""
        return probs_to_logits(self.probs, is_binary=True)

    @lazy_property
    def probs(self) -> Tensor:
        """The probability of a success."""
        return logits_to_probs(self.logits, is_binary=True)

    @property
    def param_shape(self) -> ct.Size:
        """The shape of ``probs``."""
        return self._batch_shape


class CountedTrials(Trials):
    """Also has a ``total_count``."""

    def __init__(
        self,
        total_count: Operand = 1,
        probs: Operand | None = None,
        logits: Operand | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given, count = broadcast_all(_one_of(probs, logits), total_count)
        self.total_count = count.to(given.dtype)
        super().__init__(
            None if probs is None else given, given if probs is None else None, validate_args
        )

    def _log_chance(self, successes: Tensor, failures: Tensor) -> Tensor:
        """That of one sequence of trials."""
        logits = self.logits
        return successes * F.logsigmoid(logits) + failures * F.logsigmoid(-logits)


class Choices(Distribution):
    """Is about categories, whose weights are given as ``probs`` or as ``logits``."""

    arg_constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}
    _gives_vectors = True

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = _one_of(probs, logits)
        if not isinstance(given, Tensor) or given.ndim == 0:
            raise ct.ArgumentError(
                f"{type(self).__name__} needs a tensor with an axis of categories"
            )
        if probs is None:
            self.logits = given.log_softmax(-1)
        else:
            self.probs = given / given.sum(-1, True)
        shape = given.shape
        self._num_events = shape[-1]
        super().__init__(
            shape[:-1], shape[-1:] if self._gives_vectors else shape[:0], validate_args
        )

    @lazy_property
    def logits(self) -> Tensor:
        """The logarithms of the probabilities."""
        return probs_to_logits(self.probs)

    @lazy_property
    def probs(self) -> Tensor:
        """The probability of each category, along the last axis."""
        return logits_to_probs(self.logits)

    @property
    def param_shape(self) -> ct.Size:
        """The shape of ``probs``."""
        return self._batch_shape + (self._num_events,)  # noqa: RUF005

    def _choose(self, sample_shape: Shape) -> Tensor:
        rows = self.probs.reshape(-1, self._num_events)
        picks = rows.multinomial(math.prod(sample_shape), True)
        return picks.t().reshape((*sample_shape, *self._batch_shape))

    def _entropy_of_one_choice(self) -> Tensor:
        probs = self.probs
        return -(probs * self.logits.masked_fill(probs == 0, 0)).sum(-1)
