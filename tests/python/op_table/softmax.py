import numpy as np

import cotan as ct

from .reduce import over
from .rows import FLOATS, NUMBERS, ODD, Case, T, index, positions, real, reductions, row

total = over(np.sum)
ONE_DIM = [
    ((2, 3), 0),
    ((2, 3), -1),
    ((), 0),
    ((0, 3), 1),
    ((2, 0), 1),
    ((5, ODD), 0),
    ((5, ODD), 1),
]
ANY_DIMS = [*ONE_DIM, ((2, 2, 2), (0, 2)), ((2, 3), None), ((3, 5, 37), (1, 2))]
PUBLIC = [
    *(Case(T(*shape), dim) for shape, dim in ONE_DIM),
    Case(T(4), 0, dtype=ct.float64),
    Case(T(3), 1).raises(ct.OutOfRangeError),
]


def logsumexp(x, dim=None, keepdim=False):
    return over(np.logaddexp.reduce)(x, dim, keepdim)


def log_softmax(x, dim, dtype=None):
    return x - logsumexp(x, dim, True)


def softmax(x, dim, dtype=None):
    return np.exp(log_softmax(x, dim))


def picks_backward(y, grad, dim, places):
    return grad * ((np.indices(y.shape)[dim] == places) - np.exp(y))


def backward_cases(**domain):
    return [Case(T(*shape), T(*shape, **domain), dim) for shape, dim in ANY_DIMS]


row("softmax", softmax, *PUBLIC, takes=FLOATS)
row("log_softmax", log_softmax, *PUBLIC, takes=FLOATS)
row("softmax_along", softmax, *(Case(T(*shape), dim) for shape, dim in ANY_DIMS), takes=FLOATS)
row(
    "log_softmax_along",
    log_softmax,
    *(Case(T(*shape), dim) for shape, dim in ANY_DIMS),
    takes=FLOATS,
)
row(
    "softmax_backward",
    lambda grad, y, dim: y * (grad - total(grad * y, dim, True)),
    *backward_cases(low=0, high=1),
    takes=FLOATS,
)
row(
    "log_softmax_backward",
    lambda grad, y, dim: grad - np.exp(y) * total(grad, dim, True),
    *backward_cases(high=0),
    takes=FLOATS,
)
row(
    "log_softmax_picks_backward",
    picks_backward,
    Case(T(2, 3, high=0), T(2, 1), 1, index([[2], [0]])),
    Case(T(3, high=0), T(1), 0, index([1])),
    Case(T(0, 3, high=0), T(0, 1), 1, positions(3, 0, 1)),
    Case(T(2, 5, ODD, high=0), T(2, 1, ODD), 1, positions(5, 2, 1, ODD)),
    Case(T(3, high=0), T(1), 0, index([3])).raises(ct.OutOfRangeError),
    Case(T(2, 3, high=0), T(2, 1), 0, index([[1], [0]])).raises(ct.ShapeError),
    takes=FLOATS,
)
row("logsumexp", real(logsumexp), *reductions(), Case(T(2, 3), ()), takes=NUMBERS)
row(
    "logsumexp_backward",
    lambda grad, x, dim: grad * softmax(x, dim),
    *(Case(T(*total(np.ones(shape), dim, True).shape), T(*shape), dim) for shape, dim in ANY_DIMS),
    Case(T(2), T(2, 3), 1).raises(ct.ShapeError),
    takes=FLOATS,
)
