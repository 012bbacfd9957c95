"""Linear algebra on batches of matrices, which are the last two axes of a tensor."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, SupportsIndex

from cotan._C import Tensor, ops
from cotan._C.ops import (
    cholesky,
    cholesky_ex,
    eigh,
    eigvalsh,
    householder_product,
    inv_ex,
    lu_solve,
    matmul,
    matrix_exp,
    matrix_power,
    multi_dot,
    solve,
    solve_ex,
    solve_triangular,
    svdvals,
    vecdot,
)
from cotan._checks import checked_tensor
from cotan._dtypes import DTypeLike, int64
from cotan._errors import ArgumentError, LinAlgError, ShapeError
from cotan._old_linalg import require_pivoting
from cotan._results import result_class
from cotan._spellings import accepts_spellings
from cotan._types import Ints, Real, Tensors

if TYPE_CHECKING:
    from cotan._C.ops import PLU, QR, LuPivotsInfo, SignLogabsdet

__all__ = [
    "LinAlgError",
    "cholesky",
    "cholesky_ex",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eigh",
    "eigvalsh",
    "householder_product",
    "inv",
    "inv_ex",
    "lstsq",
    "lu",
    "lu_factor",
    "lu_factor_ex",
    "lu_solve",
    "matmul",
    "matrix_exp",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "multi_dot",
    "norm",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_ex",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensorinv",
    "tensorsolve",
    "vander",
    "vecdot",
    "vector_norm",
]

svd = ops.linalg_svd

_Order = Literal["fro", "nuc"]


# These three are ops, whose operand PyTorch calls `A` here and `input` elsewhere.
def det(A: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The determinant of each square matrix."""
    return ops.det(A, out=out)


def slogdet(A: Tensor, *, out: Tensors | None = None) -> SignLogabsdet:
    """The sign of each determinant, and the logarithm of its absolute value."""
    return ops.slogdet(A, out=out)


