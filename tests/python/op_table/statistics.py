import numpy as np

import cotan as ct

from .rows import FLOATS, INTEGERS, NUMBERS, ODD, Case, T, axes, index, real, row
from .scan import widest
from .search import order, taken

GAPS = np.array([[1, np.nan, 3, -2], [2, 4, 0.5, -1]])
EMPTY_LINES = Case(T(2, 0), 1).raises(ct.OutOfRangeError)


def of_rank(rank):
    """The reference that takes the element of each line whose place in order is rank(line)."""

    def reference(x, dim=-1, keepdim=False):
        ranks = np.expand_dims(np.apply_along_axis(rank, dim, x), dim)
        places = taken(order(x, dim), ranks, dim)
        return [each if keepdim else each.squeeze(dim) for each in (taken(x, places, dim), places)]

    return reference


def median(x, dim, keepdim=False, ignore_nan=False):
    def rank(line):
        count = (line == line).sum()
        return (count - 1) // 2 if ignore_nan or count == len(line) else count

    return of_rank(rank)(x, dim, keepdim)


def last_of_most_frequent(line):
    counts = np.unique(line, return_counts=True)[1]
    return counts.cumsum()[counts.argmax()] - 1


row(
    "kthvalue",
    lambda x, k, *rest: of_rank(lambda line: k - 1)(x, *rest),
    Case(T(2, 4), 2),
    Case(T(ODD, 2), 70, 0, True),
    *(Case(T(3), k).raises(ct.ArgumentError) for k in (0, 4)),
)
row(
    "median",
    median,
    Case(T(2, 4), 1),
    Case(T(5, 2), 0, True),
    *(Case(GAPS, 1, False, ignore).only(FLOATS).values_only() for ignore in (False, True)),
    EMPTY_LINES,
)
row(
    "median_of_all",
    lambda x, ignore_nan=False: median(x.ravel(), 0, False, ignore_nan)[0],
    Case(T(2, 3)),
    Case(GAPS, True).only(FLOATS).values_only(),
)
row("mode", of_rank(last_of_most_frequent), Case(T(2, 3)), Case(T(ODD, 3), 0, True), EMPTY_LINES)
row("msort", lambda x: np.sort(x, 0), Case(T(3, 2)))


def quantile(function):
    def reference(x, q, dim=None, keepdim=False, interpolation="linear"):
        return function(x, q, dim, keepdims=keepdim, method=interpolation)

    return reference


row(
    "quantile",
    quantile(np.quantile),
    Case(T(2, 3), 0.25),
    Case(T(2, 4), np.array([0.25, 0.75]), 1, True),
    *(
        Case(T(4, 2), 0.5, 0, interpolation=way)
        for way in ("lower", "higher", "midpoint", "nearest")
    ),
    Case(GAPS, 0.5, 1).values_only(),
    Case(T(3), 1.5).raises(ct.ArgumentError),
    Case(T(0), 0.5).raises(ct.ShapeError),
    takes=FLOATS,
)
row(
    "nanquantile",
    quantile(np.nanquantile),
    Case(T(4), 0.25),
    Case(GAPS, 0.25, 1).values_only(),
    takes=FLOATS,
)

# ---- Looking up and counting ----

RISING = np.array([[-2.0, 0, 0, 1, 3], [-1, 1, 2, 2, 2]])


def searchsorted(sequence, values, right=False, side=None, out_int32=False):
    side = side or ("right" if right else "left")
    if sequence.ndim > 1:
        return np.stack([np.searchsorted(*pair, side) for pair in zip(sequence, values)])
    return np.searchsorted(sequence, values, side).astype("i4" if out_int32 else "i8")


def unique(x, dim=None, consecutive=False):
    if not consecutive:
        values, inverse, counts = np.unique(x, False, True, True, dim)
        return values, inverse.reshape(x.shape if dim is None else -1), counts
    starts = np.r_[True, x[1:] != x[:-1]]
    return x[starts], starts.cumsum() - 1, np.bincount(starts.cumsum() - 1)


