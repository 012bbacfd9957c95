"""Matrices are drawn small and moved along the diagonal, which keeps them well conditioned."""

import math

import numpy as np

import cotan as ct

from .rows import FLOATS, NUMBERS, Case, T, row


def M(*shape):
    return T(*shape, low=-1, high=1)


def mt(x):
    return x.swapaxes(-1, -2)


def triangle(x, upper, strict=False):
    library = np if isinstance(x, np.ndarray) else ct
    return library.triu(x, int(strict)) if upper else library.tril(x, -int(strict))


def dominant(x):
    """Its diagonal is apart from 0 and in no order. Every float dtype holds the sums exactly."""
    if x.ndim < 2:
        return x
    shift = np.eye(*x.shape[-2:]) * np.resize([4, 7, 2], x.shape[-1])
    return x + (shift if isinstance(x, np.ndarray) else ct.tensor(shift).to(x.dtype))


def swapping(x):
    """The same with its rows reversed, so that elimination must swap them."""
    x = dominant(x)
    return x if x.ndim < 2 else x[..., ::-1, :] if isinstance(x, np.ndarray) else x.flip(-2)


def symmetric(x):
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        return x
    return dominant(triangle(x, False) + mt(triangle(x, False, strict=True)))


def matrix_row(name, prepare, reference, *cases, place=0, finish=None, **options):
    """The op and the reference get `prepare` of one argument, and `finish` gets their results."""

    def around(op):
        def call(*args, **kwargs):
            result = op(*args[:place], prepare(args[place]), *args[place + 1 :], **kwargs)
            return finish(*result) if finish else result

        return call

    row(name, around(reference), *cases, **{"takes": FLOATS, "around": around, **options})


def no_errors(a):
    return np.zeros(a.shape[:-2], np.int32)


NOT_SQUARE = Case(M(2, 3)).raises(ct.ShapeError)
SQUARES = Case(M(3, 3)), Case(M(2, 2, 2)), Case(M(0, 0)), Case(M(0, 2, 2)), NOT_SQUARE
RECTANGLES = (*(Case(M(*shape)) for shape in [(3, 3), (2, 3, 2), (2, 3), (0, 2)]),)
NO_MATRIX = Case(M(3)).raises(ct.ShapeError)


def solve_triangular(a, b, upper, unitriangular=False, left=True):
    a = triangle(a, upper, unitriangular) + unitriangular * np.eye(a.shape[-1])
    return solve(a, b, left)


def solve(a, b, left=True):
    if b.shape == a.shape[:-1]:
        return np.linalg.solve(a, b[..., None])[..., 0]
    return np.linalg.solve(a, b) if left else mt(np.linalg.solve(mt(a), mt(b)))


def misfit(*args, **kwargs):
    return Case(M(2, 2), M(3, 1), *args, **kwargs).raises(ct.ShapeError)


matrix_row(
    "solve_triangle",
    dominant,
    solve_triangular,
    Case(M(3, 3), T(3, 2), True, False),
    Case(M(2, 2, 2), T(2, 2, 1), False, True),
    misfit(True, True),
)
matrix_row(
    "solve_triangular",
    dominant,
    solve_triangular,
    Case(M(3, 3), T(2, 3, 2), upper=False),
    Case(M(2, 2, 2), T(3, 2), upper=True, left=False, unitriangular=True),
    misfit(upper=True),
)
matrix_row(
    "solve_square",
    swapping,
    lambda a, b, check: (solve(a, b), no_errors(a)),
    Case(M(3, 3), T(3, 2), True),
    misfit(True),
)
matrix_row("solve_ex", swapping, lambda a, b: (solve(a, b), no_errors(a)), Case(M(2, 2, 2), T(2)))
matrix_row(
    "solve",
    swapping,
    solve,
    Case(M(3, 3), T(3)),
    Case(M(2, 3, 3), T(2, 3)),
    Case(M(2, 2), T(3, 2, 2)),
    Case(M(2, 1, 2, 2), T(3, 1, 2), left=False),
    Case(M(0, 0), T(0, 2)),
    misfit(),
)
matrix_row("inv_ex", swapping, lambda a: (np.linalg.inv(a), no_errors(a)), SQUARES[1])
matrix_row("inverse", swapping, np.linalg.inv, *SQUARES)


