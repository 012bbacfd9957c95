"""The older spellings of some of ``linalg``."""

from __future__ import annotations

from typing import Any

from cotan._C import Tensor, ops
from cotan._errors import ArgumentError
from cotan._methods import tensor_method
from cotan._results import result_class

__all__ = ["lu", "lu_solve", "pca_lowrank", "pinverse", "svd_lowrank", "triangular_solve"]


@tensor_method
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """``linalg.pinv`` with the relative tolerance ``rcond``."""
    return ops.pinv(input, rtol=rcond)


@tensor_method
def triangular_solve(
    input: Tensor,
    A: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
) -> Any:
    """``linalg.solve_triangular(A, input)``, and a copy of ``A``."""
    solution = ops.solve_triangular(
        A.mT if transpose else A, input, upper=upper != transpose, unitriangular=unitriangular
    )
    copy = A.expand(*solution.shape[:-2], -1, -1).clone()
    return result_class("solution, cloned_coefficient")(solution, copy)


def require_pivoting(function: str, pivot: bool) -> None:
    if not pivot:
        raise NotImplementedError(f"{function}: pivot=False is not implemented")


@tensor_method
def lu(A: Tensor, pivot: bool = True, get_infos: bool = False) -> tuple[Tensor, ...]:
    """``linalg.lu_factor``, or with ``get_infos`` ``linalg.lu_factor_ex``."""
    require_pivoting("lu", pivot)
    return ops.lu_factor_ex(A, check_errors=not get_infos)[: 3 if get_infos else 2]


@tensor_method
def lu_solve(input: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    """``linalg.lu_solve``, with the right-hand sides first."""
    return ops.lu_solve(LU_data, LU_pivots, input)


def svd_lowrank(
    A: Tensor, q: int | None = 6, niter: int | None = 2, M: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Estimates of the first ``q`` singular values and vectors of ``A - M``, as ``U, S, V``.

    They come from a random subspace, which each of ``niter`` rounds brings closer to theirs.
    """
    matrices = A if M is None else A - M
    probes = matrices.new_empty(matrices.shape[-1], 6 if q is None else q).normal_()
    basis = ops.qr(matrices @ probes).Q
    for _ in range(2 if niter is None else niter):
        basis = ops.qr(matrices @ ops.qr(matrices.mT @ basis).Q).Q
    u, values, v = ops.svd(basis.mT @ matrices)
    return basis @ u, values, v


def pca_lowrank(
    A: Tensor, q: int | None = None, center: bool = True, niter: int = 2
) -> tuple[Tensor, Tensor, Tensor]:
    """``svd_lowrank`` of rows of samples less their mean, whose principal directions are ``V``."""
    most = min(A.shape[-2:])
    q = min(6, most) if q is None else q
    if not 0 <= q <= most or niter < 0:
        raise ArgumentError(f"pca_lowrank: q must be from 0 to {most}, and niter at least 0")
    return svd_lowrank(A, q, niter, A.mean(-2, True) if center else None)
