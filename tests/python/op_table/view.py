import numpy as np

import cotan as ct

from .rows import Case, T, row

RESHAPES = [
    Case(T(2, 3), (2, 1, 3)),
    Case(T(), (1, 1)),
    Case(T(1), ()),
    Case(T(0, 3), (3, 0)),
    Case(T(2, 4), (2, -1, 2)),
    Case(T(2, 3), (4, -1)).raises(ct.ShapeError),
    Case(T(0, 3), (0, -1)).raises(ct.ShapeError),
]


def along(x, dim, subscript):
    return x[(slice(None),) * (dim % x.ndim) + (subscript,)]


def flatten(x, first=0, last=-1):
    shape = x.shape or (1,)
    first, stop = first % len(shape), last % len(shape) + 1
    return x.reshape(*shape[:first], np.prod(shape[first:stop], dtype=int), *shape[stop:])


def expand(x, size):
    return np.broadcast_to(
        x, [x.shape[i - len(size)] if n == -1 else n for i, n in enumerate(size)]
    )


def squeeze(x, dim=None):
    dims = range(x.ndim) if dim is None else np.atleast_1d(dim)
    return x.squeeze(tuple(i for i in dims if x.ndim and x.shape[i] == 1))


def as_strided(x, size, stride, offset=0):
    places = offset + sum(i * step for i, step in zip(np.indices(size), stride))
    return x.ravel()[np.asarray(places, int)]


row("view", np.reshape, *RESHAPES)
row("reshape", np.reshape, *RESHAPES, Case(T(2, 3), (3, 2)), Case(T(2, 3), -1))
row(
    "flatten",
    flatten,
    Case(T(2, 3)),
    Case(T(2, 2, 2), 1),
    Case(T(2, 0, 2), 0, -2),
    Case(T()),
    Case(T(2, 3), 1, 0).raises(ct.ArgumentError),
)
row(
    "unflatten",
    lambda x, dim, sizes: x.reshape(*x.shape[:dim], *sizes, *x.shape[dim:][1:]),
    Case(T(4, 2), 0, (2, -1)),
    Case(T(0, 4), -1, (2, 2)),
    Case(T(4), 0, (3, -1)).raises(ct.ShapeError),
    Case(T(1), 0, ()).raises(ct.ShapeError),
    Case(T(), 0, (1,)).raises(ct.OutOfRangeError),
)
row(
    "expand",
    expand,
    Case(T(2, 1), (2, -1, 3)),
    Case(T(), (3,)),
    Case(T(1, 2), (0, 2)),
    Case(T(2), (3,)).raises(ct.ShapeError),
    Case(T(1, 2), (2,)).raises(ct.ShapeError),
    Case(T(2), (-1, 2)).raises(ct.ShapeError),
)
row(
    "permute",
    np.transpose,
    Case(T(2, 1, 3), (-1, 0, 1)),
    Case(T(), ()),
    Case(T(0, 3), (1, 0)),
    Case(T(2, 3), (0,)).raises(ct.ShapeError),
    Case(T(2, 3), (0, 0)).raises(RuntimeError),
)
row(
    "transpose",
    lambda x, a, b: x.swapaxes(a, b) if x.ndim else x,
    Case(T(2, 1, 3), 0, -1),
    Case(T(), 0, -1),
    Case(T(0, 3), 1, 0),
    Case(T(2, 3), 0, 2).raises(ct.OutOfRangeError),
)
row(
    "t",
    np.transpose,
    *(Case(T(*shape)) for shape in [(2, 3), (3,), (), (0, 3)]),
    Case(T(1, 2, 3)).raises(ct.ShapeError),
)
row(
    "movedim",
    np.moveaxis,
    Case(T(2, 1, 3), 0, -1),
    Case(T(2, 1, 0, 3), (0, -1), (2, 0)),
    Case(T(), (), ()),
    Case(T(2, 3), (0, 1), 0).raises(ct.ArgumentError),
)
row(
    "squeeze",
    squeeze,
    Case(T(1, 3, 1)),
    Case(T(1, 3, 1), (-1, 1)),
    Case(T(), 0),
    Case(T(0, 1), 1),
    Case(T(1), 1).raises(ct.OutOfRangeError),
)
row(
    "unsqueeze",
    np.expand_dims,
    Case(T(2, 3), 1),
    Case(T(), -1),
    Case(T(0, 3), -3),
    Case(T(3), 2).raises(ct.OutOfRangeError),
)
row(
    "select",
    along,
    Case(T(2, 3), 1, -1),
    Case(T(3), 0, 1),
    Case(T(0, 3), -1, 2),
    Case(T(3), 0, 3).raises(ct.OutOfRangeError),
    Case(T(), 0, 0).raises(ct.OutOfRangeError),
)
row(
    "slice",
    lambda x, dim, *bounds: along(x, dim, slice(*bounds)),
    Case(T(2, 5), 1, 1, 9, 2),
    Case(T(5), -1, -3, -1, 1),
    Case(T(5), 0, 3, 2, 1),
    Case(T(5), 0, 0, 5, -1).raises(ct.ArgumentError),
)
row(
    "narrow",
    lambda x, dim, start, length: along(along(x, dim, slice(start, None)), dim, slice(length)),
    Case(T(2, 4), 1, 1, 2),
    Case(T(4), 0, -2, 2),
    Case(T(4), 0, 4, 0),
    Case(T(4), 0, 3, 2).raises(ct.OutOfRangeError),
)
row(
    "diagonal",
    np.diagonal,
    Case(T(2, 3)),
    Case(T(3, 1, 3), -1, 2, 0),
    Case(T(2, 3), 1),
    Case(T(2, 3), 5),
    Case(T(2, 3), 0, 1, -1).raises(ct.ArgumentError),
)
row(
    "as_strided",
    as_strided,
    Case(T(2, 3), (2, 2), (1, 3), 1),
    Case(T(6), (3, 2), (1, 1)),
    Case(T(3), (2, 3), (0, 1)),
    Case(T(3), (), (), 2),
    Case(T(3), (0, 2), (1, 1)),
    Case(T(3), (2, 2), (2, 1)).raises(ct.ShapeError),
    around=lambda op: lambda x, *args: op(x.contiguous(), *args),  # it looks past its input
)
row(
    "broadcast_to",
    np.broadcast_to,
    Case(T(2, 1), (3, 2, 2)),
    Case(T(2), (3,)).raises(ct.ShapeError),
)
row(
    "sliding_windows",
    lambda x, dim, size, step: (
        windows := np.lib.stride_tricks.sliding_window_view(x, size, dim)
    ).take(range(0, windows.shape[dim % x.ndim], step), dim % x.ndim),
    Case(T(2, 5), -1, 3, 1),
    Case(T(6, 2), 0, 2, 3),
    Case(T(2), 0, 3, 1).raises(ct.ShapeError),
    Case(T(2), 0, 1, 0).raises(ct.ArgumentError),
)
