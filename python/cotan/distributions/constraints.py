"""The sets that parameters and samples lie in."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import cotan as ct
from cotan._C import Tensor
from cotan.distributions.utils import Operand

__all__ = [
    "Constraint",
    "boolean",
    "dependent",
    "dependent_property",
    "greater_than",
    "greater_than_eq",
    "half_open_interval",
    "independent",
    "integer_interval",
    "interval",
    "is_dependent",
    "less_than",
    "lower_cholesky",
    "lower_triangular",
    "multinomial",
    "nonnegative",
    "nonnegative_integer",
    "one_hot",
    "positive",
    "positive_definite",
    "positive_integer",
    "real",
    "real_vector",
    "simplex",
    "square",
    "symmetric",
    "unit_interval",
]

_TOLERANCE = 1e-6  # of sums that should be 1, and of symmetry


class Constraint:
    """A set of values, each of which takes up the last ``event_dim`` axes of a tensor."""

    is_discrete = False
    event_dim = 0

    def check(self, value: Tensor) -> Tensor:
        """Which of the values are in the set."""
        raise NotImplementedError

    def __repr__(self) -> str:
        settings = [f"{k}={v}" for k, v in vars(self).items() if k not in vars(Constraint)]
        return f"{type(self).__name__}({', '.join(settings)})"


class _Named(Constraint):
    """A set that has no parameters."""

    def __init__(
        self,
        name: str,
        test: Callable[[Tensor], Tensor],
        event_dim: int = 0,
        is_discrete: bool = False,
    ) -> None:
        self._name, self._test = name, test
        self.event_dim, self.is_discrete = event_dim, is_discrete

    def check(self, value: Tensor) -> Tensor:
        return self._test(value)

    def __repr__(self) -> str:
        return self._name

    def __reduce__(self) -> str:
        return self._name


class _Dependent(Constraint):
    """Stands for a set that only an instance of the distribution knows."""

    def __init__(self, *, is_discrete: bool = False, event_dim: int = 0) -> None:
        self.is_discrete, self.event_dim = is_discrete, event_dim

    def __call__(self, **traits: Any) -> _Dependent:
        return _Dependent(**traits)

    def check(self, value: Tensor) -> Tensor:
        raise ct.ArgumentError("a dependent constraint cannot be checked")


dependent = _Dependent()


def dependent_property(fn: Callable[[Any], Any] | None = None, **traits: Any) -> Any:
    """Decorates a ``support`` that depends on the parameters."""
    return property if fn is None else property(fn)


def is_dependent(constraint: object) -> bool:
    """Whether only an instance of the distribution knows the set."""
    return isinstance(constraint, (_Dependent, property))


class independent(Constraint):
    """``base_constraint``, with more axes counted as part of one value."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        self.base_constraint = base_constraint
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        self.is_discrete = base_constraint.is_discrete
        self.event_dim = base_constraint.event_dim + reinterpreted_batch_ndims

    def check(self, value: Tensor) -> Tensor:
        holds = self.base_constraint.check(value)
        for _ in range(self.reinterpreted_batch_ndims):
            holds = holds.all(-1)
        return holds


class greater_than(Constraint):
    """(lower_bound, inf]."""

    def __init__(self, lower_bound: Operand) -> None:
        self.lower_bound = lower_bound

    def check(self, value: Tensor) -> Tensor:
        return value > self.lower_bound


class greater_than_eq(Constraint):
    """[lower_bound, inf]."""

    def __init__(self, lower_bound: Operand) -> None:
        self.lower_bound = lower_bound

    def check(self, value: Tensor) -> Tensor:
        return value >= self.lower_bound


class less_than(Constraint):
    """[-inf, upper_bound)."""

    def __init__(self, upper_bound: Operand) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return value < self.upper_bound


class _Range(Constraint):
    def __init__(self, lower_bound: Operand, upper_bound: Operand) -> None:
        self.lower_bound, self.upper_bound = lower_bound, upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value <= self.upper_bound)


class interval(_Range):
    """[lower_bound, upper_bound]."""


class half_open_interval(_Range):
    """[lower_bound, upper_bound)."""

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value < self.upper_bound)


class integer_interval(_Range):
    """The whole numbers in [lower_bound, upper_bound]."""

    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        within = super().check(value)
        return within & (value % 1 == 0) if value.is_floating_point() else within


class multinomial(Constraint):
    """Vectors of counts that add up to at most ``upper_bound``."""

    is_discrete = True
    event_dim = 1

    def __init__(self, upper_bound: int) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & (value.sum(-1) <= self.upper_bound)


def _is_simplex(x: Tensor) -> Tensor:
    # What was just divided by its sum has to pass, in a half type too.
    tolerance = _TOLERANCE if x.element_size() > 2 else 1e-2
    return (x >= 0).all(-1) & ((x.sum(-1) - 1).abs() < tolerance)


def _for_all_entries(holds: Tensor) -> Tensor:
    return holds.all(-1).all(-1)


def _is_square(x: Tensor) -> Tensor:
    return ct.full(x.shape[:-2], x.shape[-1] == x.shape[-2], device=x.device)


def _is_symmetric(x: Tensor) -> Tensor:
    if x.shape[-1] != x.shape[-2]:
        return _is_square(x)
    return _for_all_entries(x.isclose(x.mT, atol=_TOLERANCE))


def _is_positive_definite(x: Tensor) -> Tensor:
    if x.shape[-1] != x.shape[-2]:
        return _is_square(x)
    failures: Tensor = ct.linalg.cholesky_ex(x.detach())[1]
    return _is_symmetric(x) & (failures == 0)


def _is_lower_cholesky(x: Tensor) -> Tensor:
    return lower_triangular.check(x) & (x.diagonal(0, -2, -1) > 0).all(-1)


real = _Named("real", lambda x: x == x)
boolean = _Named("boolean", lambda x: (x == 0) | (x == 1), is_discrete=True)
one_hot = _Named("one_hot", lambda x: boolean.check(x).all(-1) & (x.sum(-1) == 1), 1, True)
simplex = _Named("simplex", _is_simplex, 1)
square = _Named("square", _is_square, 2)
symmetric = _Named("symmetric", _is_symmetric, 2)
positive_definite = _Named("positive_definite", _is_positive_definite, 2)
lower_triangular = _Named("lower_triangular", lambda x: _for_all_entries(x.tril() == x), 2)
lower_cholesky = _Named("lower_cholesky", _is_lower_cholesky, 2)
real_vector = independent(real, 1)
positive = greater_than(0.0)
nonnegative = greater_than_eq(0.0)
unit_interval = interval(0.0, 1.0)
nonnegative_integer = integer_interval(0, ct.inf)
positive_integer = integer_interval(1, ct.inf)
_positive_probability = _Named("_positive_probability", lambda x: (x > 0) & (x <= 1))
