import numpy as np

import cotan as ct

from .rows import ODD, Case, T, row

MATRICES = [
    Case(T(2, 3)),
    Case(T(2, 2, 2), 1),
    Case(T(3, 2), -1),
    Case(T(0, 3)),
    Case(T(19, 37), 5),
    Case(T(3)).raises(ct.ShapeError),
]
REPEATS = [
    Case(T(2, 2), (2, 1, 2)),
    Case(T(3), (1,)),
    Case(T(), (3,)),
    Case(T(2, 3), (0, 2)),
    Case(T(ODD), (2, 3)),
    Case(T(3), (-1,)).raises(ct.ShapeError),
]


def split_even(x, size, dim=0):
    return np.split(x, range(size, x.shape[dim], size), dim)


def constant_pad(x, pad, value=0):
    pairs = [(0, 0)] * (x.ndim - len(pad) // 2) + list(zip(pad[::2], pad[1::2]))[::-1]
    kept = x[tuple(slice(max(-a, 0), n + min(b, 0)) for (a, b), n in zip(pairs, x.shape))]
    return np.pad(kept, np.maximum(pairs, 0), constant_values=value) if x.ndim else x


row(
    "cat",
    lambda parts, dim=0: np.concatenate([x for x in parts if x.shape != (0,)] or parts, dim),
    Case([T(2, 1), T(2, 0), T(2, 2)], -1),
    Case([T(0), T(1, 2), T(2, 2)]),
    Case([T(0), T(0)]),
    Case([T(3, ODD), T(3, 5), T(3, 1)], 1),
    Case([T(2, 3), T(3, 2)]).raises(ct.ShapeError),
    Case([T(), T()]).raises(ct.ShapeError),
    Case([]).raises(ct.ArgumentError),
)
row(
    "stack",
    np.stack,
    Case([T(2, 2), T(2, 2)], 1),
    Case([T(), T(), T()]),
    Case([T(0, 2)], -1),
    Case([T(ODD)] * 3, -1),
    Case([T(2), T(3)]).raises(ct.ShapeError),
    Case([T(0), T(0)], 2).raises(ct.OutOfRangeError),
)
row(
    "split_with_sizes",
    lambda x, sizes, dim=0: np.split(x, np.cumsum(sizes)[:-1], dim),
    Case(T(2, 4), (1, 0, 3), -1),
    Case(T(0, 2), (0, 0)),
    Case(T(4), (1, 2)).raises(ct.ShapeError),
)
row(
    "split",
    split_even,
    Case(T(2, 5), 2, 1),
    Case(T(0, 2), 3),
    Case(T(3), 0).raises(ct.ArgumentError),
)
row(
    "chunk",
    lambda x, chunks, dim=0: split_even(x, -(-x.shape[dim] // chunks), dim),
    Case(T(5), 4),
    Case(T(0, 4), 2, -1),
    Case(T(), 1).raises(ct.OutOfRangeError),
)
row(
    "unbind",
    lambda x, dim=0: list(np.moveaxis(x, dim, 0)),
    Case(T(2, 3), 1),
    Case(T(3)),
    Case(T(0, 3)),
)
row("tile", np.tile, *REPEATS, Case(T(2, 2), (2,)))
row("repeat", np.tile, *REPEATS, Case(T(2, 2), (2,)).raises(ct.ShapeError))
row(
    "flip",
    np.flip,
    Case(T(2, 3), (0, -1)),
    Case(T(), ()),
    Case(T(0, 3), (0, 1)),
    Case(T(3, ODD), 1),
    Case(T(3), 1).raises(ct.OutOfRangeError),
)
row(
    "roll",
    np.roll,
    Case(T(2, 3), 2),
    Case(T(2, 3), (1, -4), (0, 1)),
    Case(T(), 1),
    Case(T(0, 3), 1, 0),
    Case(T(2, 3), (1, 1), 0).raises(ct.ArgumentError),
)
row("tril", np.tril, *MATRICES)
row("triu", np.triu, *MATRICES)
row(
    "constant_pad",
    constant_pad,
    Case(T(2, 3), (1, 2), 1),
    Case(T(3, 3), (-1, 1, 2, -2)),
    Case(T(), ()),
    Case(T(0, 2), (0, 0, 1, 0), 1),
    Case(T(3), (1,)).raises(ct.ArgumentError),
    Case(T(3), (-2, -2)).raises(ct.ShapeError),
)
