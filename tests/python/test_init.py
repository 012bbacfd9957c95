"""Initializers."""

import math
from functools import partial

import numpy as np
import pytest

import cotan as ct
from cotan import nn
from cotan.nn import init
from cotan.testing import assert_close

# For a weight [60, 20, 5, 5]: the fan-in is 500, and the fan-out 1500.
RANDOM = [
    (partial(init.uniform_, a=1, b=4), 2.5, 3 / 12**0.5, "uniform"),
    (partial(init.normal_, mean=-1, std=2), -1, 2, "normal"),
    (partial(init.xavier_uniform_, gain=2), 0, 2 / 1000**0.5, "uniform"),
    (init.xavier_normal_, 0, 1 / 1000**0.5, "normal"),
    (partial(init.kaiming_uniform_, a=3), 0, (0.2 / 500) ** 0.5, "uniform"),
    (init.kaiming_normal_, 0, (2 / 500) ** 0.5, "normal"),
    (
        partial(init.kaiming_normal_, mode="fan_out", nonlinearity="tanh"),
        0,
        5 / 3 / 1500**0.5,
        "normal",
    ),
]


@pytest.mark.parametrize(("fill", "mean", "std", "family"), RANDOM)
def test_distributions(fill, mean, std, family):
    weight = nn.Parameter(ct.empty(60, 20, 5, 5))
    assert fill(weight) is weight
    assert weight.is_leaf
    scores = (weight.numpy().astype(np.float64) - mean) / std
    assert (scores.mean(), scores.std()) == pytest.approx((0, 1), abs=0.02)
    assert np.mean(scores**4) == pytest.approx({"uniform": 1.8, "normal": 3}[family], rel=0.1)


@pytest.mark.parametrize(
    "fill", [row[0] for row in RANDOM] + [init.trunc_normal_, init.orthogonal_]
)
def test_a_generator_decides_the_values(fill):
    first, again, other = (
        fill(ct.empty(9, 9), generator=ct.Generator().manual_seed(seed)) for seed in (1, 1, 2)
    )
    assert ct.equal(first, again)
    assert not ct.equal(first, other)


@pytest.mark.parametrize(("low", "high"), [(-2, 2), (-0.5, 3), (6, 7), (-9, -8)])
def test_a_truncated_normal_has_the_right_mean(low, high):
    values = init.trunc_normal_(ct.empty(8000), 1, 2, 1 + 2 * low, 1 + 2 * high).numpy()
    scores = (values.astype(np.float64) - 1) / 2
    grid = np.linspace(low, high, 10001)
    assert low <= scores.min() < scores.max() <= high
    expected = np.average(grid, weights=np.exp(-(grid**2) / 2))
    assert scores.mean() == pytest.approx(expected, abs=4 * scores.std() / 8000**0.5)


@pytest.mark.parametrize("shape", [(4, 4), (7, 3), (3, 2, 4)])
def test_orthogonal(shape):
    matrix = init.orthogonal_(ct.empty(shape), gain=2).numpy().reshape(shape[0], -1)
    assert_close(np.linalg.svd(matrix)[1], np.full(min(matrix.shape), 2, np.float32))


def test_constants():
    weight = nn.Parameter(ct.empty(2, 3))
    assert init.eye_(weight).tolist() == [[1, 0, 0], [0, 1, 0]]
    assert init.constant_(weight, 2.5).tolist() == [[2.5] * 3] * 2
    assert (init.ones_(weight).sum().item(), init.zeros_(weight).any().item()) == (6, False)


def test_gains():
    gains = [init.calculate_gain(name) for name in ("conv2d", "relu", "leaky_relu", "selu")]
    assert gains == pytest.approx([1, math.sqrt(2), math.sqrt(2 / 1.0001), 0.75])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: init.calculate_gain("swish"), "swish"),
        (lambda: init.xavier_uniform_(ct.ones(3)), "two axes"),
        (lambda: init.kaiming_normal_(ct.ones(3, 3), mode="fan"), "mode"),
        (lambda: init.eye_(ct.ones(3)), "matrix"),
        (lambda: init.trunc_normal_(ct.ones(3), a=1, b=0), "a < b"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
