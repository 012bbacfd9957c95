"""Student's t distribution."""

from __future__ import annotations

import math

import cotan as ct
from cotan._C import Tensor
from cotan.distributions import constraints
from cotan.distributions._families import LocationScale
from cotan.distributions.gamma import _standard_gamma
from cotan.distributions.utils import Operand, Shape, broadcast_all

__all__ = ["StudentT"]


class StudentT(LocationScale):
    """Student's t distribution with ``df`` degrees of freedom, moved and scaled."""

    arg_constraints = {"df": constraints.positive, **LocationScale.arg_constraints}

    def __init__(
        self,
        df: Operand,
        loc: Operand = 0.0,
        scale: Operand = 1.0,
        validate_args: bool | None = None,
    ) -> None:
        self.df, loc, scale = broadcast_all(df, loc, scale)
        super().__init__(loc, scale, validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc.masked_fill(self.df <= 1, math.nan)

    @property
    def variance(self) -> Tensor:
        df = self.df
        finite = self.scale.square() * df / (df - 2).masked_fill(df <= 2, 1)
        return finite.masked_fill(df <= 2, math.inf).masked_fill(df <= 1, math.nan)

    def entropy(self) -> Tensor:
        half = self.df / 2
        tails = (half + 0.5) * ((half + 0.5).digamma() - half.digamma())
        return self.scale.log() + tails + self._log_normalizer()

    def _draw(self, shape: Shape) -> Tensor:
        half = self.df / 2
        return (
            ct.randn(shape, dtype=half.dtype, device=half.device)
            * (_standard_gamma(half, shape) / half).rsqrt()
        )

    def _log_density(self, z: Tensor) -> Tensor:
        return -(self.df + 1) / 2 * (z.square() / self.df).log1p() - self._log_normalizer()

    def _log_normalizer(self) -> Tensor:
        half = self.df / 2
        return 0.5 * (math.pi * self.df).log() + half.lgamma() - (half + 0.5).lgamma()
