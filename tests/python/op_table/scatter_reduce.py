import numpy as np

import cotan as ct

from .indexing import gathered_places
from .rows import FLOATS, NUMBERS, Case, T, index, row

FOLDS = {
    "sum": lambda values: values.sum(dtype=values.dtype),
    "prod": lambda values: values.prod(dtype=values.dtype),
    "mean": np.mean,
    "amax": np.max,
    "amin": np.min,
}


def scatter_reduce(x, dim, places, source, reduce, include_self=True):
    targets = np.arange(x.size).reshape(x.shape)[gathered_places(x, dim, places)]
    source, result = source[tuple(map(slice, places.shape))], x.flatten()
    for target in np.unique(targets):
        own = result[target : target + include_self]
        result[target] = FOLDS[reduce](np.concatenate([own, source[targets == target]]))
    return result.reshape(x.shape)


def index_reduce(x, dim, places, source, *args, **kwargs):
    spread = np.broadcast_to(places if dim else places[:, None], source.shape)
    return scatter_reduce(x, dim, spread, source, *args, **kwargs)


def sources(*shape):
    """They never tie with an input, where finite differences could not judge."""
    return T(*shape, low=0, high=3)


def inputs(*shape):
    return T(*shape, low=3, high=4)


row(
    "fold_at",
    lambda x, *args: scatter_reduce(x, 0, *args),
    *(
        Case(inputs(3), index([2, 0, 2]), sources(3), fold, own).only((ct.float64, ct.int64))
        for fold in ("prod", "amax", "amin")
        for own in (True, False)
    ),
    Case(T(2), index([2]), T(1), "prod", True).only((ct.float64,)).raises(ct.OutOfRangeError),
)
row(
    "scatter_reduce",
    scatter_reduce,
    *(
        Case(inputs(2, 3), 1, index([[2, 2], [0, 1]]), sources(2, 3), fold, include_self=own).only(
            FLOATS if fold == "mean" else NUMBERS
        )
        for fold in FOLDS
        for own in (True, False)
    ),
    Case(T(3), 0, index([3]), T(1), "amax").raises(ct.OutOfRangeError),
    Case(T(3), 0, index([0, 1]), T(1), "prod").raises(ct.ShapeError),
)
row(
    "index_reduce",
    index_reduce,
    Case(inputs(3, 2), 0, index([2, 2]), sources(2, 2), "amin", include_self=False),
    Case(inputs(2, 3), 1, index([0, 0]), sources(2, 2), "mean").only(FLOATS),
    Case(T(3), 0, index([0]), T(2), "prod").raises(ct.ShapeError),
)
