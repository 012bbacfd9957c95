"""Batch normalization: its kernels on each of their paths, and the layers' running statistics."""

import copy

import numpy as np
import pytest
from op_table.batch_norm import batch_standardize, batch_standardize_backward

import cotan as ct
from cotan import nn
from cotan._C import ops

# Whole planes, planes in parts, short planes as columns, many columns, and columns in parts.
SHAPES = [(3, 17, 7, 7), (11, 2, 80, 81), (9, 70, 2, 3), (5, 600), (3500, 19), (2, 1, 1, 3)]


def draw(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def both_passes(x, grad, weight, bias):
    return (
        *ops.batch_standardize(x, weight, bias, 1e-5),
        *ops.batch_standardize_backward(grad, x, weight, 1e-5),
    )


def assert_follows_numpy(results, x, grad, weight, bias, tolerance):
    x, grad, weight, bias = (t.double().numpy() for t in (x, grad, weight, bias))
    expected = (
        *batch_standardize(x, weight, bias, 1e-5),
        *batch_standardize_backward(grad, x, weight, 1e-5),
    )
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result.numpy(), wanted, atol=tolerance * abs(wanted).max())


def operands(shape, dtype=ct.float32, channels_last=False):
    x, grad = (ct.tensor(draw(*shape, seed=seed), dtype=dtype) for seed in (0, 1))
    if channels_last:
        x = x.movedim(1, -1).contiguous().movedim(-1, 1)
    return x, grad, *ct.tensor(draw(2, shape[1]), dtype=dtype)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_every_kernel_and_the_decomposition_agree_with_numpy(shape, channels_last):
    usual = ct.get_isa()
    for dtype, tolerance in (ct.float32, 2e-6), (ct.float64, 1e-13):
        given = operands(shape, dtype, channels_last)
        decomposed = ct.compile(both_passes, decompose=True)(*given)
        assert_follows_numpy(decomposed, *given, tolerance)
        try:
            for isa in ct.available_isas():
                ct.set_isa(isa)
                assert_follows_numpy(both_passes(*given), *given, tolerance)
        finally:
            ct.set_isa(usual)


@pytest.mark.parametrize("shape", [(8, 32, 32, 32), (64, 2, 64, 64), (16384, 19)])
def test_the_bits_do_not_depend_on_the_threads(shape):
    usual, given, results = ct.get_num_threads(), operands(shape), []
    try:
        for threads in 1, 3:
            ct.set_num_threads(threads)
            results.append(both_passes(*given))
    finally:
        ct.set_num_threads(usual)
    assert all(map(ct.equal, *results))


@pytest.mark.parametrize("decompose", [False, True])
@pytest.mark.parametrize(("scale", "shift"), [(1, 1e6), (1e18, 0), (1e-3, -300)])
def test_the_variance_neither_cancels_nor_overflows(scale, shift, decompose):
    x, *rest = operands((4, 3, 50))
    given = (x * scale + shift, *rest)
    assert_follows_numpy(ct.compile(both_passes, decompose=decompose)(*given), *given, 5e-6)


def test_images_keep_their_channels_last_and_sequences_do_not():
    x = ct.randn(2, 3, 4, 5).contiguous(memory_format=ct.channels_last)
    assert nn.BatchNorm2d(3)(x).stride() == x.stride()
    assert nn.BatchNorm1d(3)(ct.randn(2, 4, 3).transpose(1, 2)).is_contiguous()


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("momentum", "shares"), [(0.25, [9, 3, 4]), (None, [0, 8, 8])])
def test_running_statistics(momentum, shares, compiled):
    layer = nn.BatchNorm1d(3, momentum=momentum)
    call = ct.compile(layer) if compiled else layer
    batches = draw(2, 5, 3, 4)
    for batch in batches:
        call(ct.tensor(batch))
    mean = np.average([np.zeros(3), *batches.mean((1, 3))], 0, shares)
    variance = np.average([np.ones(3), *batches.var((1, 3), ddof=1)], 0, shares)
    np.testing.assert_allclose(layer.running_mean.numpy(), mean, atol=1e-6)
    np.testing.assert_allclose(layer.running_var.numpy(), variance, atol=1e-6)
    layer.eval()
    x = draw(1, 3)
    expected = (x - mean) / np.sqrt(variance + 1e-5)
    np.testing.assert_allclose(call(ct.tensor(x)).numpy(), expected, atol=1e-6)
    assert layer.num_batches_tracked.item() == 2


def test_instance_norm_averages_its_samples_statistics():
    layer, x = nn.InstanceNorm1d(3, momentum=1, track_running_stats=True), draw(2, 3, 4)
    layer(ct.tensor(x))
    np.testing.assert_allclose(layer.running_var.numpy(), x.var(2, ddof=1).mean(0), atol=1e-6)


def test_a_refused_batch_changes_nothing():
    layer = nn.BatchNorm1d(3)
    before = copy.deepcopy(layer.state_dict())
    for shape in (1, 3), (2, 4), (2, 3, 2, 2):
        with pytest.raises(ValueError, match=r"(?i)batch_?norm"):
            layer(ct.ones(shape))
    assert all(ct.equal(before[name], value) for name, value in layer.state_dict().items())


def test_a_compiled_step_that_uses_a_layer_twice_follows_the_eager_one():
    def train(wrap):
        ct.manual_seed(0)
        net = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU()).double()
        optimizer = ct.optim.SGD(net.parameters(), lr=0.1)

        def step(x):
            optimizer.zero_grad()
            (net(x).square().mean() + net(x + 1).mean()).backward()
            optimizer.step()

        call = wrap(step)
        for _ in range(3):
            call(ct.randn(4, 1, 5, 5, dtype=ct.float64))
        return net.state_dict()

    ct.testing.assert_close(train(ct.compile), train(lambda step: step))
