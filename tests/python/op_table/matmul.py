import numpy as np

import cotan as ct

from .rows import NUMBERS, ODD, Case, T, row


def products(*pairs, wrong):
    return [
        *(Case(T(*a), T(*b)) for a, b in pairs),
        Case(T(*wrong[0]), T(*wrong[1])).raises(ct.ShapeError),
    ]


def linear(x, weight, bias=None):
    return x @ weight.T if bias is None else x @ weight.T + bias


MATRICES = [((2, 3), (3, 2)), ((2, 0), (0, 3)), ((0, 3), (3, 2)), ((19, 37), (37, 71))]
VECTORS = [((3,), (3,)), ((0,), (0,)), ((ODD,), (ODD,))]
COLUMNS = [((2, 3), (3,)), ((2, 0), (0,)), ((37, 71), (71,))]
BATCHES = [((2, 1, 2), (2, 2, 2)), ((0, 2, 3), (0, 3, 2)), ((3, 7, 19), (3, 19, 37))]
MIXED = [
    ((2,), (2, 3)),
    ((2,), (2, 2, 2)),
    ((2, 2, 2), (2,)),
    ((2, 2, 2), (2, 1)),
    ((1, 2), (2, 2, 2)),
    ((2, 1, 1, 2), (2, 2, 1)),
]

row(
    "matmul",
    np.matmul,
    *products(*MATRICES, *VECTORS, *COLUMNS, *BATCHES, *MIXED, wrong=[(2, 3), (2, 3)]),
    Case(T(), T(1)).raises(ct.ShapeError),
    takes=NUMBERS,
)
row("dot", np.matmul, *products(*VECTORS, wrong=[(1, 3), (3,)]), takes=NUMBERS)
row("vdot", np.vdot, *products(VECTORS[0], wrong=[(2,), (3,)]), takes=NUMBERS)
row("mv", np.matmul, *products(*COLUMNS, wrong=[(3,), (3,)]), takes=NUMBERS)
row("mm", np.matmul, *products(*MATRICES, wrong=[(1, 2, 3), (3, 2)]), takes=NUMBERS)
row("bmm", np.matmul, *products(*BATCHES, wrong=[(1, 2, 3), (2, 3, 2)]), takes=NUMBERS)
row("outer", np.outer, *products(*VECTORS[:2], ((19,), (37,)), wrong=[(1, 2), (2,)]))
row(
    "linear",
    linear,
    Case(T(2, 3), T(2, 3), T(2)),
    Case(T(3), T(2, 3), T(2)),
    Case(T(2, 2, 2), T(1, 2)),
    Case(T(2, 3), T(3)),
    Case(T(2, 3), T(2, 3), T(1)),
    Case(T(0, 3), T(2, 3), T(2)),
    Case(T(2, 0), T(3, 0), T(3)),
    Case(T(3, 7, 37), T(71, 37), T(71)),
    Case(T(2, 3), T(3, 2)).raises(ct.ShapeError),
    Case(T(2, 3), T(2, 3), T(3)).raises(ct.ShapeError),
    takes=NUMBERS,
)
