import numpy as np

import cotan as ct

from .rows import FLOATS, ODD, Case, T, axes, index, mask, row

WITH_NAN = np.array([[1, np.nan, 3, np.nan], [2, -np.inf, 2, -np.inf]])


def lines(*rest):
    """For (input, dim, ...). The long lines have ties, of which the first must win."""
    return [
        *(Case(T(2, 3), dim, *rest) for dim in (0, -1)),
        Case(T(), 0, *rest),
        Case(T(0, 3), 1, *rest),
        *(Case(T(19, ODD), dim, *rest) for dim in (0, 1)),
        Case(WITH_NAN, 1, *rest).only(FLOATS).values_only(),
        Case(T(3), 1, *rest).raises(ct.OutOfRangeError),
    ]


def taken(x, places, dim):
    return np.take_along_axis(x, places, dim) if x.ndim else x


def position(find):
    return lambda x, dim=None, keepdim=False: find(x, axes(x, dim), keepdims=keepdim)


def extreme(find):
    def reference(x, dim, keepdim):
        places = position(find)(x, dim, True)
        both = taken(x, places, dim), places
        return both if keepdim or x.ndim == 0 else [each.squeeze(dim) for each in both]

    return reference


def order(x, dim=-1, descending=False):
    keys = np.nan_to_num(x.astype(float), nan=np.inf)
    return np.argsort(-keys if descending else keys, dim, kind="stable").reshape(x.shape)


def sort(x, dim=-1, descending=False):
    places = order(x, dim, descending)
    return taken(x, places, dim), places


def topk(x, k, dim=-1, largest=True):
    return [each.take(range(k), dim) if x.ndim else each for each in sort(x, dim, largest)]


NO_EXTREME = Case(T(2, 0), 1, False).raises(ct.OutOfRangeError)
FLATTENED = Case(T(2, 3)), Case(T(2, 3), None, True)
BOTH_WAYS = *lines(False), *lines(True)

row(
    "arg_extreme",
    lambda x, dim, largest: position(np.argmax if largest else np.argmin)(x, dim, True),
    *BOTH_WAYS,
    NO_EXTREME,
)
row("argmax", position(np.argmax), *lines(), *FLATTENED, NO_EXTREME)
row("argmin", position(np.argmin), *lines(True), *FLATTENED, NO_EXTREME)
row("max", extreme(np.argmax), *lines(False), NO_EXTREME)
row("min", extreme(np.argmin), *lines(True), NO_EXTREME)
row("sort_order", order, *BOTH_WAYS)
row("argsort", order, Case(T(2, 5)), Case(T(5, 2), 0, True), Case(T()), Case(T(2, 0)))
row("sort", sort, *lines(True), Case(T(2, 3)), Case(T(2, 0)))
row(
    "topk",
    topk,
    Case(T(2, 4), 2),
    *(Case(T(3, 2), 1, 0, largest) for largest in (True, False)),
    Case(T(), 1),
    Case(T(2, 3), 0),
    Case(T(3, ODD), 7, 1, False),
    Case(T(ODD, 3), 40, 0),
    Case(T(0, 3), 1),
    Case(WITH_NAN, 3).only(FLOATS).values_only(),
    Case(T(3), 4).raises(ct.ArgumentError),
)
row(
    "nonzero_positions",
    lambda chosen, count: np.argwhere(chosen),
    *(Case(mask(*shape), int(mask(*shape).sum())) for shape in [(2, 3), (), (0, 3), (3, ODD)]),
    Case(index([1]), 1).raises(ct.DTypeError),
)
row("nonzero", np.argwhere, *(Case(T(*shape)) for shape in [(2, 3, 2), (), (0, 3), (ODD,)]))


def nonzero_static(x, size, fill_value=-1):
    return np.concatenate([np.argwhere(x), np.full((size, x.ndim), fill_value)])[:size]


row(
    "nonzero_static",
    nonzero_static,
    *(Case(T(*shape), size=5) for shape in [(2, 3, 2), (2,), (), (0, 3)]),
    Case(T(3, ODD), size=1000, fill_value=2**60 + 1),
    Case(mask(2, 3), size=6, fill_value=0),
    Case(T(3), size=0),
    Case(T(3), size=-1).raises(ct.ArgumentError),
)
