"""The log-normal distribution."""

from __future__ import annotations

from cotan._C import Tensor
from cotan.distributions.normal import Normal
from cotan.distributions.transformed_distribution import TransformedDistribution
from cotan.distributions.transforms import ExpTransform
from cotan.distributions.utils import Operand

__all__ = ["LogNormal"]


class LogNormal(TransformedDistribution):
    """The exponential of a draw from ``Normal(loc, scale)``."""

    arg_constraints = Normal.arg_constraints

    def __init__(self, loc: Operand, scale: Operand, validate_args: bool | None = None) -> None:
        super().__init__(Normal(loc, scale, validate_args), ExpTransform(), validate_args)

    @property
    def loc(self) -> Tensor:
        """The mean of the logarithm."""
        return self.base_dist.mean

    @property
    def scale(self) -> Tensor:
        """The standard deviation of the logarithm."""
        return self.base_dist.stddev

    @property
    def mean(self) -> Tensor:
        return (self.loc + self.scale.square() / 2).exp()

    @property
    def mode(self) -> Tensor:
        return (self.loc - self.scale.square()).exp()

    @property
    def variance(self) -> Tensor:
        return self.scale.square().expm1() * self.mean.square()

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc
