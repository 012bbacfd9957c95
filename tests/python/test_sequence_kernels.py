"""The kernels of attention and of recurrent layers, against their decompositions in float64."""

import math
import random

import numpy as np
import pytest

import cotan as ct
from cotan._C import ops

GATES = {"tanh": 1, "relu": 1, "lstm": 4, "gru": 3}
TOLERANCES = {ct.float32: 3e-5, ct.float64: 1e-12}


@pytest.fixture(autouse=True)
def usual_settings_afterwards():
    isa, threads = ct.get_isa(), ct.get_num_threads()
    yield
    ct.set_isa(isa)
    ct.set_num_threads(threads)


def scrambled(draw, *shape, spread=1.0):
    """Normal numbers, with the axes in any order in memory, and sometimes with gaps."""
    order = draw.sample(range(len(shape)), len(shape)) if draw.random() < 0.5 else range(len(shape))
    step = draw.choice([1, 1, 1, 2])
    values = spread * ct.randn(*(shape[axis] for axis in order), step)
    return values[..., 0].permute(np.argsort(order).tolist())


def converted(x, dtype):
    """With the same strides."""
    return x._whole_storage().to(dtype).as_strided(x.shape, x.stride(), x.storage_offset())


def check_kernels(function, inputs):
    """Values and gradients, on each instruction set. Other thread counts give the same bits."""

    def with_gradients(*given):
        outputs = function(*given)
        phases = [ct.arange(y.numel(), dtype=ct.float64).cos().to(y.dtype) for y in outputs]
        weights = [phase.view(y.shape) for phase, y in zip(phases, outputs)]
        return [y.detach() for y in outputs] + list(ct.autograd.grad(outputs, given, weights))

    def run(how, dtype):
        ct.manual_seed(1)
        return [y.numpy() for y in how(*(converted(x, dtype).requires_grad_() for x in inputs))]

    expected = run(ct.compile(with_gradients, decompose=True), ct.float64)
    for isa in ct.available_isas():
        ct.set_isa(isa)
        for dtype, tolerance in TOLERANCES.items():
            ct.set_num_threads(1)
            results = run(with_gradients, dtype)
            for actual, right in zip(results, expected, strict=True):
                assert actual.shape == right.shape
                assert abs(actual - right).max() <= tolerance * max(abs(right).max(), 1), isa
            ct.set_num_threads(2 if dtype == ct.float64 else 5)
            for again, first in zip(run(with_gradients, dtype), results):
                assert again.tobytes() == first.tobytes(), isa


@pytest.mark.parametrize("seed", range(40))
def test_attention(seed):
    draw = random.Random(seed)
    batch = draw.choice([(), (1,), (3,), (2, 3)])
    queries, keys = (draw.choice([draw.randint(3, 20), draw.randint(50, 200), 64]) for _ in "qk")
    width, value_width = (draw.choice([draw.randint(1, 70), 32]) for _ in "qv")
    shapes = (queries, width), (keys, width), (keys, value_width)
    mask = draw.choice(
        [
            None,
            None,
            scrambled(draw, *batch, queries, keys),
            scrambled(draw, queries, keys) > 0,
            scrambled(draw, queries, 1) > -1,
            ct.arange(keys) >= draw.randint(0, keys),
        ]
    )
    settings = mask, draw.choice([0, 0, 0.3]), draw.random() < 0.5
    check_kernels(
        lambda *operands: [ops.scaled_dot_product_attention(*operands, *settings)],
        [scrambled(draw, *batch, *shape) for shape in shapes],
    )


@pytest.mark.parametrize("seed", range(24))
def test_recurrence(seed):
    draw, cell = random.Random(seed), list(GATES)[seed % 4]
    is_wide = seed < 4  # a weight so large that the threads share it out
    width = draw.randint(520, 560) // round(GATES[cell] ** 0.5) if is_wide else draw.randint(1, 140)
    batch, steps = draw.choice([1, 7] if is_wide else [1, 5, 20, 55]), draw.randint(1 + is_wide, 4)
    sizes = sorted([batch, *(draw.randint(1, batch) for _ in range(steps - 1))], reverse=True)
    sizes = draw.choice([(), tuple(sizes)])
    reverse, columns = draw.random() < 0.5, GATES[cell] * width

    def function(x, weight, bias, *state):
        results = ops.recurrence(x, state, weight, cell, sizes, reverse, bias)
        return [y for y in results if y.numel()]

    x = scrambled(draw, sum(sizes) or steps * batch, columns)
    weight = scrambled(draw, columns, width, spread=width**-0.5)
    state = [scrambled(draw, batch, width) for _ in range(1 + (cell == "lstm"))]
    check_kernels(function, [x, weight, scrambled(draw, columns), *state])


def attended(mask, mode):
    """The output and the values' gradient, for equal scores and the values 1 to 4."""
    query, key = ct.zeros(3, 1, requires_grad=True), ct.ones(4, 1)
    value = ct.arange(1.0, 5).unsqueeze(1).requires_grad_()
    output = mode(ops.scaled_dot_product_attention)(query, key, value, ct.tensor(mask))
    of_query, of_value = ct.autograd.grad(output.sum(), (query, value))
    assert of_query.abs().max() < 1e-6
    return output.flatten().tolist(), of_value.flatten().tolist()


def test_a_query_that_sees_no_key_gives_zeros_and_no_nan(mode):
    mask = [[False] * 4, [True, True, False, False], [False] * 4]
    assert attended(mask, mode) == ([0, 1.5, 0], [0.5, 0.5, 0, 0])


@pytest.mark.parametrize("added", [-1e9, ct.finfo(ct.float32).min, 1e30, math.inf])
def test_a_huge_mask_leaves_equal_weights_equal(added, mode):
    assert attended([added] * 4, mode) == ([2.5] * 3, [0.75] * 4)


def test_nan_in_a_query_stays_in_its_row(mode):
    query = ct.ones(5, 2)
    query[3, 1] = math.nan
    output = mode(ops.scaled_dot_product_attention)(query, ct.ones(70, 2), ct.ones(70, 1))
    assert output.isnan().flatten().tolist() == [False, False, False, True, False]


def test_attention_never_stores_its_scores():
    length = 1024
    x = ct.randn(length, 4, requires_grad=True)
    with ct.profiler.profile() as idle:
        x.sum()
    with ct.profiler.profile() as recorded:
        ops.scaled_dot_product_attention(x, x, x, None, 0.5, True).sum().backward()
    assert recorded.peak_memory - idle.peak_memory < length * length
