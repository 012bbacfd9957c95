"""The normal distribution of vectors."""

from __future__ import annotations

import math

import cotan as ct
from cotan._C import Tensor
from cotan.distributions import constraints
from cotan.distributions.distribution import Distribution
from cotan.distributions.utils import Shape, lazy_property

__all__ = ["MultivariateNormal"]


def _solve_lower(lower: Tensor, right: Tensor) -> Tensor:
    return ct.linalg.solve_triangular(lower, right, upper=False)


def _squared_distance(lower: Tensor, offset: Tensor) -> Tensor:
    """The squared Mahalanobis length of vectors, under the covariance ``lower @ lower.mT``."""
    if lower.ndim == 2:  # one solve serves them all
        columns = offset.reshape(-1, offset.shape[-1]).mT
        return _solve_lower(lower, columns).square().sum(0).reshape(offset.shape[:-1])
    return _solve_lower(lower, offset.unsqueeze(-1)).square().sum((-2, -1))


def _half_log_det(lower: Tensor) -> Tensor:
    return lower.diagonal(0, -2, -1).log().sum(-1)


class MultivariateNormal(Distribution):
    """Normal vectors of mean ``loc``. Give their covariance, its inverse or its Cholesky factor."""

    arg_constraints = {
        "loc": constraints.real_vector,
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }
    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        forms = {
            "covariance_matrix": covariance_matrix,
            "precision_matrix": precision_matrix,
            "scale_tril": scale_tril,
        }
        given = [(name, matrix) for name, matrix in forms.items() if matrix is not None]
        if len(given) != 1:
            raise ct.ArgumentError(f"MultivariateNormal: give exactly one of {', '.join(forms)}")
        name, matrix = given[0]
        if loc.ndim < 1 or matrix.shape[-2:] != loc.shape[-1:] * 2:
            raise ct.ShapeError(
                f"MultivariateNormal: loc is {list(loc.shape)} but {name} is {list(matrix.shape)}"
            )
        batch_shape = ct.broadcast_shapes(loc.shape[:-1], matrix.shape[:-2])
        self.loc = loc.expand((*batch_shape, -1))
        setattr(self, name, matrix.expand((*batch_shape, -1, -1)))
        super().__init__(batch_shape, loc.shape[-1:], validate_args)
        if name == "covariance_matrix":
            matrix = ct.linalg.cholesky(matrix)
        elif name == "precision_matrix":
            # Factored from the last axis back it is U @ U.mT, and the inverse of U.mT is lower.
            upper = ct.linalg.cholesky(matrix.flip(-2, -1)).flip(-2, -1)
            matrix = _solve_lower(
                upper.mT, ct.eye(loc.shape[-1], dtype=matrix.dtype, device=matrix.device)
            )
        self._unbroadcasted_scale_tril = matrix

    @lazy_property
    def scale_tril(self) -> Tensor:
        """The lower triangular L for which the covariance is ``L @ L.mT``."""
        return self._for_each(self._unbroadcasted_scale_tril)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        """The covariance."""
        return self._for_each(self._unbroadcasted_scale_tril @ self._unbroadcasted_scale_tril.mT)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance."""
        identity = ct.eye(self._event_shape[0], dtype=self.loc.dtype, device=self.loc.device)
        inverse = _solve_lower(self._unbroadcasted_scale_tril, identity)
        return self._for_each(inverse.mT @ inverse)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self._unbroadcasted_scale_tril.square().sum(-1).expand(self.loc.shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        rows = ct.randn(
            self._extended_shape(sample_shape), dtype=self.loc.dtype, device=self.loc.device
        ).unsqueeze(-2)
        return self.loc + (rows @ self._unbroadcasted_scale_tril.mT).squeeze(-2)

    def log_prob(self, value: Tensor) -> Tensor:
        distance = _squared_distance(
            self._unbroadcasted_scale_tril, self._checked(value) - self.loc
        )
        return -0.5 * distance - self._log_normalizer()

    def entropy(self) -> Tensor:
        return (self._log_normalizer() + self._event_shape[0] / 2).expand(self._batch_shape)

    def _log_normalizer(self) -> Tensor:
        constant = self._event_shape[0] / 2 * math.log(2 * math.pi)
        return _half_log_det(self._unbroadcasted_scale_tril) + constant

    def _for_each(self, matrix: Tensor) -> Tensor:
        return matrix.expand((*self._batch_shape, -1, -1))
