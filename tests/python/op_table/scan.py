import numpy as np

import cotan as ct

from .rows import FLOATS, NUMBERS, Case, T, real, row
from .search import WITH_NAN, taken

NO_SUCH_DIM = Case(T(3), 1).raises(ct.OutOfRangeError)
LINES = Case(T(2, 3), 1), Case(T(3, 2), -2), Case(T(), 0), Case(T(2, 0), 1), NO_SUCH_DIM


def linear_scan(factors, terms, dim, reverse):
    order = slice(None, None, -1 if reverse else 1)
    factors, sums = np.moveaxis(factors, dim, 0)[order], np.moveaxis(terms, dim, 0)[order].copy()
    for i, factor in enumerate(factors):
        sums[i + 1] += factor * sums[i]
    return np.moveaxis(sums[order], 0, dim)


def running(ufunc):
    return lambda x, dim: ufunc.accumulate(np.atleast_1d(x), dim).reshape(x.shape)


def widest(x):
    return x if x.dtype.kind == "f" else x.astype(np.int64)


def running_extreme(x, dim, largest):
    if x.ndim == 0:
        return np.zeros((), np.int64)
    wins = (x == running(np.maximum if largest else np.minimum)(x, dim)) | (x != x)
    return running(np.maximum)(wins * np.indices(x.shape)[dim], dim)


def cumulative(largest):
    def reference(x, dim):
        places = running_extreme(x, dim, largest)
        return taken(x, places, dim), places

    return reference


def areas(y, x=None, dx=1, dim=-1):
    y = np.moveaxis(y, dim, -1)
    return (y[..., 1:] + y[..., :-1]) / 2 * (dx if x is None else np.diff(x))


row(
    "linear_scan",
    linear_scan,
    *(Case(T(2, 2), T(2, 3), 1, reverse) for reverse in (False, True)),
    *(Case(T(2, 2, 67), T(2, 3, 67), 1, reverse) for reverse in (False, True)),
    Case(T(3), T(3), 0, False).raises(ct.ShapeError),
    takes=(*FLOATS, ct.int64),
)
row(
    "cumprod",
    lambda x, dim: running(np.multiply)(widest(x), dim),
    *LINES,
    Case(np.array([2.0, 0, 3, 0, 1]), 0).only(FLOATS),
)
row(
    "vander",
    lambda x, *options: np.vander(widest(x), *options),
    Case(T(3)),
    Case(T(2), 4, True),
)
row(
    "running_extreme",
    running_extreme,
    *(Case(T(5, 67), dim, largest) for dim, largest in [(0, True), (1, False)]),
    Case(WITH_NAN, 1, True).only(FLOATS),
)
row("cummax", cumulative(True), *LINES)
row("cummin", cumulative(False), LINES[0])
row("below_peak", real(np.subtract), Case(T(3), T(3)).only(FLOATS))
row(
    "logcumsumexp",
    running(np.logaddexp),
    *LINES,
    Case(np.array([-np.inf, -np.inf, -500, 500, np.inf, np.inf]), 0).values_only(),
    takes=FLOATS,
)
row(
    "diff",
    lambda x, n=1, dim=-1, *ends: np.diff(x, n, dim, *ends),
    Case(T(2, 3)),
    Case(T(3, 2), 2, 0, T(1, 2), T(2, 2)),
    Case(T(2), 3),
    Case(T()).raises(ct.ShapeError),
)
INTEGRALS = Case(T(2, 3)), Case(T(2, 3), T(3)).only(FLOATS), Case(T(2, 3), dx=0.5)
row(
    "trapezoid",
    real(lambda *args, **options: areas(*args, **options).sum(-1)),
    *INTEGRALS,
    Case(T(3, 2), T(3), dim=0).only(FLOATS),
    Case(T(2, 3), T(2)).raises(ct.ShapeError),
    takes=NUMBERS,
)
row(
    "cumulative_trapezoid",
    real(lambda *args, **options: areas(*args, **options).cumsum(-1)),
    *INTEGRALS[:2],
    takes=NUMBERS,
)
row(
    "gradient",
    real(lambda y, spacing, dim, order: np.gradient(y, spacing, axis=dim, edge_order=order)),
    Case(T(2, 4), 0.5, 1, 1),
    Case(T(4, 2), np.array([0, 1, 3, 3.5]), 0, 2).only(FLOATS),
    Case(T(2), 1, 0, 2).raises(ct.ShapeError),
)