def cholesky(a, upper=False):
    return mt(np.linalg.cholesky(a)) if upper else np.linalg.cholesky(a)


def from_factor(factor, upper):
    return mt(factor) @ factor if upper else factor @ mt(factor)


def lower_factor(x):
    return triangle(dominant(x), False)


matrix_row("cholesky_ex", symmetric, lambda a: (cholesky(a), no_errors(a)), SQUARES[1])
matrix_row("cholesky", symmetric, cholesky, *SQUARES, Case(M(3, 3), True))
matrix_row(
    "cholesky_solve",
    lower_factor,
    lambda b, factor: np.linalg.solve(from_factor(factor, False), b),
    Case(T(2, 3, 1), M(3, 3)),
    Case(T(2, 2), M(2, 2, 2)),
    Case(T(3, 1), M(2, 2)).raises(ct.ShapeError),
    place=1,
)
matrix_row(
    "cholesky_inverse",
    lambda x: mt(lower_factor(x)),
    lambda factor, upper: np.linalg.inv(from_factor(factor, upper)),
    Case(M(3, 3), True),
)


def cofactors(a):
    return np.linalg.det(a)[..., None, None] * mt(np.linalg.inv(a))


matrix_row("cofactors", swapping, cofactors, *SQUARES[:2])
matrix_row("det", swapping, np.linalg.det, *SQUARES)
matrix_row("slogdet", swapping, lambda a: tuple(np.linalg.slogdet(a)), *SQUARES)
matrix_row("logdet", dominant, lambda a: np.log(np.linalg.det(a)), *SQUARES[:2])


def lu_factor(a):
    a, pivots = a.copy(), []
    for i in range(min(a.shape)):
        pivots.append(i + abs(a[i:, i]).argmax())
        a[[i, pivots[i]]] = a[[pivots[i], i]]
        a[i + 1 :, i] /= a[i, i]
        a[i + 1 :, i + 1 :] -= np.outer(a[i + 1 :, i], a[i, i + 1 :])
    return a, np.array(pivots, np.int32) + 1, no_errors(a)


def pivot_order(pivots, rows):
    order = np.arange(rows)
    for i, pivot in enumerate(pivots[0] - 1):
        order[[i, pivot]] = order[[pivot, i]]
    return order[None]


def lu_unpack(lu, pivots):
    rows, k = len(lu), len(pivots)
    permutation = np.eye(rows)[:, pivot_order(pivots[None], rows)[0]]
    return permutation, np.tril(lu[:, :k], -1) + np.eye(rows, k), np.triu(lu[:k])


def lu_solve(lu, pivots, b, left=True, adjoint=False):
    a = np.linalg.multi_dot(lu_unpack(lu, pivots))
    return solve(a.T if adjoint else a, b, left)


PIVOTS = np.array([3, 3, 3], np.int32)

row(
    "pivot_order",
    pivot_order,
    Case(PIVOTS[None], 4),
    Case(PIVOTS[None] + 1, 3).raises(ct.linalg.LinAlgError),
)
matrix_row("lu_factor_ex", swapping, lu_factor, *(Case(M(*s)) for s in [(3, 3), (3, 2), (2, 3)]))
row("lu_unpack", lu_unpack, Case(M(3, 4), PIVOTS), Case(M(3, 2), PIVOTS[:2]), takes=FLOATS)
matrix_row(
    "lu_solve",
    dominant,
    lu_solve,
    Case(M(3, 3), PIVOTS, T(3, 2)),
    Case(M(3, 3), PIVOTS, T(2, 3), left=False),
    Case(M(3, 3), PIVOTS, T(3, 1), adjoint=True),
)


