"""Large temporaries of a compiled function lie where its results will be."""

import gc
import random

import numpy as np
import pytest

import cotan as ct
from cotan.profiler import profile

MEBIBYTE = 1 << 18  # in elements


def test_temporaries_take_no_memory_of_their_own():
    def spread(x):
        total = x.cumsum(0).flip(0).cumsum(0).amin()
        return total.expand(8 * MEBIBYTE).clone()

    x, peaks = ct.ones(2 * MEBIBYTE), []
    for function in (lambda x: x.sum().expand(8 * MEBIBYTE).clone(), spread):
        compiled = ct.compile(function)
        gc.collect()
        with profile() as recorded:
            first = compiled(x)[0].item()
        peaks.append(recorded.peak_memory)
    assert first == 2 * MEBIBYTE
    assert peaks[1] - peaks[0] < 1 << 20


@pytest.mark.parametrize("seed", range(12))
def test_no_temporary_outlives_its_loan(seed):
    draw = random.Random(seed)
    plan = [(draw.random(), draw.random(), draw.randint(1, 3)) for _ in range(10)]

    def tangle(x, trips):
        values = [x]
        for first, second, size in plan:
            a, b = (values[int(share * len(values))][: len(x)] for share in (first, second))
            made = ct.cat([a.flip(0)] * size) + ct.cat([b] * size)
            left = trips
            while size == 2 and left > 0:
                made, left = made.flip(0) + ct.cat([a, b]), left - 1
            values.append(made)
        return values[3], values[7], values[-1], sum(each[::1000].sum() for each in values)

    ct.manual_seed(seed)
    args = ct.randint(9, (MEBIBYTE // 2 + 3,)), ct.tensor(2)
    for actual, expected in zip(ct.compile(tangle)(*args), tangle(*args), strict=True):
        np.testing.assert_array_equal(actual.numpy(), expected.numpy())