def inv(A: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse of each square matrix. A singular one is a ``LinAlgError``."""
    return ops.inverse(A, out=out)


@accepts_spellings
def vector_norm(
    x: Tensor,
    ord: Real = 2,
    dim: Ints | None = None,
    keepdim: bool = False,
    *,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The ``ord``-norm over ``dim``, or over all elements. ``ord`` may be infinite or negative."""
    return ops.vector_norm(x, ord, dim, keepdim, dtype=dtype, out=out)


@accepts_spellings
def matrix_norm(
    input: Tensor,
    ord: Real | _Order = "fro",
    dim: Sequence[SupportsIndex] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """A norm of the matrices in ``dim``: ``"fro"``, ``"nuc"``, or 1, 2 or inf of either sign."""
    axes = list(dim)
    if len(axes) != 2 or checked_tensor("matrix_norm", "input", input).ndim < 2:
        raise ShapeError(f"matrix_norm: dim={dim} names no matrices in {list(input.shape)}")
    if ord == "fro":
        return ops.vector_norm(input, 2, axes, keepdim, dtype=dtype, out=out)
    if ord == "nuc":
        return ops.nuclear_norm(input, axes, keepdim, dtype=dtype, out=out)
    if isinstance(ord, str):
        raise ArgumentError(f"matrix_norm: ord={ord!r} is no norm of a matrix")
    return ops.matrix_norm(input, ord, axes, keepdim, dtype=dtype, out=out)


@accepts_spellings
def norm(
    input: Tensor,
    ord: Real | _Order | None = None,
    dim: Ints | None = None,
    keepdim: bool = False,
    *,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """A vector norm over one axis, or a matrix norm over two. By default, the 2-norm of it all."""
    if ord is None:
        return vector_norm(input, 2, dim, keepdim, dtype=dtype, out=out)
    rank = checked_tensor("norm", "input", input).ndim
    given = range(rank) if dim is None else dim if isinstance(dim, Sequence) else [dim]
    axes = [operator.index(axis) for axis in given]
    if len(axes) == 2:
        return matrix_norm(input, ord, axes, keepdim, dtype=dtype, out=out)
    if len(axes) != 1 or isinstance(ord, str):
        raise ArgumentError(f"norm: ord={ord!r} is no norm over {len(axes)} axes")
    return vector_norm(input, ord, axes, keepdim, dtype=dtype, out=out)


def cond(input: Tensor, p: Real | _Order | None = None, *, out: Tensor | None = None) -> Tensor:
    """The condition number of each matrix in the ``p``-norm, which is by default the 2-norm."""
    if p is None or p in (2, -2):
        values = svdvals(input)
        if values.shape[-1] == 0:
            return ops.sum(values, -1, out=out)
        first, last = values[..., 0], values[..., -1]
        return ops.div(last, first, out=out) if p == -2 else ops.div(first, last, out=out)
    inverse, info = inv_ex(input)
    inverse_norm = matrix_norm(inverse.masked_fill(info[..., None, None] != 0, 0), p)
    return ops.where(info == 0, matrix_norm(input, p) * inverse_norm, math.inf, out=out)


@accepts_spellings
def cross(input: Tensor, other: Tensor, *, dim: int = -1, out: Tensor | None = None) -> Tensor:
    """The cross products of the vectors along ``dim``, which has size 3."""
    return ops.cross(input, other, dim, out=out)


def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """A view of the diagonal of each matrix."""
    return ops.diagonal(A, offset, dim1, dim2)


def vander(x: Tensor, N: int | None = None) -> Tensor:
    """A row for each element, with its powers from 0 to ``N - 1``."""
    return ops.vander(x, N, True)


def qr(
    A: Tensor, mode: Literal["reduced", "complete", "r"] = "reduced", *, out: Tensors | None = None
) -> QR:
    """Orthonormal columns and an upper triangle whose product is ``A``.

    ``"complete"`` gives a square ``Q``, and ``"r"`` an empty one.
    """
    if mode not in ("reduced", "complete", "r"):
        raise ArgumentError(f"qr: mode must be 'reduced', 'complete' or 'r', not {mode!r}")
    factors = ops.qr(A, mode != "complete", out=out)
    return factors._replace(Q=A.new_empty(0)) if mode == "r" else factors


def lu_factor_ex(
    A: Tensor, *, pivot: bool = True, check_errors: bool = False, out: Tensors | None = None
) -> LuPivotsInfo:
    """As ``lu_factor``. A singular matrix is no error, but has an ``info`` that is not 0."""
    require_pivoting("lu_factor", pivot)
    return ops.lu_factor_ex(A, check_errors=check_errors, out=out)


def lu_factor(A: Tensor, *, pivot: bool = True) -> Any:
    """Both triangles of the LU factorization in one matrix, and LAPACK's pivots."""
    return result_class("LU, pivots")(*lu_factor_ex(A, pivot=pivot, check_errors=True)[:2])


def lu(A: Tensor, *, pivot: bool = True, out: Tensors | None = None) -> PLU:
    """The factors of ``A``: a permutation, a lower triangle with a unit diagonal, an upper one."""
    both, pivots, _ = lu_factor_ex(A, pivot=pivot)
    return ops.lu_unpack(both, pivots, out=out)


def pinv(
    A: Tensor,
    rcond: Real | None = None,
    hermitian: bool = False,
    *,
    atol: Real | None = None,
    rtol: Real | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The pseudoinverse, from the singular values that ``matrix_rank`` counts.

    ``rcond`` is another name for ``rtol``.
    """
    if rcond is not None and rtol is not None:
        raise TypeError("pinv() got both 'rcond' and 'rtol'")
    return ops.pinv(
        A, atol=atol, rtol=rtol if rcond is None else rcond, hermitian=hermitian, out=out
    )


def matrix_rank(
    A: Tensor,
    tol: Real | None = None,
    hermitian: bool = False,
    *,
    atol: Real | None = None,
    rtol: Real | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """How many singular values are above both ``atol`` and ``rtol`` times the greatest.

    Without either, ``rtol`` is the longer side times the dtype's epsilon. ``tol`` stands for
    ``atol`` with an ``rtol`` of 0.
    """
    if tol is not None:
        if atol is not None or rtol is not None:
            raise TypeError("matrix_rank() takes 'tol', or else 'atol' and 'rtol'")
        atol, rtol = tol, 0
    return ops.matrix_rank(A, atol=atol, rtol=rtol, hermitian=hermitian, out=out)


class _LeastSquares(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def lstsq(
    A: Tensor,
    B: Tensor,
    rcond: float | None = None,
    *,
    driver: Literal["gels", "gelsy", "gelsd", "gelss"] | None = None,
) -> _LeastSquares:
    """The ``X`` of least norm among those that bring ``A @ X`` closest to ``B``.

    It always comes from the singular values. As in PyTorch, ``driver`` decides which of the other
    results are empty.
    """
    if driver not in (None, "gels", "gelsy", "gelsd", "gelss"):
        raise ArgumentError(f"lstsq: {driver!r} is no driver")
    rcond = 0 if driver == "gels" else rcond if rcond is None or rcond >= 0 else None
    inverse = pinv(A, rcond)
    is_vector = checked_tensor("lstsq", "B", B).ndim == 1 or B.shape == A.shape[:-1]
    columns = B[..., None] if is_vector else B
    solution = inverse @ columns
    rows, unknowns = A.shape[-2:]
    rank = A.new_empty(0, dtype=int64) if driver == "gels" else matrix_rank(A, rtol=rcond)
    has_residuals = driver not in (None, "gelsy") and rows > unknowns
    has_residuals = has_residuals and (driver == "gels" or bool((rank == unknowns).all()))
    return _LeastSquares(
        solution[..., 0] if is_vector else solution,
        (A @ solution - columns).square().sum(-2) if has_residuals else A.new_empty(0),
        rank,
        svdvals(A.detach()) if driver in ("gelsd", "gelss") else A.new_empty(0),
    )


def _as_square(function: str, A: Tensor, row_axes: int) -> Tensor:
    rows = math.prod(A.shape[:row_axes])
    if rows != math.prod(A.shape[row_axes:]):
        raise ShapeError(f"{function}: {list(A.shape)} is not square when cut at axis {row_axes}")
    return A.reshape(rows, rows)


def tensorinv(A: Tensor, ind: int = 2) -> Tensor:
    """The inverse of ``A`` as a matrix whose rows are its first ``ind`` axes."""
    if ind < 1:
        raise ArgumentError(f"tensorinv: ind must be positive, not {ind}")
    return inv(_as_square("tensorinv", A, ind)).reshape(*A.shape[ind:], *A.shape[:ind])


def tensorsolve(A: Tensor, B: Tensor, dims: Sequence[int] | None = None) -> Tensor:
    """The ``X`` with ``tensordot(A, X, X.ndim) == B``, once ``dims`` of ``A`` are moved last."""
    moved = A.movedim(dims, range(-len(dims), 0)) if dims else A
    return solve(_as_square("tensorsolve", moved, B.ndim), B.flatten()).reshape(
        moved.shape[B.ndim :]
    )


if not TYPE_CHECKING:

    def __getattr__(name):
        reason = ": its results are complex. For a symmetric matrix, use eigh or eigvalsh"
        reason *= name in ("eig", "eigvals")
        raise AttributeError(f"module 'cotan.linalg' has no attribute {name!r}{reason}")