def pinv(a, hermitian=False, rtol=1e-9):
    return np.linalg.pinv(a, rtol)


def svd(a, full_matrices=False):
    return np.linalg.svd(a, full_matrices)


def without_signs(u, s, vh):
    """The signs of singular vectors are arbitrary."""
    k = s.shape[-1]
    return abs(u[..., :k]), s, abs(vh[..., :k, :])


def old_svd(a):
    u, s, vh = svd(a)
    return u, s, mt(vh)


matrix_row(
    "qr",
    swapping,
    lambda a, some=True: tuple(np.linalg.qr(a, "reduced" if some else "complete")),
    *RECTANGLES,
    Case(M(3, 2), False).values_only(),
    NO_MATRIX,
)
matrix_row(
    "eigh",
    symmetric,
    np.linalg.eigh,
    *SQUARES,
    finish=lambda values, vectors: (values, abs(vectors)),
)
matrix_row("eigvalsh", symmetric, np.linalg.eigvalsh, *SQUARES, Case(M(2, 2), "U"))
matrix_row(
    "linalg_svd", dominant, svd, *RECTANGLES, Case(M(3, 2), False), NO_MATRIX, finish=without_signs
)
matrix_row("svd", dominant, old_svd, RECTANGLES[2], finish=lambda *factors: [*map(abs, factors)])
matrix_row("svdvals", dominant, lambda a: svd(a)[1], *RECTANGLES, NO_MATRIX)
matrix_row(
    "matrix_norm",
    dominant,
    lambda a, order, dim, keepdim=False: np.linalg.norm(a, order, dim, keepdim),
    *(Case(M(2, 3), order, (0, 1)) for order in (2, -2, 1, -np.inf)),
    Case(M(2, 2, 3), np.inf, (-1, 1), True),
    Case(M(2, 3), 3, (0, 1)).raises(ValueError),
    Case(M(3), 2, (0, 1)).raises(ct.ShapeError),
)
matrix_row(
    "nuclear_norm",
    dominant,
    lambda a, dim, keepdim=False: np.linalg.norm(a, "nuc", dim, keepdim),
    Case(M(2, 3), (0, 1)),
    Case(M(2, 2, 3), (2, 1), True),
    Case(M(2, 3), (1, -1)).raises(RuntimeError),
)
matrix_row("pinv", dominant, pinv, *RECTANGLES, Case(M(3, 3), rtol=0.5).values_only(), NO_MATRIX)
matrix_row(
    "matrix_rank",
    dominant,
    lambda a, atol=None: np.linalg.matrix_rank(a, atol).astype(np.int64),
    Case(M(2, 3, 2)),
    Case(M(3, 3), atol=5.5),
)


def matrix_exp(a):
    return sum(np.linalg.matrix_power(a, k) / math.factorial(k) for k in range(30))


def householder_product(a, tau):
    q = np.eye(len(a))
    for v, scale in zip((np.tril(a, -1) + np.eye(*a.shape)).T, tau):
        q = q @ (np.eye(len(a)) - scale * np.outer(v, v))
    return q[:, : a.shape[1]]


matrix_row(
    "matrix_power",
    dominant,
    np.linalg.matrix_power,
    *(Case(M(2, 2), n).only(FLOATS) for n in (5, -2, 0, 1)),
    Case(M(2, 3), 2).only(FLOATS).raises(ct.ShapeError),
    takes=(*NUMBERS, ct.bool),
)
row("matrix_exp", matrix_exp, *SQUARES, takes=FLOATS)
row(
    "trace",
    lambda x: np.trace(x, dtype=float if x.dtype.kind == "f" else np.int64),
    Case(T(2, 3)),
    NO_MATRIX,
)
row(
    "householder_product",
    householder_product,
    Case(M(3, 2), M(2)),
    Case(M(2, 3), M(2)).raises(ct.ShapeError),
    takes=FLOATS,
)
