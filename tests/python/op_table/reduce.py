import numpy as np

import cotan as ct

from .rows import FLOATS, ODD, Case, T, axes, reductions, row

NEAR_ONE = {"low": 0.875, "high": 1.125}
SCANS = [
    *(Case(T(2, 3), dim) for dim in (0, -1)),
    Case(T(), 0),
    Case(T(2, 0), 1),
    *(Case(T(5, ODD), dim) for dim in (0, 1)),
    Case(T(3), 1).raises(ct.OutOfRangeError),
]


def accumulator(x, dtype=None):
    return x.astype(np.float64 if x.dtype.kind == "f" or dtype else np.int64)


def over(function):
    return lambda x, dim=None, keepdim=False: function(x, axes(x, dim), keepdims=keepdim)


def accumulated(function):
    return lambda x, *args, dtype=None: over(function)(accumulator(x, dtype), *args)


def mean(x, dim=None, keepdim=False, dtype=None):
    return accumulated(np.sum)(x, dim, keepdim) / over(np.sum)(np.ones(x.shape), dim, keepdim)


def var(x, dim=None, keepdim=False, correction=1):
    freedom = np.maximum(over(np.sum)(np.ones(x.shape), dim, keepdim) - correction, 0)
    return over(np.sum)((x - mean(x, dim, True)) ** 2, dim, keepdim) / freedom


def truth(function):
    def reference(x, dim=None, keepdim=False):
        result = function(x, dim if x.ndim else None, keepdims=keepdim)
        return result.astype(np.uint8 if x.dtype == np.uint8 else bool)

    return reference


def cumsum(x, dim, dtype=None):
    return np.cumsum(accumulator(x, dtype), axes(x, dim)).reshape(x.shape)


WIDENED = Case(T(2, 3), 1, dtype=ct.float64)
# One element's spread is NaN.
SPREADS = [case if case.args[0].shape else case.values_only() for case in reductions()]
SPREADS += [Case(T(2, 3), 0, correction=0)]

row("sum", accumulated(np.sum), *reductions(), WIDENED, Case(T(2, 3), ()))
row(
    "prod",
    accumulated(np.prod),
    *reductions(**NEAR_ONE),
    WIDENED,
    Case(T(2, 5), 1),
    Case(np.array([[2.0, 0, 3], [0, 0, 3]]), 1).only(FLOATS),
)
row("mean", mean, *reductions(), WIDENED, takes=FLOATS)
row("var", var, *SPREADS, takes=FLOATS)
row("std", lambda *args, **kwargs: np.sqrt(var(*args, **kwargs)), *SPREADS, takes=FLOATS)
row("amax", over(np.max), *reductions(empty=False))
row("amin", over(np.min), *reductions(empty=False))
row("all", truth(np.all), *reductions(), Case(T(2, 3), ()))
row("any", truth(np.any), *reductions(low=-0.5, high=0.625), Case(T(2, 3), ()))
row("cumulative_sum", cumsum, *SCANS, takes=(*FLOATS, ct.int64))
row("cumsum", cumsum, *SCANS, WIDENED)
