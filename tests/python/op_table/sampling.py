"""The references turn the same uniform numbers into draws. test_sampling.py checks their laws."""

import math

import numpy as np

import cotan as ct

from .draws import FIRST_KEY, KEY, SHAPES, kept, normal, philox, seeded, uniform
from .rows import FLOATS, ODD, Case, T, index, row, unary

NARROW = FLOATS[1:]  # these draw in float32


def picks(weights, shares, replacement):
    found = np.zeros(shares.shape, np.int64)
    for position, left in enumerate(np.array(weights)):
        for turn, share in enumerate(shares[position]):
            found[position, turn] = np.searchsorted(left.cumsum(), share * left.sum(), "right")
            left[found[position, turn]] *= replacement
    return found


def multinomial(weights, count, replacement=False):
    rows = np.atleast_2d(weights)
    shares = uniform(FIRST_KEY, (len(rows), count), ct.float64)
    return picks(rows, shares, replacement).reshape(*weights.shape[:-1], count)


def with_wide_shares(op):
    return lambda weights, shares, replacement: op(weights, shares.double(), replacement)


row(
    "pick_categories",
    picks,
    *(
        Case(T(3, count, low=0), T(3, 4, low=0, high=1), replacement)
        for count in (5, ODD)
        for replacement in (False, True)
    ),
    Case(T(0, 3, low=0), T(0, 2, low=0, high=1), True),
    Case(T(2, 3, low=0), T(3, 1, low=0, high=1), True).raises(ct.ShapeError),
    takes=FLOATS[:2],
    around=with_wide_shares,
)
row(
    "multinomial",
    multinomial,
    Case(T(5, low=0), 5),
    Case(T(3, ODD, low=0), 7),
    Case(T(2, 3, low=0), 9, True),
    Case(T(0, 3, low=0), 1),
    Case(T(3, low=0), 4).raises(ct.ArgumentError),
    Case(T(3, low=0), 0).raises(ct.ArgumentError),
    Case(T(3, high=0), 1).raises(ct.ArgumentError),
    Case(T(2, 2, 2, low=0), 1).raises(ct.ShapeError),
    Case(T(2, 0), 1).raises(ct.ShapeError),
    takes=FLOATS,
    around=seeded,
)
row(
    "normal",
    lambda mean, std, size=None: mean + std * normal(FIRST_KEY, size or np.shape(mean + std)),
    Case(T(2, 1), T(3, low=0)).only(NARROW).values_only(),
    Case(T(ODD), 2.0).only(NARROW),
    Case(1.0, T(4, low=0)).only(NARROW).values_only(),
    Case(1.0, 0.5, (2, 3)),
    Case(T(3), T(3, high=0)).only(FLOATS).raises(ct.ArgumentError),
    takes=FLOATS,
    around=seeded,
)
row(
    "bernoulli",
    lambda x, p=None: (
        1.0 * (uniform(FIRST_KEY, x.shape) < x if p is None else kept(FIRST_KEY, x.shape, p))
    ),
    *(case.only(NARROW) for case in unary(low=0, high=1)),
    *(Case(T(count), 0.3) for count in (5, ODD)),
    Case(T(3, low=1)).raises(ct.ArgumentError),
    Case(T(3), 1.5).raises(ct.ArgumentError),
    takes=FLOATS,
    around=seeded,
)


def fill(name, from_shape, *arguments, wrong):
    row(
        name,
        lambda x, *args: from_shape(x.shape, *args),
        *(Case(T(*shape), *arguments).only(NARROW) for shape in SHAPES),
        Case(T(3), *wrong).raises(ct.ArgumentError),
        takes=FLOATS,
        around=seeded,
    )


fill("exponential", lambda size, rate: -np.log1p(-uniform(FIRST_KEY, size)) / rate, 2.0, wrong=[0])
fill(
    "log_normal",
    lambda size, mean, std: np.exp(mean + std * normal(FIRST_KEY, size)),
    *(1.0, 0.5),
    wrong=[0, -1],
)
row(
    "cauchy",
    lambda x, at, scale: (
        at + scale * np.tan(np.pi * (uniform(FIRST_KEY, x.shape, ct.float64) - 0.5))
    ),
    *(Case(T(*shape), 1.0, 2.0).only([ct.float64]) for shape in SHAPES),
    Case(T(3), 0, 0).raises(ct.ArgumentError),
    takes=FLOATS,
    around=seeded,
)


def geometric(x, p):
    trials = np.log1p(-uniform(FIRST_KEY, x.shape, ct.float64)) / np.log1p(-p)
    return np.ceil(trials).astype(x.dtype)


row("geometric", geometric, *unary(0.4), Case(T(3), 1).raises(ct.ArgumentError), around=seeded)


def by_streams(draw):
    """The reference in which each element takes uniform numbers from a stream of its own."""

    def reference(parameters, key=FIRST_KEY):
        draws = np.zeros(parameters.shape)
        for position, parameter in enumerate(parameters.flat):
            low, high = philox(key, 128, position << 16).reshape(-1, 2).T
            draws.flat[position] = draw(parameter, iter((((high << 32 | low) >> 12) + 0.5) / 2**52))
        return draws

    return reference


@by_streams
def poisson(rate, numbers):
    return (np.cumsum(-np.log(list(numbers))) < rate).sum()


@by_streams
def gamma(shape, numbers):
    if shape < 1:
        return next(numbers) ** (1 / shape) * marsaglia_tsang(shape + 1, numbers)
    return marsaglia_tsang(shape, numbers)


def marsaglia_tsang(shape, numbers):
    d = shape - 1 / 3
    while True:
        z = math.sqrt(-2 * math.log(next(numbers))) * math.cos(2 * math.pi * next(numbers))
        v = (1 + z / math.sqrt(9 * d)) ** 3
        if v > 0 and math.log(next(numbers)) < z * z / 2 + d - d * v + d * math.log(v):
            return d * v


@np.vectorize
def gamma_slope(shape, x):
    """The tail integral of the density's derivative by the shape, over the density at `x`."""
    nodes, weights = np.polynomial.legendre.leggauss(200)
    log_t = math.log(x) + (nodes + 1) / 2 * math.log(80 / x)
    digamma = (math.lgamma(shape + 1e-5) - math.lgamma(shape - 1e-5)) / 2e-5
    relative = np.exp(shape * (log_t - math.log(x)) - np.exp(log_t) + x) * x
    return weights @ ((log_t - digamma) * relative) * math.log(80 / x) / 2


def in_float64(op):
    """These ops take only float64, and their derivative is not the slope of their values."""

    def call(*args):
        return op(*(x.double() if x.is_floating_point() else x for x in args)).to(args[0].dtype)

    return call


def by_values(*args):
    return Case(*args).only([ct.float32]).values_only()


SHAPE, NEGATIVE = T(7, low=0.25), T(3, high=0)
for _name, _source, _reference in [
    ("poisson", "random_poisson", poisson),
    ("standard_gamma", "random_gamma", gamma),
]:
    row(
        _source,
        _reference,
        by_values(SHAPE, KEY),
        Case(SHAPE, index([1])).raises(ct.ShapeError),
        takes=FLOATS,
        around=in_float64,
    )
    row(
        _name,
        _reference,
        *(by_values(T(*shape, low=0.25)) for shape in SHAPES[:3]),
        Case(NEGATIVE).raises(ct.ArgumentError),
        takes=FLOATS,
        around=seeded,
    )
row("gamma_slope", gamma_slope, by_values(SHAPE, SHAPE), takes=FLOATS, around=in_float64)
