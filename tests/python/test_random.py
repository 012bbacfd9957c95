"""Generators, and the draws that take them."""

import copy
import pickle

import pytest

import cotan as ct

DRAWS = [
    lambda g: ct.rand(5, generator=g),
    lambda g: ct.randn(2, 3, generator=g),
    lambda g: ct.randint(1000, (5,), generator=g),
    lambda g: ct.randperm(20, generator=g),
    lambda g: ct.empty(5).uniform_(2, 3, generator=g),
    lambda g: ct.empty(5).normal_(generator=g),
]


@pytest.mark.parametrize("draw", DRAWS)
def test_a_seed_decides_the_draws(draw):
    assert ct.manual_seed(5) is ct.default_generator
    first, second = draw(None), draw(ct.default_generator)
    own = ct.Generator().manual_seed(5)
    assert not ct.equal(first, second)
    assert [draw(own).tolist(), draw(own).tolist()] == [first.tolist(), second.tolist()]
    assert not ct.equal(first, draw(ct.Generator().manual_seed(6)))


def test_state_resumes():
    assert ct.manual_seed(1e3).initial_seed() == ct.manual_seed("1000").initial_seed() == 1000
    ct.manual_seed(-1)
    assert ct.initial_seed() == 2**64 - 1
    ct.rand(3)
    state = ct.get_rng_state()
    twins = [copy.deepcopy(ct.default_generator), pickle.loads(pickle.dumps(ct.default_generator))]
    expected = ct.rand(3).tolist()
    ct.set_rng_state(state)
    for generator in (None, ct.Generator().set_state(state), *twins):
        assert ct.rand(3, generator=generator).tolist() == expected
    with pytest.raises(ValueError, match="uint8"):
        ct.set_rng_state(ct.zeros(16))


def test_forms_of_randint():
    ct.manual_seed(0)
    for draws in (ct.randint(3, [99]), ct.randint(3, size=[99]), ct.randint(high=3, size=[99])):
        assert set(draws.tolist()) == {0, 1, 2}
    for draws in (ct.randint(1, 3, [99]), ct.randint(low=1, high=3, size=[99])):
        assert set(draws.tolist()) == {1, 2}


def test_in_place_draws_have_their_moments():
    ct.manual_seed(0)
    normal, uniform = ct.empty(40_000).normal_(3, std=2), ct.empty(40_000).uniform_(-1, to=5)
    assert (normal.mean().item(), normal.std().item()) == pytest.approx((3, 2), abs=0.05)
    assert (uniform.min().item(), uniform.max().item()) == pytest.approx((-1, 5), abs=0.01)


@pytest.mark.parametrize("dtype", [ct.float16, ct.bfloat16, ct.float32])
def test_uniform_stays_below_its_upper_end(dtype):
    ct.manual_seed(0)
    step = ct.finfo(dtype).eps
    draws = ct.empty(8000, dtype=dtype).uniform_(1, 1 + 4 * step).tolist()
    counts = [draws.count(1 + place * step) for place in range(5)]
    assert counts[:4] == pytest.approx([2000] * 4, abs=160)
    assert counts[4] == 0


def test_uniform_rounds_a_half_type_once():
    ct.manual_seed(0)
    draws = ct.empty(20_000, dtype=ct.bfloat16).uniform_(-1, 1)
    ct.manual_seed(0)
    rounded = ct.empty(20_000).uniform_(-1, 1).bfloat16()
    assert ct.equal(draws[rounded < 1], rounded[rounded < 1])


@pytest.mark.parametrize(("dtype", "bound"), [(ct.float16, 7e4), (ct.float32, 3e38)])
def test_uniform_refuses_a_range_that_overflows(dtype, bound):
    with pytest.raises(ValueError, match="not a finite range"):
        ct.empty(2, dtype=dtype).uniform_(-bound, bound)
