import numpy as np

import cotan as ct

from .rows import NUMBERS, ODD, Case, T, index, positions, row


def subscripts(indices, dim):
    return (slice(None),) * dim + tuple(indices)


def gathered_places(x, dim, places):
    grid = list(np.indices(places.shape))
    if x.ndim > 1:
        grid[dim] = places
    return tuple(grid) if x.ndim > 1 else (places,) * x.ndim


def written(x, key, values, accumulate):
    result = x.copy()
    if accumulate:
        np.add.at(result, key, values)
    else:
        result[key] = values
    return result


def scatter(x, dim, places, source=None, accumulate=False, value=None):
    if isinstance(source, np.ndarray):
        source = source[tuple(map(slice, places.shape[: source.ndim]))]
    source = value if source is None else source
    return written(x, gathered_places(x, dim, places), source, accumulate)


def index_add(x, dim, places, source, alpha=None):
    key = subscripts([places], dim % x.ndim) if x.ndim else ()
    return written(x, key, source if alpha is None else alpha * source, True)


def scatters(*rest):
    """Finite differences cannot judge a source that another one overwrites, so none does."""
    return [
        Case(T(2, 3), 1, index([[2, 0], [1, 2]]), T(2, 2), *rest),
        Case(T(3, 2), -2, index([[2], [0]]), T(2, 1), *rest),
        Case(T(), 0, index(0), T(), *rest),
        Case(T(2, 3), 1, positions(3, 2, 0), T(2, 0), *rest),
        Case(T(3, ODD), 0, positions(3, 5, ODD), T(5, ODD), *rest),
        Case(T(3), 0, index([0, 3]), T(2), *rest).raises(ct.OutOfRangeError),
        Case(T(3), 0, index([0, 1]), T(1), *rest).raises(ct.ShapeError),
    ]


row(
    "take_indexed",
    lambda x, indices, dim, wrap: x[subscripts(indices, dim)],
    Case(T(2, 3), [index([[2, -1], [0, 2]])], 1, True),
    Case(T(2, 3, 2), [index([[1], [0]]), index([2, 2, 0])], 0, False),
    Case(T(3), [index(1)], 0, False),
    Case(T(3, 2), [index([])], 0, False),
    Case(T(7, 37), [positions(7, 19)], 0, False),
    Case(T(3), [index([-1])], 0, False).raises(ct.OutOfRangeError),
    Case(T(3), [index([-4])], 0, True).raises(ct.OutOfRangeError),
    Case(T(0), [index([0])], 0, True).raises(ct.OutOfRangeError),
)
row(
    "put_indexed",
    lambda x, indices, dim, wrap, *rest: written(x, subscripts(indices, dim), *rest),
    Case(T(2, 3), [index([-1, 0])], 1, True, T(2, 2), False),
    Case(T(2, 3), [index([1, 1, 0]), index([2])], 0, False, T(3), True),
    Case(T(3), [index(1)], 0, False, T(), False),
    Case(T(3, 2), [index([])], 0, False, T(0, 2), True),
    *(Case(T(7, 37), [positions(7, 19)], 0, False, T(19, 37), adds) for adds in (False, True)),
    Case(T(3), [index([0, 3])], 0, True, T(2), False).raises(ct.OutOfRangeError),
)
row(
    "index_select",
    lambda x, dim, places: x.take(np.atleast_1d(places), dim) if x.ndim else x,
    Case(T(2, 3), -1, index([2, 0, 2])),
    Case(T(3, 2), 0, np.array(1, np.int32)),
    Case(T(), 0, index([0])),
    Case(T(3, 2), 0, index([])),
    Case(T(3, ODD), 1, positions(ODD, 37)),
    Case(T(3), 0, index([3])).raises(ct.OutOfRangeError),
    Case(T(3), 0, index([[0]])).raises(ct.OutOfRangeError),
)
row(
    "index_add",
    index_add,
    Case(T(2, 3), -1, index([2, 0, 2]), T(2, 3)),
    Case(T(3), 0, index([1, 1]), T(2), alpha=2).only(NUMBERS),
    Case(T(), 0, index([0]), T()),
    Case(T(3, 2), 0, index([]), T(0, 2)),
    Case(T(7, 37), 0, positions(7, 19), T(19, 37)),
    Case(T(3), 0, index([3]), T(1)).raises(ct.OutOfRangeError),
    Case(T(3), 0, index([0]), T(2)).raises(ct.ShapeError),
)
row(
    "embedding",
    lambda places, weight, padding=None: weight[places],
    Case(index([[2, 0], [2, 1]]), T(3, 2)),
    Case(np.array(1, np.int32), T(3, 2)),
    Case(index([]), T(3, 2)),
    Case(index([0, 1]), T(3, 2), -1),
    Case(positions(7, 19), T(7, 37)),
    Case(index([-1]), T(3, 2)).raises(ct.OutOfRangeError),
    Case(index([0]), T(3)).raises(ct.ShapeError),
)
row(
    "gather",
    lambda x, dim, places: x[gathered_places(x, dim, places)],
    Case(T(3, 3), 1, index([[2, 2, 0, 1], [1, 0, 0, 1]])),
    Case(T(3, 2), -2, np.array([[2], [2]], np.int32)),
    Case(T(), 0, index(0)),
    Case(T(3), 0, index(2)),
    Case(T(2, 3), 1, positions(3, 2, 0)),
    Case(T(3, ODD), 0, positions(3, 5, ODD)),
    Case(T(3), 0, index([-1])).raises(ct.OutOfRangeError),
    Case(T(2, 3), 0, index([0])).raises(ct.ShapeError),
)
row("scatter_values", scatter, *scatters(False), *scatters(True))
row(
    "scatter",
    scatter,
    *scatters(),
    Case(T(2, 3), 1, index([[2], [0]]), 1),
    Case(T(2, 3), 1, index([[2]]), T(2, 2)),
    Case(T(3), 0, index(2), value=1),
    Case(T(3), 0, index([2]), T()),
    Case(T(3), 0, index(2)).raises(ct.ArgumentError),
)
row(
    "scatter_add",
    lambda *args: scatter(*args, True),
    *scatters(),
    Case(T(3), 0, index([1, 1, 1]), T(4)),
)
row(
    "one_hot",
    lambda labels, count=0: index(labels[..., None] == np.arange(count or labels.max() + 1)),
    Case(index([[2, 0], [1, 1]])),
    Case(index(1), 3),
    Case(index([]), 3),
    Case(positions(37, 19), 37),
    Case(index([3]), 3).raises(ct.OutOfRangeError),
    Case(index([-1])).raises(ct.OutOfRangeError),
    Case(np.zeros(2), 3).raises(ct.DTypeError),
)
