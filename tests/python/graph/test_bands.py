"""Narrow networks on many rows, which a compiled function takes through band by band."""

import random
from itertools import pairwise

import numpy as np
import pytest

import cotan as ct
from cotan.profiler import profile

# Most go row by row. The rest mix rows, and so must end a run or wait for its end.
LAYERS = [
    lambda h: h.tanh(),
    lambda h: h * h.sigmoid() + 0.5,
    lambda h: h - h.mean(1, keepdim=True),
    lambda h: h * h[:, :1],
    lambda h: (h + 1).mul_(0.5),
    lambda h: ct.cat([h[:, 1:], h[:, :1].sin()], 1),
    lambda h: h.T.contiguous().T.cos(),
    lambda h: h - h.mean(0),
    lambda h: h / (1 + h.abs().amax(0)),
    lambda h: h + h.roll(1, 0),
    lambda h: h.softmax(1),
]


def random_problem(seed, dtype):
    draw = random.Random(seed)
    ct.manual_seed(seed)
    rows = draw.choice([97, 128, 193, 259, 700, 6200])
    widths = [draw.choice([1, 2, 7, 32, 50, 97]) for _ in range(6)]
    chosen = [draw.choice(LAYERS[: 4 if seed % 2 else None]) for _ in widths[1:]]
    x = (
        ct.randn(rows, widths[0], dtype=dtype)
        if seed % 3
        else ct.randn(widths[0], rows, dtype=dtype).T
    )
    params = []
    for inputs, outputs in pairwise(widths):
        params += [
            ct.randn(outputs, inputs, dtype=dtype) / inputs**0.5,
            ct.randn(outputs, dtype=dtype),
        ]

    def gradients(x, *params):
        h = x
        for layer, weight, bias in zip(chosen, params[::2], params[1::2]):
            h = layer(ct.nn.functional.linear(h, weight, bias))
        (slope,) = ct.autograd.grad(h.square().sum(), x, create_graph=True)
        loss = slope.square().mean() + h.mean()
        return h.detach(), loss.detach(), *ct.autograd.grad(loss, params)

    return gradients, [each.requires_grad_() for each in (x, *params)]


def results_and_kernels(function, args):
    with profile() as recorded:
        results = function(*args)
    return [each.numpy() for each in results], [row.key for row in recorded.key_averages()]


@pytest.mark.parametrize("seed", range(24))
def test_bands_give_what_eager_mode_does(seed):
    function, args = random_problem(seed, ct.float64)
    results, kernels = results_and_kernels(ct.compile(function), args)
    plain = function(*args)
    scale = max(each.abs().max().item() for each in plain)  # some gradients cancel to 0
    for actual, expected in zip(results, plain, strict=True):
        np.testing.assert_allclose(actual, expected.numpy(), rtol=0, atol=1e-11 * scale)
    if seed % 2 and len(args[0]) > 192:
        assert any(name.startswith("bands of") for name in kernels)


@pytest.mark.parametrize("seed", [1, 3, 5, 7])
def test_bits_do_not_depend_on_the_threads(seed):
    function, args = random_problem(seed, ct.float32)
    compiled, before, outcomes = ct.compile(function), ct.get_num_threads(), set()
    try:
        for threads in (1, 2, 5):
            ct.set_num_threads(threads)
            outcomes.add(b"".join(each.numpy().tobytes() for each in compiled(*args)))
    finally:
        ct.set_num_threads(before)
    assert len(outcomes) == 1


def trained(seed, prepare):
    """A residual net with a second input of rank 3, after some steps with clipping."""
    draw = random.Random(seed)
    ct.manual_seed(seed)
    rows, width = draw.choice([100, 200, 257]), draw.choice([3, 20, 100])
    layers = ct.nn.ModuleList(ct.nn.Linear(width, width, bias=i % 2) for i in range(5)).double()
    chosen = [draw.choice(LAYERS) for _ in layers]
    optimizer = ct.optim.SGD(layers.parameters(), 0.01, momentum=0.9)
    seen = ct.zeros(rows, width, dtype=ct.float64)

    def step(h, extra):
        optimizer.zero_grad()
        for layer, after in zip(layers, chosen):
            h = h + after(layer(h)) * (extra * h[:, None]).sum(1).tanh()
            seen.add_(h.detach())
        h.square().mean().backward()
        ct.nn.utils.clip_grad_norm_(layers.parameters(), 1)
        optimizer.step()

    step = prepare(step)
    for _ in range(3):
        step(ct.randn(rows, width, dtype=ct.float64), ct.randn(rows, 2, width, dtype=ct.float64))
    return [seen, *(each.detach() for each in layers.parameters())]


@pytest.mark.parametrize("seed", range(8))
def test_training_in_bands(seed):
    for actual, expected in zip(trained(seed, ct.compile), trained(seed, lambda step: step)):
        np.testing.assert_allclose(actual.numpy(), expected.numpy(), rtol=1e-8, atol=1e-10)


def test_bands_inside_a_loop_that_writes_its_input():
    def settle(h, weight):
        while h.abs().max() > 0.1:
            h.copy_((((h @ weight).tanh() @ weight).tanh() @ weight).tanh() @ weight)
        return h.sum(0)

    ct.manual_seed(0)
    start, weight = ct.randn(301, 9, dtype=ct.float64), ct.randn(9, 9, dtype=ct.float64) / 6
    mine, theirs = start.clone(), start.clone()
    (total,), kernels = results_and_kernels(lambda: [ct.compile(settle)(mine, weight)], [])
    np.testing.assert_allclose(total, settle(theirs, weight).numpy(), atol=1e-12)
    np.testing.assert_allclose(mine.numpy(), theirs.numpy(), atol=1e-12)
    assert any(name.startswith("bands of") for name in kernels)
