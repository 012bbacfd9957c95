"""The base of all distributions."""

from __future__ import annotations

import copy
from typing import Any, Self

import cotan as ct
from cotan._C import Tensor
from cotan.distributions import constraints
from cotan.distributions.utils import Shape, lazy_property

__all__ = ["Distribution"]

_SCALAR = ct.Size()


class Distribution:
    """A batch of distributions of one kind.

    A sample has the shape ``sample_shape + batch_shape + event_shape``. Parameters and the values
    given to ``log_prob`` are checked, unless ``validate_args`` is false.

    A subclass sets its parameters as attributes, names them in ``arg_constraints``, and then calls
    this ``__init__``.
    """

    has_rsample = False
    has_enumerate_support = False
    arg_constraints: Any = {}
    support: Any = None
    _validate_args = __debug__

    def __init__(
        self,
        batch_shape: Shape = _SCALAR,
        event_shape: Shape = _SCALAR,
        validate_args: bool | None = None,
    ) -> None:
        self._batch_shape = batch_shape if type(batch_shape) is ct.Size else ct.Size(batch_shape)
        self._event_shape = event_shape if type(event_shape) is ct.Size else ct.Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        if self._validate_args:
            self._validate_parameters()

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Turns the checks on or off wherever ``validate_args`` is not given."""
        if value not in (True, False):
            raise ct.ArgumentError(f"set_default_validate_args: {value!r} is not a bool")
        Distribution._validate_args = value

    @property
    def batch_shape(self) -> ct.Size:
        """The axes along which the distributions differ."""
        return self._batch_shape

    @property
    def event_shape(self) -> ct.Size:
        """The shape of one draw from one distribution."""
        return self._event_shape

    @property
    def mean(self) -> Tensor:
        """The expected value."""
        raise self._lacks("mean")

    @property
    def mode(self) -> Tensor:
        """The likeliest value."""
        raise self._lacks("mode")

    @property
    def variance(self) -> Tensor:
        """The variance of each element."""
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        """The square root of the variance."""
        return self.variance.sqrt()

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        """Draws that pass no gradient."""
        with ct.no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        """Draws that can be differentiated by the parameters, if ``has_rsample``."""
        raise self._lacks("rsample")

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density, or of the probability, at ``value``."""
        raise self._lacks("log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw that is at most ``value``."""
        raise self._lacks("cdf")

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of ``cdf``."""
        raise self._lacks("icdf")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every possible value, along a new first axis. Without ``expand``, batch axes are 1."""
        raise self._lacks("enumerate_support")

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        raise self._lacks("entropy")

    def perplexity(self) -> Tensor:
        """The exponential of the entropy."""
        return self.entropy().exp()

    def expand(self, batch_shape: Shape, _instance: Self | None = None) -> Self:
        """The same distributions, broadcast to ``batch_shape`` without a copy."""
        new = self._get_checked_instance(type(self), _instance)
        for name, value in self._batched_attributes().items():
            shape = value.shape if isinstance(value, Tensor) else value.batch_shape
            setattr(new, name, value.expand((*batch_shape, *shape[len(self._batch_shape) :])))
        new._batch_shape = ct.Size(batch_shape)
        return new

    def __repr__(self) -> str:
        shown = [
            f"{name}: {value.shape if isinstance(value, Tensor) and value.numel() != 1 else value}"
            for name, value in self._batched_attributes().items()
        ]
        return f"{type(self).__name__}({', '.join(shown)})"

    def _batched_attributes(self) -> dict[str, Any]:
        """The tensors and the inner distributions whose first axes are this one's batch."""
        own = self.__dict__
        return {name: own[name] for name in self.arg_constraints if name in own}

    def _lacks(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {name}")

    def _validate_parameters(self) -> None:
        own = self.__dict__
        for name, constraint in self.arg_constraints.items():
            if name not in own and isinstance(getattr(type(self), name, None), lazy_property):
                continue  # it follows from another
            if constraints.is_dependent(constraint):
                continue
            if not constraint.check(getattr(self, name)).all():
                raise ct.ArgumentError(
                    f"{type(self).__name__}: the parameter {name} has values outside {constraint}"
                    ", or NaN"
                )

    def _enumerated(self, values: Tensor, expand: bool) -> Tensor:
        """What ``enumerate_support`` returns for these values."""
        count, ones = len(values), [1] * len(self._batch_shape)
        values = values.reshape(count, *ones, *self._event_shape)
        return values.expand(self._extended_shape([count])) if expand else values

    def _checked(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return value

    # Subclasses that were written for PyTorch call the rest.

    def _extended_shape(self, sample_shape: Shape = ()) -> ct.Size:
        if not sample_shape and not self._event_shape:
            return self._batch_shape
        return ct.Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def _get_checked_instance(self, cls: type, _instance: Self | None = None) -> Self:
        if _instance is None:
            return copy.copy(self)
        _instance.__dict__.update(self.__dict__ | _instance.__dict__)
        return _instance

    def _validate_sample(self, value: Tensor) -> None:
        name = type(self).__name__
        if not isinstance(value, Tensor):
            raise ct.ArgumentError(
                f"{name}: the value must be a tensor, not {type(value).__name__}"
            )
        given, expected = value.shape, self._extended_shape()
        if given != expected and not self._fits(given):
            raise ct.ShapeError(
                f"{name}: a value of shape {list(given)} does not fit the batch shape "
                f"{list(self._batch_shape)} and the event shape {list(self._event_shape)}"
            )
        support = self.support
        if support is not None and not support.check(value).all():
            raise ct.ArgumentError(f"{name}: the value is outside the support, {support}")

    def _fits(self, shape: Shape) -> bool:
        split = len(shape) - len(self._event_shape)
        pairs = zip(reversed(shape[:split]), reversed(self._batch_shape))
        return shape[split:] == self._event_shape and all(a == b or 1 in (a, b) for a, b in pairs)
