import numpy as np

import cotan as ct

from .indexing import subscripts, written
from .rows import Case, T, index, mask, row


def put(x, places, source, accumulate=False):
    return written(x.ravel(), places.ravel(), source.ravel(), accumulate).reshape(x.shape)


def masked_select(x, where):
    x, where = np.broadcast_arrays(x, where)
    return x[where]


def masked_scatter(x, where, source):
    where = np.broadcast_to(where, x.shape)
    return written(x, where, source.ravel()[: where.sum()], False)


def repeat_interleave(x, repeats=None, dim=None, output_size=None):
    return np.repeat(np.arange(x.size), x) if repeats is None else np.repeat(x, repeats, dim)


row(
    "take",
    np.take,
    Case(T(2, 3), index([[5, -1], [0, 2]])),
    Case(T(), index(0)),
    Case(T(3), index([3])).raises(ct.OutOfRangeError),
)
row(
    "put",
    put,
    Case(T(2, 3), index([[-1], [1]]), T(2)),
    Case(T(2, 3), index([4, 4]), T(2), True),
    Case(T(3), index([0, 3]), T(2)).raises(ct.OutOfRangeError),
)
row(
    "take_along_dim",
    lambda x, places, dim=None: np.take_along_axis(x, places, dim),
    Case(T(2, 3), index([[2, -1, 0, 1]]), 1),
    Case(T(1, 3), index([[2], [0]]), -1),
    Case(T(2, 3), index([5, 0])),
    Case(T(2, 3), index([0]), 0).raises(ct.ShapeError),
)
row(
    "index_put",
    lambda x, key, values, accumulate=False: written(x, tuple(key), values, accumulate),
    Case(T(2, 3), [index([1, 0]), index([-1, 0])], T(2)),
    Case(T(2, 3), [index([1, 1])], T(3), True),
    Case(T(2, 3), [mask(2, 3)], 1),
    Case(T(3), [index([0, 3])], T(2)).raises(ct.OutOfRangeError),
)
row(
    "index_fill",
    lambda x, dim, places, value: written(x, subscripts([places], dim), value, False),
    Case(T(2, 3), 1, index([2, -1, 0]), T()),
    Case(T(3, 2), 0, index(1), 1),
    Case(T(3), 0, index([3]), 1).raises(ct.OutOfRangeError),
)
row(
    "index_copy",
    lambda x, dim, places, source: written(x, subscripts([places], dim), source, False),
    Case(T(2, 3), 1, index([2, 0]), T(2, 2)),
    Case(T(3), 0, index([0, 3]), T(2)).raises(ct.OutOfRangeError),
    Case(T(3), 0, index([0, 1]), T(3)).raises(ct.ShapeError),
    Case(T(3), 0, index([0, 1]), T(1)).raises(ct.ShapeError),
)
row(
    "masked_select",
    masked_select,
    Case(T(2, 3), mask(3)).dynamic(),
    Case(T(3), mask(2, 1)).dynamic(),
    Case(T(3), index([1, 0, 1])).raises(ct.DTypeError),
)
row(
    "masked_scatter",
    masked_scatter,
    Case(T(2, 3), mask(3), T(5)),
    Case(T(2, 3), mask(2, 3), T(2, 2)),
    Case(T(2, 3), mask(3), T(3)).raises(ct.OutOfRangeError),
)
row(
    "repeat_interleave",
    repeat_interleave,
    Case(T(2, 3), 2, 1),
    Case(T(2, 2), 1),
    Case(T(2), 0, 0),
    Case(T(3, 2), index([2, 0, 1]), 0, output_size=3),
    Case(T(2, 2), index([0, 3]), -1).dynamic(),
    Case(index([1, 0, 2, 0])).dynamic(),
    Case(T(2), -1).raises(ct.ArgumentError),
    Case(T(2), index([3, -1])).raises(ct.ArgumentError),
    Case(T(2), index([1, 1]), output_size=3).raises(ct.ArgumentError),
    Case(T(2), index([1, 1, 1])).raises(ct.ShapeError),
)
row(
    "unravel_index",
    lambda places, shape: [np.asarray(each) for each in np.unravel_index(places, shape)],
    Case(index([[0, 23], [7, 13]]), (2, 3, 4)),
    Case(index(2), (3,)),
    may_share=True,
)