row(
    "sorted_places",
    searchsorted,
    *(Case(RISING, RISING[::-1, 1:].copy(), right).only(FLOATS) for right in (False, True)),
    Case(RISING, RISING[0], False).only(FLOATS).raises(ct.ShapeError),
)
row(
    "searchsorted",
    searchsorted,
    Case(index([-2, 0, 0, 3]), T(2, 9)),
    Case(index([-2, 0, 3]), T(9), side="right", out_int32=True),
    Case(RISING[0], 0, right=True).only(FLOATS),
    Case(index([]), T(2)),
    Case(index([1]), T(2), right=True, side="left").raises(ct.ArgumentError),
)
row(
    "bucketize",
    lambda x, boundaries, **options: searchsorted(boundaries, x, **options),
    Case(T(2, 9), index([-2, 0, 3]), right=True),
    Case(T(2), index([[1], [2]])).raises(ct.ShapeError),
)
row(
    "isin",
    np.isin,
    Case(T(2, 9), T(40)),
    Case(T(9), 1, invert=True),
    Case(T(3), T(0)),
    Case(GAPS, GAPS[0]).only(FLOATS),
)
row(
    "unique",
    unique,
    Case(T(3, 50)).dynamic(),
    Case(T(3, 50, low=0, high=1), 1).dynamic(),
    Case(T(50, low=0, high=1), None, True).dynamic(),
    Case(T()).dynamic(),
    Case(T(0)).dynamic(),
)
row(
    "bincount",
    np.bincount,
    Case(index([1, 4, 1]), T(3)).only(FLOATS[:2]).dynamic(),
    Case(T(9, low=0), None, 7).only(INTEGERS).dynamic(),
    Case(index([1, -1])).raises(ct.ArgumentError),
)
row(
    "histc",
    lambda x, bins, *ends: np.histogram(x, bins, ends or None)[0].astype(float),
    Case(T(2, 20), 4, -2, 2),
    Case(np.array([1, 2, 2.5, 5]), 4),
    Case(np.ones(2), 3),
    Case(T(3), 2, 1, 0).raises(ct.ArgumentError),
    takes=FLOATS,
)

# ---- Reductions, distances and covariances ----


def reduction(function):
    return lambda x, dim=None, keepdim=False: function(x, axes(x, dim), keepdims=keepdim)


def norm(x, p, dim=None, keepdims=False):
    return (abs(x) ** p).sum(dim, keepdims=keepdims) ** (1 / p)


def renorm(x, p, dim, maxnorm):
    norms = norm(x, p, 1 - dim, True)
    return np.where(norms > maxnorm, x * maxnorm / (norms + 1e-7), x)


def cdist(a, b, p=2, compute_mode=None):
    return norm(a[..., None, :] - b[..., None, :, :], p, -1)


ALONG = Case(T(2, 3)), Case(T(2, 3), 1, True), Case(GAPS, 1).only(FLOATS).values_only()

row(
    "count_nonzero",
    lambda x, dim=None: (x != 0).sum(dim),
    Case(T(3, 9)),
    Case(T(3, 9), 0),
)
row("nansum", reduction(lambda x, *rest, **kept: np.nansum(widest(x), *rest, **kept)), *ALONG)
row("nanmean", reduction(np.nanmean), *ALONG, takes=FLOATS)
row("aminmax", lambda x, dim=None: (x.min(dim), x.max(dim)), Case(T(2, 3)), Case(T(2, 3), dim=1))
row(
    "renorm",
    renorm,
    Case(T(3, 2), 2, 0, 3),
    Case(T(2, 2), 0, 0, 1).raises(ct.ArgumentError),
    takes=FLOATS,
)
row(
    "dist", lambda a, b, p=2: norm(a - b, p), Case(T(2, 3), T(3)), Case(T(3), T(3), 3), takes=FLOATS
)
row(
    "cdist",
    cdist,
    Case(T(2, 2, 3), T(2, 3)),
    Case(T(2, 3), T(2, 1, 3), 3),
    Case(T(2, 3), T(3, 3), 2, "use_mm_for_euclid_dist"),
    Case(T(2, 3), T(2, 1)).raises(ct.ShapeError),
    takes=FLOATS,
)
row(
    "cov",
    real(lambda x, correction=1, **weights: np.cov(x, ddof=correction, **weights)),
    Case(T(2, 4)),
    Case(T(4), correction=0),
    Case(T(1, 2, 2)).raises(ct.ShapeError),
    takes=NUMBERS,
)
row("corrcoef", np.corrcoef, Case(T(3, 5)), takes=NUMBERS)
row(
    "pdist", lambda x, p: cdist(x, x, p)[np.triu_indices(len(x), 1)], Case(T(4, 2), 3), takes=FLOATS
)
row(
    "histogram",
    lambda x, edges, weight=None, density=False: (
        np.histogram(x, edges, None, density, weight)[0] * 1.0
    ),
    Case(T(2, 20), index([-2, 0, 1, 3])),
    Case(RISING, np.array([-1, 0, 2.0]), T(2, 5, low=1), True),
    takes=FLOATS,
)
