import itertools

import numpy as np

import cotan as ct

from .draws import FIRST_KEY, kept, seeded
from .rows import FLOATS, NUMBERS, Case, T, index, row

SELU_LIMIT = -1.0507009873554805 * 1.6732632423543772


def dropping(by_channel, keeps_moments):
    def drop(x, p, training):
        if not training:
            return x
        shape = x.shape[:2] + (1,) * (x.ndim - 2) if by_channel else x.shape
        stays = kept(FIRST_KEY, shape, 1 - p)
        if not keeps_moments:
            return stays * x / (1 - p)
        mean, square = p * SELU_LIMIT, 1 - p + p * SELU_LIMIT**2
        return (np.where(stays, x, SELU_LIMIT) - mean) / np.sqrt(square - mean**2)

    return drop


for name in "feature_dropout", "alpha_dropout", "feature_alpha_dropout":
    row(
        name,
        dropping("feature" in name, "alpha" in name),
        Case(T(2, 3, 2), 0.4, True),
        Case(T(1, 2), 0.5, False).only(FLOATS[:1]),
        Case(T(1, 2), 2, True).raises(ct.ArgumentError),
        takes=FLOATS,
        around=seeded,
        may_share=True,
    )


def embedding_renorm(weight, indices, limit, p):
    norms = np.linalg.norm(weight, p, 1, keepdims=True)
    is_named = np.isin(np.arange(len(weight)), indices)[:, None]
    return np.where(is_named & (norms > limit), weight * limit / (norms + 1e-7), weight)


row(
    "embedding_renorm",
    embedding_renorm,
    Case(T(4, 2), index([[0, 3, 2]]), 3, 2),
    Case(T(2, 2), index([0, 2]), 0.1, 2).raises(ct.OutOfRangeError),
    takes=FLOATS,
)
# Where no index repeats, the gradient is the true one.
row("scale_grad_by_freq", lambda x, *_: x, Case(T(2, 2), index([2, 0]), 3))


def embedding_bag(
    indices, weight, offsets=None, mode="mean", factors=None, has_end=False, padding=None
):
    starts = np.arange(len(indices)) * indices.shape[-1] if offsets is None else offsets
    bounds = starts if has_end else [*starts, indices.size]
    rows = weight[indices.ravel()] * (1 if factors is None else factors.reshape(-1, 1))
    bags = [rows[a:b][indices.ravel()[a:b] != padding] for a, b in itertools.pairwise(bounds)]
    return np.stack([getattr(bag, mode)(0) if len(bag) else 0 * weight[0] for bag in bags])


WORDS = index([2, 0, 1, 1, 2])

row(
    "embedding_bag",
    embedding_bag,
    Case(WORDS, T(3, 2), index([0, 2, 2]), "mean", None, False, 0),
    Case(WORDS, T(3, 2), index([0, 0, 3, 4]), "max", None, True),
    Case(index([[0, 1], [1, 1]]), T(3, 2), None, "sum", T(2, 2)),
    Case(WORDS, T(3, 2), index([0, 3, 2])).raises(ct.ArgumentError),
    Case(WORDS, T(3, 2)).raises(ct.ShapeError),
    takes=FLOATS,
)
row(
    "bilinear",
    lambda a, b, weight, bias: np.einsum("...i,oij,...j->...o", a, weight, b) + bias,
    Case(T(2, 2), T(2, 3), T(2, 2, 3), T(2)),
    Case(T(2, 2), T(1, 3), T(2, 2, 3), T(2)).raises(ct.ShapeError),
    takes=NUMBERS,
)
