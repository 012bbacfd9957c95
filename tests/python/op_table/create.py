import numpy as np

import cotan as ct
from cotan.testing._arrays import rounded

from .rows import ALL, FLOATS, ODD, Case, T, row, unary

SIZES = [
    *(Case(shape) for shape in [(2, 3), (), (0, 3), (ODD,)]),
    Case((2, -1)).raises(ct.ShapeError),
    Case((2**32, 2**32)).raises(ct.ShapeError),
]


def in_each_dtype(*args):
    return [Case(*args, dtype=dtype) for dtype in ALL]


def converted(x, dtype):
    """Floats stay unrounded, which finite differences need."""
    if dtype is None:
        return x
    return x.astype(np.float64) if dtype.is_floating_point else rounded(np.asarray(x), dtype)


def full(size, value, dtype=None):
    return converted(np.full(size, value), dtype)


def full_like(x, value, dtype=None):
    return np.full_like(x, value) if dtype is None else full(x.shape, value, dtype)


def constant(name, value, **options):
    sized = *SIZES, *in_each_dtype((3,))
    row(name, lambda size, dtype=None: full(size, value, dtype), *sized, **options)
    alike = *unary(), Case(T(3), dtype=ct.int16)
    row(f"{name}_like", lambda x, dtype=None: full_like(x, value, dtype), *alike, **options)


constant("empty", 3.0, around=lambda op: lambda *args, **kwargs: op(*args, **kwargs).fill_(3))
constant("zeros", 0.0)
constant("ones", 1.0)

row(
    "full",
    full,
    *(Case((2, 3), value) for value in (2.5, 2**62 + 1, True)),
    Case((), -np.inf),
    Case((0,), 1),
    *in_each_dtype((ODD,), 7.5),
    Case((2,), 300, dtype=ct.int8).raises(ct.ArgumentError),
)
row("full_like", full_like, *unary(3), Case(T(3), 2.5, dtype=ct.float64))
row("iota", np.arange, Case(0), Case(ODD), Case(-1).raises(ct.ShapeError))
row(
    "arange",
    lambda *bounds, dtype=None: converted(
        np.arange(*map(int, bounds) if dtype == ct.int64 else bounds), dtype
    ),
    Case(0, ODD),
    Case(7, -2, -3),
    Case(1, 2.5, 0.25),
    Case(2, 2),
    Case(2**62, 2**62 + 3),
    *in_each_dtype(0, 5, 2),
    Case(0.5, 2.5, dtype=ct.int64),
    Case(0, 5, 0.5, dtype=ct.int64).raises(ct.ArgumentError),
    Case(0, 1e19, 4e18, dtype=ct.int64).raises(ct.ArgumentError),
    Case(0, 5, 0).raises(ct.ArgumentError),
    Case(5, 0).raises(ct.ArgumentError),
)
row(
    "linspace",
    lambda *args, dtype=None: converted(np.linspace(*args), dtype),
    *(Case(-1, 2.5, steps) for steps in (0, 1, 2, ODD)),
    *in_each_dtype(1, 9, 5),
    Case(0, 1, -1).raises(ct.ArgumentError),
)
row(
    "logspace",
    lambda *args, base=10, dtype=None: converted(np.logspace(*args, base=base), dtype),
    *(Case(-1, 2.5, steps) for steps in (0, 1, 8)),
    Case(0, 6, 4, base=2, dtype=ct.int32),
)
row(
    "empty_strided",
    lambda size, stride: np.full(size, 3.0),
    Case((2, 3), (1, 4)),
    Case((2, 3), (1,)).raises(ct.ShapeError),
    around=lambda op: lambda *args, **kwargs: op(*args, **kwargs).fill_(3),
)
row(
    "eye",
    lambda *sizes, dtype=None: converted(np.eye(*sizes), dtype),
    Case(3),
    Case(0),
    *in_each_dtype(2, 3),
    Case(-1).raises(ct.ShapeError),
)
row(
    "convert",
    lambda x, dtype, row_major: converted(x, dtype),
    *(Case(T(2, 3), dtype=dtype, row_major=False) for dtype in FLOATS),
    *(Case(T(3, ODD, low=0), dtype=dtype, row_major=True) for dtype in ALL),
)
row(
    "to_dtype",
    converted,
    *(Case(*case.args, dtype=dtype) for case in unary() for dtype in (ct.float32, ct.int32)),
)
row("clone", np.copy, *unary(), Case(T(37, 41)))
row("contiguous", np.copy, *unary(), Case(T(37, 41)))
