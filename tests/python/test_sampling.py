"""Draws follow their laws. op_table/sampling.py checks them number by number."""

import itertools
import math

import numpy as np
import pytest

import cotan as ct

COUNT = 20_000


def assert_frequencies(draws, probabilities):
    """Each of 0, 1, 2... is drawn as often as its probability says, within 4.5 deviations."""
    expected = np.array(probabilities) * draws.numel()
    counts = np.bincount(draws.long().numpy().ravel(), minlength=len(expected))[: len(expected)]
    assert (abs(counts - expected) <= 4.5 * np.sqrt(expected) + (expected > 0)).all()


def test_multinomial_follows_the_weights_and_never_picks_a_zero():
    weights = ct.tensor([0.0, 1, 0, 3, 4, 0])
    assert_frequencies(weights.multinomial(COUNT, True), weights / 8)
    assert_frequencies(ct.multinomial(weights.expand(COUNT, 6), 1), weights / 8)


def test_multinomial_without_replacement_draws_from_what_is_left():
    p = [0.2, 0.3, 0.5]
    first, second = ct.tensor(p).expand(COUNT, 3).multinomial(2).unbind(1)
    pairs = [(a != b) * p[a] * p[b] / (1 - p[a]) for a, b in itertools.product(range(3), repeat=2)]
    assert_frequencies(3 * first + second, pairs)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, math.nan], "inf or nan"),
        ([1, math.inf], "inf or nan"),
        ([2, -1], "negative"),
        ([0, 0], "all 0"),
        ([0, 1], "too few"),
    ],
)
def test_multinomial_names_what_is_wrong_with_the_weights(weights, message, mode):
    with pytest.raises(RuntimeError, match=message):
        mode(lambda x: x.multinomial(2))(ct.tensor(weights, dtype=ct.float32))


@pytest.mark.parametrize("rate", [0.3, 9.5, 10, 400])
def test_poisson(rate):
    counts = range(int(2 * rate) + 5)
    law = [math.exp(k * math.log(rate) - rate - math.lgamma(k + 1)) for k in counts]
    assert_frequencies(ct.poisson(ct.full((COUNT,), float(rate))), law)


@pytest.mark.parametrize("shape", [0.2, 1, 30, 1e6])
def test_gamma_draws_and_their_slopes_have_the_right_means(shape):
    shapes = ct.full((COUNT,), shape, dtype=ct.float64, requires_grad=True)
    draws = ct._C.ops.standard_gamma(shapes)
    draws.sum().backward()
    assert draws.mean().item() == pytest.approx(shape, abs=4 * math.sqrt(shape / COUNT))
    assert draws.var().item() == pytest.approx(shape, rel=0.15)
    assert shapes.grad.mean().item() == pytest.approx(1, abs=0.05)


def test_a_gamma_draw_refuses_a_second_derivative():
    with pytest.raises(NotImplementedError, match="no second derivative"):
        ct.grad(ct.grad(ct._C.ops.standard_gamma))(ct.tensor(2.0))


def test_bernoulli_in_place():
    assert_frequencies(ct.empty(COUNT, dtype=ct.bool).bernoulli_(0.3), [0.7, 0.3])
    assert ct.empty(2, 2).bernoulli_(ct.tensor([0.0, 1])).tolist() == [[0, 1], [0, 1]]


def test_forms_of_random_integers():
    x = ct.empty(200, dtype=ct.int8)
    for draw in (lambda: x.random_(3), lambda: x.random_(to=3), lambda: ct.randint_like(x, 3)):
        assert set(draw().tolist()) == {0, 1, 2}
    assert set(x.random_(-1, 1).tolist()) == set(ct.randint_like(x, -1, 1).tolist()) == {-1, 0}
    assert 100 < x.random_().max() <= 127 and x.min() >= 0
    with pytest.raises(TypeError, match="bounds"):
        x.random_(1, 2, 3)


def test_fork_rng_puts_the_generator_back():
    with ct.random.fork_rng():
        inside = ct.rand(3)
    assert ct.equal(ct.rand(3), inside)
