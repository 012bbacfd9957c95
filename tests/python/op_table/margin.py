import itertools

import numpy as np

import cotan as ct

from .loss import POSITIVE, mean_or_sum
from .rows import FLOATS, Case, T, index, real, row

SIGNS = index([1, -1, -1])


def hinge(x):
    return np.maximum(x, 0)


def cosine(a, b, dim=1):
    a, b = np.broadcast_arrays(a, b)
    return (a * b).sum(dim) / np.sqrt(((a * a).sum(dim) + 1e-30) * ((b * b).sum(dim) + 1e-30))


def distance(a, b, p=2, eps=1e-6, keepdim=False):
    return np.linalg.norm(a - b + eps, p, -1, keepdim)


def margin_ranking_loss(a, b, target, margin, reduction):
    return mean_or_sum(hinge(margin - target * (a - b)), reduction)


def hinge_embedding_loss(x, target, margin):
    return np.where(target == 1, x, hinge(margin - x)).mean()


def cosine_embedding_loss(a, b, target, margin, reduction):
    likeness = cosine(a, b, -1)
    return mean_or_sum(np.where(target == 1, 1 - likeness, hinge(likeness - margin)), reduction)


def triplet_margin_loss(anchor, positive, negative, margin=1, p=2, eps=1e-6, swap=False):
    far = distance(anchor, negative, p, eps)
    if swap:
        far = np.minimum(far, distance(positive, negative, p, eps))
    return hinge(margin + distance(anchor, positive, p, eps) - far).mean()


def hinges(scores, labels, margin=1, p=1):
    others = [score for i, score in enumerate(scores) if i not in labels]
    return sum(hinge(margin - scores[i] + other) ** p for i in labels for other in others) / len(
        scores
    )


def multi_margin_loss(x, labels, p, margin, weight, reduction):
    return mean_or_sum(
        [hinges(row, [i], margin, p) * weight[i] for row, i in zip(x, labels)], reduction
    )


def multilabel_margin_loss(x, labels):
    listed = [list(itertools.takewhile(lambda label: label >= 0, row)) for row in labels]
    return mean_or_sum(list(map(hinges, x, listed)))


row(
    "cosine_similarity",
    cosine,
    Case(T(2, 3), T(2, 3)),
    Case(T(2, 1, 2), T(3, 2), -1),
    Case(T(1, 2), T(3, 2), 0),
    Case(T(2, 3), T(2, 2)).raises(ct.ShapeError),
    takes=FLOATS,
)
row("pairwise_distance", real(distance), Case(T(2, 3), T(3)), Case(T(3), T(3), 3, 0.1, True))
row(
    "margin_ranking_loss",
    real(margin_ranking_loss),
    Case(T(3), T(3), SIGNS, 1.1, "none"),
    Case(T(3, 1), T(3), SIGNS, 0, "sum").raises(ct.ShapeError),
)
row("hinge_embedding_loss", real(hinge_embedding_loss), Case(T(2, 3), SIGNS, 0.6))
row(
    "cosine_embedding_loss",
    real(cosine_embedding_loss),
    Case(T(3, 2), T(3, 2), SIGNS, -0.3, "none"),
    Case(T(3), T(3), index(1), 0, "sum"),
    Case(T(3), T(3), SIGNS, 0, "sum").raises(ct.ShapeError),
)
row(
    "triplet_margin_loss",
    real(triplet_margin_loss),
    Case(T(2, 2), T(2, 2), T(2, 2)),
    Case(T(3), T(3), T(3), 5, 3, 0.1, True),
    Case(T(2), T(2), T(2), 0).raises(ct.ArgumentError),
)
row(
    "multi_margin_loss",
    multi_margin_loss,
    Case(T(2, 3), index([2, 0]), 1, 1.1, T(3, **POSITIVE), "mean"),
    Case(T(2, 3), index([1, 1]), 2, 2.1, T(3, **POSITIVE), "none"),
    Case(T(1, 3), index([3]), 1, 1, T(3), "sum").raises(ct.OutOfRangeError),
    Case(T(1, 3), index([0]), 3, 1, T(3), "sum").raises(ct.ArgumentError),
    takes=FLOATS,
)
row(
    "multilabel_margin_loss",
    multilabel_margin_loss,
    Case(T(2, 4), index([[3, 0, -1, 1], [1, 1, 2, -1]])),
    Case(T(1, 2), index([[2, -1]])).raises(ct.OutOfRangeError),
    Case(T(2, 2), index([0, 1])).raises(ct.ShapeError),
    takes=FLOATS,
)
