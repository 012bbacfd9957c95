"""Functions with an inverse and a Jacobian, for ``TransformedDistribution``."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Any

import cotan as ct
from cotan._C import Tensor
from cotan.distributions import constraints
from cotan.distributions.utils import Operand, Shape, _sum_rightmost, broadcast_all
from cotan.nn import functional as F

__all__ = [
    "AbsTransform",
    "AffineTransform",
    "ComposeTransform",
    "ExpTransform",
    "IndependentTransform",
    "PowerTransform",
    "SigmoidTransform",
    "SoftmaxTransform",
    "SoftplusTransform",
    "TanhTransform",
    "Transform",
    "identity_transform",
]


class Transform:
    """A function from ``domain`` to ``codomain``.

    A subclass defines ``_call``, ``_inverse`` and ``log_abs_det_jacobian``. With ``cache_size=1``
    it keeps its latest argument and result, so that the way back is exact.
    """

    bijective = False
    domain: Any
    codomain: Any
    sign: Any  # of the slope, for a monotone function of each element

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ct.ArgumentError(f"cache_size must be 0 or 1, not {cache_size}")
        self._cache_size = cache_size
        self._latest: tuple[Any, Any] = (None, None)

    def __call__(self, x: Tensor) -> Tensor:
        y: Tensor = self._latest[1] if x is self._latest[0] else self._call(x)
        if self._cache_size:
            self._latest = x, y
        return y

    @property
    def inv(self) -> Transform:
        """The inverse function."""
        return _Inverse(self)

    @property
    def event_dim(self) -> int:
        """How many of the last axes make up one argument."""
        rank: int = self.domain.event_dim
        return rank

    def with_cache(self, cache_size: int = 1) -> Transform:
        """The same function with this ``cache_size``."""
        twin = copy.copy(self)
        Transform.__init__(twin, cache_size)
        return twin

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """``log |det dy/dx|``, where ``y`` is the result for ``x``."""
        raise NotImplementedError(f"{type(self).__name__} has no log_abs_det_jacobian")

    def forward_shape(self, shape: Shape) -> Shape:
        """The shape of the result, from that of the argument."""
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        """The shape of the argument, from that of the result."""
        return shape

    def __eq__(self, other: object) -> bool:
        """Whether they are of one class and have the same public attributes."""
        if type(self) is not type(other):
            return False
        names = [name for name in self.__dict__ if name[0] != "_"]
        return all(_is_same(getattr(self, name), getattr(other, name, None)) for name in names)

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    def _inv_call(self, y: Tensor) -> Tensor:
        x: Tensor = self._latest[0] if y is self._latest[1] else self._inverse(y)
        if self._cache_size:
            self._latest = x, y
        return x

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no inverse")


def _is_same(a: Any, b: Any) -> bool:
    if isinstance(a, Tensor) or isinstance(b, Tensor):
        return a is b or bool((a == b).all())
    return isinstance(a, constraints.Constraint) or bool(a == b)


def _over_more_axes(constraint: constraints.Constraint, count: int) -> constraints.Constraint:
    return constraints.independent(constraint, count) if count else constraint


class _Inverse(Transform):
    def __init__(self, forward: Transform) -> None:
        super().__init__()
        self.forward, self.bijective = forward, forward.bijective
        self.domain, self.codomain = forward.codomain, forward.domain

    @property
    def sign(self) -> Any:
        return self.forward.sign

    @property
    def inv(self) -> Transform:
        return self.forward

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self.forward.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Shape) -> Shape:
        return self.forward.inverse_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.forward.forward_shape(shape)

    def _call(self, x: Tensor) -> Tensor:
        return self.forward._inv_call(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.forward(y)


class ComposeTransform(Transform):
    """Each of ``parts`` in turn."""

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__()
        self.parts = [part.with_cache(cache_size) if cache_size else part for part in parts]
        self.bijective = all(part.bijective for part in parts)
        self.domain = self.codomain = constraints.real
        needed = gained = 0  # axes of the event: in the argument, and since
        for part in parts:
            needed = max(needed, part.domain.event_dim - gained)
            gained += part.codomain.event_dim - part.domain.event_dim
        if parts:
            first, last = parts[0].domain, parts[-1].codomain
            self.domain = _over_more_axes(first, needed - first.event_dim)
            self.codomain = _over_more_axes(last, needed + gained - last.event_dim)

    @property
    def sign(self) -> Any:
        """The product of those of the parts."""
        return math.prod([part.sign for part in self.parts])

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        changes, event_rank = [], self.domain.event_dim
        for position, part in enumerate(self.parts, 1):
            result, others = (
                y if position == len(self.parts) else part(x),
                event_rank - part.domain.event_dim,
            )
            changes.append(_sum_rightmost(part.log_abs_det_jacobian(x, result), others))
            x, event_rank = result, others + part.codomain.event_dim
        return sum(changes[1:], changes[0]) if changes else ct.zeros_like(x)

    def forward_shape(self, shape: Shape) -> Shape:
        for part in self.parts:
            shape = part.forward_shape(shape)
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        for part in reversed(self.parts):
            shape = part.inverse_shape(shape)
        return shape

    def _call(self, x: Tensor) -> Tensor:
        for part in self.parts:
            x = part(x)
        return x

    def _inverse(self, y: Tensor) -> Tensor:
        for part in reversed(self.parts):
            y = part.inv(y)
        return y


identity_transform = ComposeTransform([])


class IndependentTransform(ComposeTransform):
    """``base_transform``, with more axes counted as part of one argument."""

    def __init__(
        self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0
    ) -> None:
        super().__init__([base_transform], cache_size)
        self.base_transform = self.parts[0]
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        self.domain = _over_more_axes(self.domain, reinterpreted_batch_ndims)
        self.codomain = _over_more_axes(self.codomain, reinterpreted_batch_ndims)


class AffineTransform(Transform):
    """``loc + scale * x``."""

    bijective = True

    def __init__(
        self, loc: Operand, scale: Operand, event_dim: int = 0, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = loc, scale
        self.domain = self.codomain = _over_more_axes(constraints.real, event_dim)

    @property
    def sign(self) -> Operand:
        """That of ``scale``."""
        return self.scale.sign() if isinstance(self.scale, Tensor) else math.copysign(1, self.scale)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        slopes = broadcast_all(self.scale, x)[0]
        return _sum_rightmost(slopes.abs().log(), self.event_dim)

    def forward_shape(self, shape: Shape) -> Shape:
        return ct.broadcast_shapes(
            shape, *[getattr(x, "shape", ()) for x in (self.loc, self.scale)]
        )

    inverse_shape = forward_shape

    def _call(self, x: Tensor) -> Tensor:
        return x * self.scale + self.loc

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale


class PowerTransform(Transform):
    """``x ** exponent``."""

    domain = codomain = constraints.positive
    bijective = True

    def __init__(self, exponent: Operand, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        (self.exponent,) = broadcast_all(exponent)

    @property
    def sign(self) -> Tensor:
        """That of ``exponent``."""
        return self.exponent.sign()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.exponent.abs().log() + (self.exponent - 1) * x.log()

    def forward_shape(self, shape: Shape) -> Shape:
        return ct.broadcast_shapes(shape, self.exponent.shape)

    inverse_shape = forward_shape

    def _call(self, x: Tensor) -> Tensor:
        return x**self.exponent

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** self.exponent.to(y.dtype).reciprocal()


class _Increasing(Transform):
    domain = constraints.real
    bijective = True
    sign = 1


class ExpTransform(_Increasing):
    """``exp(x)``."""

    codomain = constraints.positive

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()


class SigmoidTransform(_Increasing):
    """``sigmoid(x)``, kept away from 0 and 1."""

    codomain = constraints.unit_interval

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return F.logsigmoid(x) + F.logsigmoid(-x)

    def _call(self, x: Tensor) -> Tensor:
        return _within_unit_interval(x.sigmoid())

    def _inverse(self, y: Tensor) -> Tensor:
        return _within_unit_interval(y).logit()


def _within_unit_interval(y: Tensor) -> Tensor:
    limits = ct.finfo(y.dtype)
    return y.clamp(limits.tiny, 1 - limits.eps)


class TanhTransform(_Increasing):
    """``tanh(x)``. Use ``cache_size=1``, as a result that has rounded to 1 has no inverse."""

    codomain = constraints.interval(-1.0, 1.0)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return math.log(4) + F.logsigmoid(2 * x) + F.logsigmoid(-2 * x)

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()


class SoftplusTransform(_Increasing):
    """``log(1 + exp(x))``."""

    codomain = constraints.positive

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return F.logsigmoid(x)

    def _call(self, x: Tensor) -> Tensor:
        return F.softplus(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()


class AbsTransform(Transform):
    """``|x|``. Its inverse gives the positive argument."""

    domain, codomain = constraints.real, constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Tensor:
        return y


class SoftmaxTransform(Transform):
    """The softmax along the last axis. Its inverse is the logarithm."""

    domain, codomain = constraints.real_vector, constraints.simplex

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()
