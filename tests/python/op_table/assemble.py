import itertools

import numpy as np

import cotan as ct

from .rows import NUMBERS, Case, T, row


def block_diag(blocks):
    blocks = list(map(np.atleast_2d, blocks))
    return np.block(
        [[a if a is b else np.zeros((len(a), b.shape[1]), a.dtype) for b in blocks] for a in blocks]
    )


def combinations(x, r=2, with_replacement=False):
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    return np.array(list(choose(x, r)), x.dtype).reshape(-1, r)


def sum_to_size(x, size):
    padded = (1,) * (x.ndim - len(size)) + size
    summed = x.sum(tuple(axis for axis, n in enumerate(padded) if n == 1), np.float64)
    return summed.reshape(size)


row(
    "at_least_rank",
    lambda x, rank: [np.atleast_1d, np.atleast_2d, np.atleast_3d][rank - 1](x),
    *(Case(T(*shape), rank) for shape in [(2, 3), (3,), ()] for rank in (1, 2, 3)),
    may_share=True,
)
UNEQUAL = Case([T(2, 2), T(3, 3)]).raises(ct.ShapeError)
row("hstack", np.hstack, Case([T(2, 1), T(2, 2)]), Case([T(2), T()]), UNEQUAL)
row("vstack", np.vstack, Case([T(2), T(2, 2)]), Case([T(), T(1)]), UNEQUAL)
row("dstack", np.dstack, Case([T(2, 1), T(2, 1, 2)]), Case([T(2), T(2)]), UNEQUAL)
row("column_stack", np.column_stack, Case([T(2), T(2, 2)]), Case([T(), T(1)]), UNEQUAL)
row(
    "block_diag",
    block_diag,
    Case([T(2, 1), T(2), T()]),
    Case([T(0, 2), T(1, 1)]),
    Case([T(1, 1, 1)]).raises(ct.ShapeError),
)
row(
    "broadcast_tensors",
    lambda tensors: np.broadcast_arrays(*tensors),
    Case([T(2, 1), T(3), T()]),
    Case([T(0), T(2, 1)]),
    Case([T(2), T(3)]).raises(ct.ShapeError),
    may_share=True,
)
row(
    "meshgrid",
    lambda vectors, indexing="ij": np.meshgrid(*vectors, indexing=indexing),
    Case([T(2), T(3)]),
    Case([T(2), T(3), T()], "xy"),
    Case([T(2, 2)]).raises(ct.ShapeError),
    Case([]).raises(ct.ArgumentError),
    may_share=True,
)
row(
    "cartesian_prod",
    lambda vectors: np.array(list(itertools.product(*vectors))) if vectors[1:] else vectors[0],
    Case([T(2), T(3)]),
    Case([T(3)]),
    Case([T(2, 2), T(2)]).raises(ct.ShapeError),
)
row(
    "combinations",
    combinations,
    Case(T(4)),
    Case(T(5), 3),
    Case(T(3), 3, True),
    Case(T(2), 3),
    Case(T(2, 2)).raises(ct.ShapeError),
    Case(T(200), 100).raises(ct.ShapeError),
)
row(
    "tensor_split_sections",
    np.array_split,
    Case(T(2, 5), 3, -1),
    Case(T(2), 3),
    Case(T(2), 0).raises(ct.ArgumentError),
)
row("tensor_split_at", np.split, Case(T(2, 5), (1, -1, 9), 1), Case(T(4), (3, 1)), Case(T(2), ()))
row("ravel", np.ravel, Case(T(2, 3)), Case(T()), may_share=True)
row(
    "narrow_copy",
    lambda x, dim, start, length: x.take(range(start, start + length), dim),
    Case(T(2, 3), 1, 1, 2),
    Case(T(3, 2), 0, 0, 3),
    Case(T(3), 0, 2, 2).raises(ct.OutOfRangeError),
)
row("fliplr", np.fliplr, Case(T(2, 3)), Case(T(3)).raises(ct.ShapeError))
row("flipud", np.flipud, Case(T(2, 3)), Case(T()).raises(ct.ShapeError))
row(
    "rot90",
    np.rot90,
    *(Case(T(2, 3), turns) for turns in (1, 0, 2, -1)),
    Case(T(2, 1, 3), 5, (-1, 0)),
    Case(T(3)).raises(ct.ShapeError),
)
row(
    "sum_to_size",
    sum_to_size,
    *(Case(T(2, 2, 3), size).only(NUMBERS[:4]) for size in [(2, 1), (), (2, 2, 3)]),
    Case(T(2, 3), (2,)).raises(ct.ShapeError),
    may_share=True,
)
