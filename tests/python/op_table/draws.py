"""The references make the same numbers, by the rules in src/backend/cpu/random.c."""

import numpy as np

import cotan as ct

from .rows import FLOATS, ODD, Case, T, index, mask, row, unary

SEED = 2**40 + 7
FIRST_KEY, KEY = index([SEED, 0]), index([SEED, 2**33 + 1])
SHAPES = [(2, 3), (), (0, 3), (5, ODD)]


def philox(key, count, first_block=0):
    """`count` words of Philox4x32-10, as Salmon and others (2011) define it."""
    (seed_high, seed_low), (draw_high, draw_low) = (divmod(int(part), 2**32) for part in key)
    blocks = np.arange(-(-count // 4), dtype=np.uint64)
    a, b, c, d = blocks + first_block, 0 * blocks, 0 * blocks + draw_low, 0 * blocks + draw_high
    for step in range(10):
        (a_high, a_low), (c_high, c_low) = (
            divmod(a * 0xD2511F53, 2**32),
            divmod(c * 0xCD9E8D57, 2**32),
        )
        a, b = c_high ^ b ^ (seed_low + step * 0x9E3779B9) % 2**32, c_low
        c, d = a_high ^ d ^ (seed_high + step * 0xBB67AE85) % 2**32, a_low
    return np.stack([a, b, c, d], 1).ravel()[:count]


def numbers(key, count, words_each):
    words = philox(key, count * words_each).astype(object).reshape(count, words_each)
    return sum(words[:, i] << 32 * i for i in range(words_each))


def count_of(size):
    return np.prod(size, dtype=int)


def uniform(key, size, dtype=ct.float32):
    words = 2 if dtype == ct.float64 else 1
    bits = {ct.float64: 53, ct.float32: 24, ct.float16: 11, ct.bfloat16: 8}[dtype]
    top = numbers(key, count_of(size), words) >> 32 * words - bits
    return top.astype(float).reshape(size) / 2**bits


def normal(key, size, dtype=ct.float32):
    words, count = 2 if dtype == ct.float64 else 1, count_of(size)
    pairs = numbers(key, count + count % 2, words)
    radius = np.sqrt(-2 * np.log(((pairs[::2] >> 1).astype(float) + 0.5) / 2 ** (32 * words - 1)))
    angle = 2 * np.pi * pairs[1::2].astype(float) / 2.0 ** (32 * words)
    return (radius * [np.cos(angle), np.sin(angle)]).T.ravel()[:count].reshape(size)


def integers(key, size, low, high):
    return index(low + ((high - low) * numbers(key, count_of(size), 4) >> 128)).reshape(size)


def kept(key, size, p):
    return philox(key, count_of(size)).reshape(size) < round(p * 2**32)


def dropout(x, p=0.5, training=True):
    return np.where(kept(FIRST_KEY, x.shape, 1 - p), x / (1 - p or 1), 0) if training else x


def seeded(op):
    def draw(*args, **kwargs):
        ct.manual_seed(SEED)
        return op(*args, **kwargs)

    return draw


def floats(source, name, reference):
    wide = (ct.float32, ct.float64)
    row(source, reference, *(Case(KEY, size, dtype=dtype) for size in SHAPES for dtype in wide))
    row(
        name,
        lambda size, **dtype: reference(FIRST_KEY, size, **dtype),
        *map(Case, SHAPES),
        *(Case((ODD,), dtype=dtype) for dtype in FLOATS),
        Case((3,), dtype=ct.int64).raises(ct.DTypeError),
        around=seeded,
    )
    row(
        f"{name}_like",
        lambda x, **dtype: reference(FIRST_KEY, x.shape, **dtype),
        *(Case(T(*shape)).only([ct.float32]) for shape in SHAPES),
        Case(T(3), dtype=ct.float64),
        Case(index([1])).raises(ct.DTypeError),
        around=seeded,
    )


floats("random_uniform", "rand", uniform)
floats("random_normal", "randn", normal)
row(
    "next_key",
    lambda state: (state, state + index([0, 1])),
    Case(KEY),
    Case(index([1])).raises(ct.ShapeError),
    around=lambda op: lambda state: (op(copy := state.clone()), copy),
)
row(
    "random_integers",
    integers,
    *(Case(KEY, size, -3, 10) for size in SHAPES),
    Case(KEY, (9,), -(2**63), 2**63 - 1),
    Case(KEY, (3,), 2, 2).raises(ct.ArgumentError),
)
row(
    "random_mask",
    kept,
    *(Case(KEY, size, 0.3) for size in SHAPES),
    *(Case(KEY, (9,), p) for p in (0, 1)),
    Case(KEY, (3,), 1.5).raises(ct.ArgumentError),
)
row(
    "randint",
    lambda low, high, size: integers(FIRST_KEY, size, low, high),
    *(Case(-3, 10, size) for size in SHAPES),
    Case(0, 300, (3,), dtype=ct.uint8).raises(ct.ArgumentError),
    around=seeded,
)
row(
    "randperm",
    lambda count: np.argsort(integers(FIRST_KEY, count, 0, 2**62)),
    *map(Case, (0, 1, ODD)),
    around=seeded,
)
row(
    "masked_scale",
    lambda x, chosen, scale: np.where(chosen, x * scale, 0),
    *(Case(T(*shape), mask(*shape), 1.25) for shape in SHAPES),
    takes=FLOATS,
)
row(
    "dropout",
    dropout,
    *unary(0.3),
    *(Case(T(4), p) for p in (0, 1)),
    Case(T(4), 0.5, False),
    Case(T(4), -0.1).raises(ct.ArgumentError),
    takes=FLOATS,
    around=seeded,
)
