import itertools

import numpy as np

import cotan as ct

from .activation import sigmoid
from .loss import POSITIVE, mean_or_sum
from .rows import FLOATS, Case, T, index, row
from .softmax import log_softmax

SHARES = {"low": 0.125, "high": 0.875}


def binary_cross_entropy(p, target, weight=1, reduction="mean", positive_weight=1):
    gains = positive_weight * target * np.log(p) + (1 - target) * np.log(1 - p)
    return mean_or_sum(-gains * weight, reduction)


def with_logits(x, target, weight=1, positive_weight=1, reduction="mean"):
    return binary_cross_entropy(sigmoid(x), target, weight, reduction, positive_weight)


def multilabel_soft_margin_loss(x, target, weight=1, reduction="mean"):
    return mean_or_sum(with_logits(x, target, weight, 1, "none").mean(-1), reduction)


def kl_div(x, target, reduction="mean", log_target=False):
    p = np.exp(target) if log_target else target
    terms = p * (np.log(p) - x)
    return terms.sum() / len(x) if reduction == "batchmean" else mean_or_sum(terms, reduction)


def poisson_nll_loss(x, count, log_input=True, full=False, eps=1e-8, reduction="mean"):
    x, count = x.astype(float), count.astype(float)
    losses = np.exp(x) - count * x if log_input else x - count * np.log(x + eps)
    if full:
        losses += (count > 1) * np.log(np.sqrt(2 * np.pi * count) * (count / np.e) ** count)
    return mean_or_sum(losses, reduction)


def gaussian_nll_loss(x, target, var, full=False, eps=1e-6, reduction="mean"):
    var = np.maximum(np.expand_dims(var, -1) if np.ndim(var) < x.ndim else var, eps)
    scale = var * (2 * np.pi if full else 1)
    return mean_or_sum((np.log(scale) + (x - target) ** 2 / var) / 2, reduction)


def spelling_loss(log_probs, labels, blank):
    """By going through every path."""
    steps, classes = log_probs.shape
    return -np.log(
        sum(
            np.exp(log_probs[range(steps), list(path)].sum())
            for path in itertools.product(range(classes), repeat=steps)
            if [label for label, _ in itertools.groupby(path) if label != blank] == list(labels)
        )
    )


def ctc_loss(logits, targets, steps, lengths, blank=0, reduction="mean", zero_infinity=False):
    log_probs = log_softmax(logits, -1)
    rows = targets if targets.ndim == 2 else np.split(targets, np.cumsum(lengths))
    losses = np.array(
        [
            spelling_loss(log_probs[: steps[i], i], rows[i][: lengths[i]], blank)
            for i in range(len(steps))
        ]
    )
    losses[np.isinf(losses) & zero_infinity] = 0
    return mean_or_sum(
        losses / np.maximum(lengths, 1) if reduction == "mean" else losses, reduction
    )


def of_logits(op):
    def call(logits, *rest):
        if not logits.is_floating_point():
            return op(logits, *rest)
        wide = ct.promote_types(logits.dtype, ct.float32)
        return op(logits.log_softmax(-1, wide), *rest).to(logits.dtype)

    return call


row(
    "binary_cross_entropy",
    binary_cross_entropy,
    Case(T(2, 3, **SHARES), T(2, 3, **SHARES)),
    Case(T(2, 2, **SHARES), T(2, 2, **SHARES), T(2, **POSITIVE), "none"),
    Case(T(2, low=1, high=2), T(2, **SHARES)).raises(ct.ArgumentError),
    Case(T(2, **SHARES), T(2, low=-1, high=0)).raises(ct.ArgumentError),
    Case(T(2, 1, **SHARES), T(2, **SHARES)).raises(ct.ShapeError),
    takes=FLOATS,
)
row(
    "binary_cross_entropy_with_logits",
    with_logits,
    Case(T(2, 3), T(2, 3, **SHARES)),
    Case(T(2, 2), T(2, 2, **SHARES), T(2, 1, **POSITIVE), T(2, **POSITIVE), "sum"),
    Case(T(2), T(2), T(2, 2)).raises(ct.ShapeError),
    takes=FLOATS,
)
row(
    "multilabel_soft_margin_loss",
    multilabel_soft_margin_loss,
    Case(T(2, 2), T(2, 2, **SHARES), T(2, **POSITIVE), "none"),
    takes=FLOATS,
)
row(
    "soft_margin_loss",
    lambda x, target: np.log1p(np.exp(-x * target)).mean(),
    Case(T(2, 3), index([1, -1, 1])),
    Case(T(2), T(2, 1)).raises(ct.ShapeError),
    takes=FLOATS,
)
row(
    "kl_div",
    kl_div,
    Case(T(2, 3), T(2, 3, **SHARES), "batchmean"),
    Case(T(3), T(3, high=0), "none", True),
    takes=FLOATS,
)
row(
    "poisson_nll_loss",
    poisson_nll_loss,
    Case(T(4, low=0), T(4, low=0)),
    Case(T(4, **POSITIVE), T(4, low=0.5), False, True, 0.125, "none").only(FLOATS),
)
row(
    "gaussian_nll_loss",
    gaussian_nll_loss,
    Case(T(2, 2), T(2, 2), T(2, **POSITIVE)),
    Case(T(3), T(3), 0.125, True, 0.5, "none"),
    Case(T(2), T(2), T(2, high=0)).raises(ct.ArgumentError),
    Case(T(2, 3), T(2, 3), T(3, **POSITIVE)).raises(ct.ShapeError),
    takes=FLOATS,
)
row(
    "ctc_loss",
    ctc_loss,
    Case(T(3, 2, 2), index([[1, 1], [1, 9]]), index([3, 2]), index([2, 1])),
    Case(
        T(3, 8, 3),
        index([0, 1, 1, 1, 0, 0, 1, 0, 1]),
        index([3, 2, 2, 3, 0, 1, 3, 3]),
        index([2, 2, 0, 1, 0, 1, 3, 0]),
        2,
        "none",
        True,
    ),
    Case(T(2, 1, 2), index([1]), index([3]), index([1])).raises(ct.ArgumentError),
    Case(T(2, 1, 2), index([1]), index([2]), index([2])).raises(ct.ArgumentError),
    Case(T(2, 1, 2), index([2]), index([2]), index([1])).raises(ct.OutOfRangeError),
    takes=FLOATS,
    around=of_logits,
)
