import numpy as np

import cotan as ct

from .rows import FLOATS, Case, T, binary, index, positions, row
from .softmax import log_softmax

POSITIVE = {"low": 0.25, "high": 2}


def reduced(losses, weights, reduction):
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / weights.sum()}[reduction]


def distance(penalty):
    def loss(x, target, reduction="mean", weight=None):
        weights = np.ones(np.shape(x - target)) if weight is None else weight
        return reduced(penalty(x - target) * weights, weights, reduction)

    return loss


def mean_or_sum(losses, reduction="mean"):
    losses = np.asarray(losses, float)
    return reduced(losses, np.ones_like(losses), reduction)


def huber_loss(x, target, reduction="mean", delta=1, weight=1):
    size = abs(x - target)
    losses = np.where(size < delta, size**2 / 2, delta * (size - delta / 2))
    return mean_or_sum(losses * weight, reduction)


def smooth_l1_loss(x, target, reduction="mean", beta=1):
    size = abs(x - target)
    return mean_or_sum(np.where(size < beta, size**2 / (2 * beta or 1), size - beta / 2), reduction)


def nll_loss(x, target, weight=None, ignored=-100, reduction="mean", smoothing=0):
    x = np.moveaxis(x, min(x.ndim - 1, 1), -1)
    classes = x.shape[-1]
    weight = np.ones(classes) if weight is None else weight
    if target.dtype.kind == "f":
        shares, counts = np.moveaxis(target, min(x.ndim - 1, 1), -1), True
        weights = np.ones(x.shape[:-1])
    else:
        shares, counts = target[..., None] == np.arange(classes), target != ignored
        weights = (shares * weight).sum(-1) * counts
    shares = shares * (1 - smoothing) + smoothing / classes
    return reduced(-(x * shares * weight).sum(-1) * counts, weights, reduction)


def cross_entropy(x, *rest):
    return nll_loss(log_softmax(x, min(x.ndim - 1, 1)), *rest)


DISTANCES = [
    *binary(number=None),
    *(Case(T(4), T(4), reduction) for reduction in ("none", "sum")),
    Case(T(3), T(3), "mean", T(3, **POSITIVE)),
]
LABELS = [
    Case(T(2, 3), index([2, 0])),
    Case(T(3), index(1)),
    Case(T(3), index([1])),
    Case(T(0, 3), index([])),
    Case(T(3, 2), index([1, -100, 0]), None, -100, "sum"),
    Case(T(3, 3), index([1, 2, 0]), T(3, **POSITIVE), 2),
    Case(T(2, 2, 2), index([[1, 0], [5, 1]]), T(2, **POSITIVE), 5, "none"),
    Case(T(19, 37), positions(37, 19)),
    Case(T(3, 5, 37), positions(5, 3, 37)),
    *(Case(T(2, 3), index([0, label])).raises(ct.OutOfRangeError) for label in (3, -1)),
    Case(T(2, 3), index([0])).raises(ct.ShapeError),
    Case(T(2, 3), T(2)).raises(ct.DTypeError),
]

row("l1_loss", distance(np.abs), *DISTANCES, takes=FLOATS)
row("mse_loss", distance(np.square), *DISTANCES, takes=FLOATS)
row(
    "huber_loss",
    huber_loss,
    Case(T(2, 3), T(3), "mean", 2.1),
    Case(T(4), T(4), "none", 2.1, T(4, **POSITIVE)),
    Case(T(2), T(2), "sum", 0).raises(ct.ArgumentError),
    takes=FLOATS,
)
row(
    "smooth_l1_loss",
    smooth_l1_loss,
    Case(T(2, 3), T(3), "sum", 2.1),
    Case(T(4), T(4), "none", 0),
    Case(T(2), T(2), "sum", -1).raises(ct.ArgumentError),
    takes=FLOATS,
)
row("nll_loss", nll_loss, *LABELS, takes=FLOATS)
row(
    "cross_entropy",
    cross_entropy,
    *LABELS,
    Case(T(3, 3), index([1, 2, 0]), T(3, **POSITIVE), 2, "mean", 0.25),
    Case(T(2, 3), T(2, 3, low=0, high=1)),
    Case(T(2, 3), T(2, 3, low=0, high=1), T(3, **POSITIVE), -100, "none", 0.25),
    takes=FLOATS,
)
