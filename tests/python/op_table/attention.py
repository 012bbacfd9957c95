import numpy as np

import cotan as ct

from .draws import FIRST_KEY, KEY, kept, seeded
from .rows import FLOATS, Case, T, mask, row

WIDE = FLOATS[:2]


def S(*shape):
    """Small values, which saturate neither a softmax nor a gate."""
    return T(*shape, low=-1, high=1)


def transposed(x):
    return x.swapaxes(-1, -2)


def scores_of(query, key, added, is_causal, scale):
    scores = scale * query @ transposed(key) + (0 if added is None else added)
    return np.where(np.tri(*scores.shape[-2:], dtype=bool) | (not is_causal), scores, -np.inf)


def weights_of(scores):
    """A row that is all masked gives zeros."""
    powers = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e30))
    return powers / np.maximum(powers.sum(-1, keepdims=True), 1)


def gains_of(random_key, shape, p):
    return 1 if random_key is None else kept(random_key, shape, 1 - p) / (1 - p or 1)


def attention(query, key, value, added, random_key, p, is_causal, scale):
    weights = weights_of(scores_of(query, key, added, is_causal, scale))
    return weights * gains_of(random_key, weights.shape, p) @ value


def attention_backward(query, key, value, added, random_key, p, is_causal, scale, grad):
    weights = weights_of(scores_of(query, key, added, is_causal, scale))
    gains = gains_of(random_key, weights.shape, p)
    terms = weights * gains * (grad @ transposed(value))
    of_scores = scale * (terms - weights * terms.sum(-1, keepdims=True))
    return of_scores @ key, transposed(of_scores) @ query, transposed(weights * gains) @ grad


def wide(x):
    """Leaves it to a backward op to refuse a dtype."""
    return x if x.dtype in WIDE else x.double()


def after_the_forward_pass(op):
    return lambda *args: op(*args, ct._C.ops.attention(*map(wide, args[:3]), *args[3:-1]))


def public(query, key, value, given=None, p=0.0, is_causal=False, scale=None, enable_gqa=False):
    if enable_gqa:
        key, value = (x.repeat(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    if given is not None and given.dtype == bool:
        given = np.where(given, 0, -np.inf)
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    return attention(query, key, value, given, FIRST_KEY if p else None, p, is_causal, scale)


SMALL = S(3, 2), S(2, 2), S(2, 3)
LARGE = S(2, 70, 5), S(2, 67, 5), S(2, 67, 19)

row(
    "attention",
    attention,
    Case(*SMALL, S(3, 2), KEY, 0.25, True, 0.5),
    Case(*LARGE, None, None, 0.0, True, 0.5),
    Case(*LARGE, S(2, 70, 67), KEY, 0.25, False, -0.5),
    Case(S(3, 2), S(0, 2), S(0, 3), None, None, 0.0, False, 1.0),
    Case(*SMALL, S(2), None, 0.0, False, 1.0).raises(ct.ShapeError),
    takes=WIDE,
    around=lambda op: lambda *args: op(*args)[0],
)
row(
    "attention_backward",
    attention_backward,
    Case(*SMALL, None, KEY, 0.25, True, 0.5, S(3, 3)),
    Case(*LARGE, S(2, 70, 67), KEY, 0.25, True, 0.5, S(2, 70, 19)),
    Case(*SMALL, None, None, 0.0, False, 1.0, S(3, 2)).raises(ct.ShapeError),
    takes=WIDE,
    around=after_the_forward_pass,
)
row(
    "scaled_dot_product_attention",
    public,
    Case(*SMALL, None, 0.25, True),
    Case(S(2, 1, 2), S(1, 2, 2), S(2, 1), S(2), scale=0.75),
    Case(S(2, 3, 5, 4), S(3, 7, 4), S(2, 1, 7, 6), mask(2, 1, 5, 1)),
    Case(S(6, 5, 4), S(2, 7, 4), S(3, 7, 2), enable_gqa=True),
    Case(S(0, 5, 4), S(0, 7, 4), S(0, 7, 2)),
    Case(S(3, 2), S(2, 3), S(2, 3)).raises(ct.ShapeError),
    Case(S(4, 3, 2), S(2, 3, 2), S(2, 3, 2)).raises(ct.ShapeError),
    Case(S(4, 3, 2), S(3, 3, 2), S(3, 3, 2), enable_gqa=True).raises(ct.ShapeError),
    Case(*SMALL, mask(3, 3)).raises(ct.ShapeError),
    Case(*SMALL, mask(3, 2).astype(np.int64)).raises(ct.DTypeError),
    Case(*SMALL, None, 1.5).raises(ct.ArgumentError),
    takes=FLOATS,
    around=seeded,
)
