"""Large kernels give the threads many tasks, and no bit depends on who takes which."""

import numpy as np
import pytest

import cotan as ct
import cotan.nn.functional as F
from cotan.profiler import profile
from cotan.testing import assert_close


@pytest.fixture(autouse=True)
def usual_threads_afterwards():
    usual = ct.get_num_threads()
    yield
    ct.set_num_threads(usual)


def draw(*shape, zeros=0.0):
    generator = np.random.default_rng(shape)
    values = generator.standard_normal(shape, np.float32)
    return ct.from_numpy(values * (generator.random(shape, np.float32) >= zeros))


def both_passes(f, *shapes, zeros=0.0):
    inputs = [draw(*shape).requires_grad_() for shape in shapes]
    grad = draw(*f(*inputs).shape, zeros=zeros)

    def run():
        result = f(*inputs)
        return result.detach(), *ct.autograd.grad(result, inputs, grad)

    return run


def product(m, k, n, zeros=0.0, is_weight=False, dtype=ct.float32):
    a, b = draw(m, k, zeros=zeros), draw(n, k).T if is_weight else draw(k, n)
    a, b = a.to(dtype), b.to(dtype)
    return lambda: (a @ b,)


def convolution(batch, inputs, outputs, side, taps, stride=1, groups=1, zeros=0.0):
    return both_passes(
        lambda x, weight: F.conv2d(x, weight, None, stride, taps // 2, 1, groups),
        (batch, inputs, side, side),
        (outputs, inputs // groups, taps, taps),
        zeros=zeros,
    )


def attention(heads, queries, keys, **options):
    return both_passes(
        lambda q, k, v: F.scaled_dot_product_attention(q, k * 0.5, v + 1, **options),
        (heads, queries, 40),
        *[(heads, keys, 40)] * 2,
    )


def embedding(words, rows, width):
    picks = ct.tensor(np.random.default_rng(0).integers(words, size=rows))
    return both_passes(lambda weight: F.embedding(picks, weight), (words, width))


def bias_gradient(rows, columns):
    @ct.compile
    def gradients(x, bias, grad):
        x, bias = x.detach().requires_grad_(), bias.detach().requires_grad_()
        return ct.autograd.grad(F.gelu(x + bias), (x, bias), grad)

    operands = draw(rows, columns), draw(columns), draw(rows, columns, zeros=0.1)
    return lambda: gradients(*operands)


def on_one(f, *shape):
    x = draw(*shape)
    return lambda: (f(x),)


PASSES = "convolution convolution_input_grad convolution_weight_grad"
ATTENTION = "attention attention_backward"
CASES = {
    "half zeros": ("matmul", lambda: product(301, 333, 257, zeros=0.7)),
    "half zeros, wide": ("matmul", lambda: product(67, 200, 1531, zeros=0.8, is_weight=True)),
    "few rows": ("matmul", lambda: product(5, 1100, 2051)),
    "few rows, a weight": ("matmul", lambda: product(37, 1100, 1051, is_weight=True)),
    "few rows and columns": ("matmul", lambda: product(64, 3000, 130, is_weight=True)),
    "few columns": ("matmul", lambda: product(2051, 1100, 5, is_weight=True)),
    "bfloat16": ("matmul", lambda: product(651, 400, 333, dtype=ct.bfloat16)),
    "1x1 with a stride": (PASSES, lambda: convolution(27, 70, 130, 15, 1, stride=2)),
    "3x3 with a stride": (PASSES, lambda: convolution(9, 40, 70, 17, 3, stride=2)),
    "small images": (PASSES, lambda: convolution(33, 260, 270, 4, 3)),
    "one image": ("convolution convolution_input_grad", lambda: convolution(1, 64, 64, 55, 3)),
    "few channels": (PASSES, lambda: convolution(37, 3, 25, 27, 3)),
    "sparse gradient": (PASSES, lambda: convolution(21, 25, 50, 14, 3, zeros=0.85)),
    "depthwise": (PASSES, lambda: convolution(24, 100, 100, 28, 3, groups=100)),
    "short sequences": (ATTENTION, lambda: attention(48, 61, 61, is_causal=True)),
    "few heads": (ATTENTION, lambda: attention(5, 411, 411, is_causal=True)),
    "more keys": (ATTENTION, lambda: attention(7, 150, 520)),
    "embedding": ("put_indexed", lambda: embedding(300, 6000, 130)),
    "bias": ("add+gelu_backward+sum", lambda: bias_gradient(770, 500)),
    "elementwise": ("relu", lambda: on_one(ct.relu, 1100, 1000)),
    "sum down": ("sum", lambda: on_one(lambda x: x.sum(0), 800, 2600)),
    "one long sort": ("sort_order", lambda: on_one(ct.argsort, 100_003)),
}


@pytest.mark.parametrize("case", CASES)
def test_a_large_kernel_has_64_tasks(case):
    kernels, make = CASES[case]
    run = make()
    ct.set_num_threads(1)
    alone = run()
    ct.set_num_threads(2)
    with profile() as recorded:
        assert_close(run(), alone, rtol=0, atol=0)
    tasks = {event.key: event.tasks for event in recorded.events()}
    assert {name: tasks[name] for name in kernels.split() if tasks[name] < 64} == {}
    for threads in (7, 64):  # with so many, each task runs by itself
        ct.set_num_threads(threads)
        assert_close(run(), alone, rtol=0, atol=0)
