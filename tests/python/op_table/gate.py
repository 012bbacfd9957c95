import numpy as np

import cotan as ct

from .activation import sigmoid
from .draws import FIRST_KEY, seeded, uniform
from .rows import FLOATS, Case, T, row
from .softmax import log_softmax


def prelu(x, weight):
    return np.where(x > 0, x, x * weight.reshape((-1, *[1] * (x.ndim - 2)) if x.ndim else ()))


def rrelu(x, lower, upper, training):
    share = uniform(FIRST_KEY, x.shape) if training else 0.5
    return np.where(x > 0, x, x * (lower + share * (upper - lower)))


def glu(x, dim=-1):
    values, gates = np.split(x, 2, dim)
    return values * sigmoid(gates)


def gumbel_softmax(logits, tau, hard, dim):
    shares = np.exp(
        log_softmax((logits - np.log(-np.log(uniform(FIRST_KEY, logits.shape)))) / tau, dim)
    )
    return (shares == shares.max(dim, keepdims=True)).astype(float) if hard else shares


row(
    "prelu",
    prelu,
    Case(T(2, 3, 2), T(3)),
    Case(T(4), T(1)),
    Case(T(), T()),
    Case(T(2, 3), T(2)).raises(ct.ShapeError),
    takes=FLOATS,
)
row(
    "rrelu",
    rrelu,
    Case(T(2, 3), 0.25, 0.5, False),
    Case(T(2, 3), 0.25, 0.5, True).only(FLOATS[1:]),
    Case(T(2), 0.5, 0.25, True).raises(ct.ArgumentError),
    takes=FLOATS,
    around=seeded,
)
row(
    "glu",
    glu,
    Case(T(3, 4)),
    Case(T(2, 3), 0),
    Case(T(2, 3)).raises(ct.ShapeError),
    Case(T(2, 2), 2).raises(ct.OutOfRangeError),
    takes=FLOATS,
)
row(
    "gumbel_softmax",
    gumbel_softmax,
    Case(T(2, 3), 2, False, -1).only(FLOATS[1:]),
    Case(T(3, 4), 1, True, 0).only(FLOATS[1:]).values_only(),
    Case(T(2), 0, False, 0).raises(ct.ArgumentError),
    takes=FLOATS,
    around=seeded,
)
