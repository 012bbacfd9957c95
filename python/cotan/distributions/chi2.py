"""The chi-squared distribution."""

from __future__ import annotations

from cotan._C import Tensor
from cotan.distributions.gamma import Gamma
from cotan.distributions.utils import Operand

__all__ = ["Chi2"]


class Chi2(Gamma):
    """The sum of the squares of ``df`` standard normal numbers."""

    def __init__(self, df: Operand, validate_args: bool | None = None) -> None:
        super().__init__(df / 2, 0.5, validate_args)

    @property
    def df(self) -> Tensor:
        """The degrees of freedom."""
        return 2 * self.concentration
