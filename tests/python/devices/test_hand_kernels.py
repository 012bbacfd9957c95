"""A GPU's kernels along lines and over many tensors, against the CPU in float64."""

import math

import numpy as np
import pytest

import cotan as ct
import cotan.nn.functional as F
from cotan._C import ops

pytestmark = pytest.mark.usual_devices("opencl")

ROUNDING = {ct.float32: 2**-24, ct.float16: 2**-11, ct.bfloat16: 2**-8, ct.float64: 2**-53}

# Rows that a thread, a group or many groups hold, with and without whole packs; then columns.
ROWS = [
    (1,),
    (300, 3),
    (7, 10),
    (5, 64),
    (3, 1999),
    (3, 2048),
    (300, 1100),
    (2, 8200),
    (1, 40000),
    (2, 30001),
]
COLUMNS = [(9, 14, 14), (1, 100, 70), (2, 500, 9), (1, 3000, 40), (1, 9000, 2)]
LINES = [*((shape, -1) for shape in ROWS), *((shape, 1) for shape in COLUMNS)]


def pytest_generate_tests(metafunc):
    """Each choice compiles a kernel, so all but the first few run only under `--device`."""
    for name, choices, usual in [
        ("dtype", ROUNDING, 1),
        ("forward", FORWARD, 3),
        ("backward", BACKWARD, 2),
        ("order", [2, 1, math.inf], 1),
        ("rule", OPTIMIZERS, 1),
    ]:
        if name in metafunc.fixturenames:
            count = None if metafunc.config.getoption("--device") else usual
            metafunc.parametrize(name, list(choices)[:count], ids=str)


def drawn(rng, shape, dtype, scale=3):
    return ct.tensor(rng.normal(size=shape) * scale, dtype=ct.float64).to(dtype)


def moved(x, device, offset=0):
    """With an offset, it is not aligned."""
    flat = ct.cat([x.new_zeros(offset), x.flatten()]).to(device)
    return flat[offset:].view(x.shape)


def compare(function, inputs, device, roundings=16, offset=0):
    """Each result is within a few roundings of its largest element, and one of its own dtype."""
    dtype = inputs[0].dtype
    actual = function(*(moved(x, device, offset) for x in inputs))
    expected = function(*(x.double() for x in inputs))
    if isinstance(actual, ct.Tensor):
        actual, expected = [actual], [expected]
    for got, right in zip(actual, expected, strict=True):
        assert got.device == device
        right = right.to(got.dtype).double().numpy()
        largest = np.abs(right[np.isfinite(right)]).max(initial=0)
        subnormal_step = ct.finfo(got.dtype).tiny * ct.finfo(got.dtype).eps  # a rounding near 0
        np.testing.assert_allclose(
            got.cpu().double().numpy(),
            right,
            rtol=2 * ROUNDING[got.dtype],
            atol=roundings * min(ROUNDING[dtype], ROUNDING[ct.float32]) * largest + subnormal_step,
        )


def first_of_each(x, dim):
    return x.narrow(dim, 0, 1)


FORWARD = {
    "logsumexp": ct.logsumexp,
    "softmax": ct.softmax,
    "l2_normalize": lambda x, dim: ops.l2_normalize_with_norm(x, dim, 0.25),
    "log_softmax": ct.log_softmax,
    "normalize": lambda x, dim: F.normalize(x, dim=dim),
    "normalize 1": lambda x, dim: F.normalize(x, 1, dim, eps=9),
    "norm": lambda x, dim: ct.linalg.vector_norm(x, 2, dim),
    "norm inf": lambda x, dim: ct.linalg.vector_norm(x, math.inf, dim),
}
BACKWARD = {
    "logsumexp": lambda g, x, dim: ops.logsumexp_backward(first_of_each(g, dim), x, dim),
    "l2_normalize": lambda g, x, dim: ops.normalize_backward(g, x, dim, 0.25, True),
    "softmax": ops.softmax_backward,
    "log_softmax": ops.log_softmax_backward,
    "normalize": lambda g, x, dim: ops.normalize_backward(g, x, dim, 9, False),
}


def test_along_lines(device, dtype, forward):
    rng = np.random.default_rng(1)
    for turn, (shape, dim) in enumerate(LINES + LINES[:7]):
        inputs = [drawn(rng, shape, dtype)]
        compare(
            lambda x, dim=dim: FORWARD[forward](x, dim), inputs, device, offset=turn // len(LINES)
        )


def test_gradients_along_lines(device, dtype, backward):
    rng = np.random.default_rng(2)
    for shape, dim in LINES[1:]:
        grad, x = drawn(rng, shape, dtype), drawn(rng, shape, dtype)
        if "softmax" in backward:
            x = FORWARD[backward](x, dim)
        compare(
            lambda g, x, dim=dim: BACKWARD[backward](g, x, dim), [grad, x], device, roundings=32
        )


def test_hard_lines(device, dtype, forward):
    """The odd values fall in different threads, batches and groups."""
    top, tiny = ct.finfo(dtype).max, ct.finfo(dtype).tiny
    for length, dim in [(3, 1), (5000, 1), (40000, 1), (700, 0)]:
        for usual, odd in [
            (-math.inf, [-math.inf]),
            (-math.inf, [1]),
            (1, [math.inf, math.inf]),
            (1, [math.nan]),
            (-math.inf, [math.nan]),
            (0, [0]),
            (-top / 256, [-top / 256]),
            (0, [top * 0.3, top * 0.4]),
            (0, [tiny * 3, tiny * 4]),
            (tiny, [top / 2]),
        ]:
            x = ct.full((2, length), usual, dtype=dtype)
            x[:, [length - 1, length // 2][: len(odd)]] = ct.tensor(odd, dtype=dtype)
            x = x if dim else x.T.contiguous()
            compare(lambda x, dim=dim: FORWARD[forward](x, dim), [x], device)


def layer_norm_and_gradients(x, grad, weight, bias, eps=1e-5):
    shape = weight.shape
    return F.layer_norm(x, shape, weight, bias, eps), *ops.layer_norm_backward(
        grad, x, shape, weight, eps
    )


def test_layer_norm(device, dtype, request):
    if not request.config.getoption("--device"):
        pytest.skip("its kernels are slow to compile, so it needs --device")
    rng = np.random.default_rng(3)
    for shape in ROWS[1:]:
        inputs = [drawn(rng, size, dtype) for size in (shape, shape, shape[1:], shape[1:])]
        compare(layer_norm_and_gradients, inputs, device, roundings=64)
    x, *rest = (drawn(rng, size, dtype, 1) for size in ((4, 96), (4, 96), (96,), (96,)))
    compare(lambda x: F.layer_norm(x, (96,)), [x], device, offset=1)
    for hard in (x + 4096, x * 0):
        compare(layer_norm_and_gradients, [hard, *rest], device, roundings=64)
    top = ct.finfo(dtype).max
    for hard in (x * (top / 8), ct.full_like(x, top)):
        compare(layer_norm_and_gradients, [hard, *rest], device, roundings=64)


# More than one launch takes, of no chunk, part of one and several.
SIZES = [5000, 0, 1, 3, 40000, 4096, 16385, *range(1, 130)]


def test_norms_of_many_tensors(device, dtype, order):
    rng = np.random.default_rng(4)
    scales = [1, 1, ct.finfo(dtype).tiny * 8, ct.finfo(dtype).max / 1e3]
    tensors = [drawn(rng, size, dtype, scales[i % 4]) for i, size in enumerate(SIZES)]
    tensors.append(drawn(rng, 20000, ct.float64))
    actual = ops.tensor_norms([x.to(device) for x in tensors], order, ct.float64)
    expected = ops.tensor_norms([x.double() for x in tensors], order, ct.float64)
    rounding = min(ROUNDING[dtype], ROUNDING[ct.float32])
    np.testing.assert_allclose(actual.cpu().numpy(), expected.numpy(), rtol=16 * rounding)


OPTIMIZERS = {
    "Adamax": {"weight_decay": 0.1},
    "AdamW": {"amsgrad": True},
    "Adam": {"maximize": True},
    "SGD": {"momentum": 0.9, "nesterov": True},
    "SGD plain": {},
    "SGD damped": {"momentum": 0.9, "dampening": 0.5},
    "NAdam": {},
    "RAdam": {"betas": (0.9, 0.9)},
    "RMSprop": {"momentum": 0.5, "centered": True},
    "RMSprop plain": {},
    "Adadelta": {},
    "Adagrad": {"lr_decay": 0.1},
}


def test_updates_follow_the_cpu(device, dtype, rule):
    def train(place):
        rng = np.random.default_rng(5)
        params = [ct.nn.Parameter(drawn(rng, size, dtype).to(place)) for size in SIZES]
        groups = [{"params": params[::2]}, {"params": params[1::2], "lr": 0.125}]
        optimizer = getattr(ct.optim, rule.split()[0])(groups, lr=0.05, **OPTIMIZERS[rule])
        for step in range(7):
            for i, param in enumerate(params):
                grad = drawn(rng, param.shape, dtype)
                param.grad = None if i == step else moved(grad, place, offset=int(i % 5 == 4))
            optimizer.step()
        return ct.cat([param.detach().cpu() for param in params]).double().numpy()

    # The CPU's 1 - beta2**step magnifies one rounding of float64 a thousand times.
    tolerance = 16 * ROUNDING[dtype] + 1000 * ROUNDING[ct.float64]
    np.testing.assert_allclose(train(device), train("cpu"), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("kind", [np.int8, np.int16, np.float32, np.int64])
def test_joining(device, kind):
    rng = np.random.default_rng(6)
    for before, lengths, after in [(1, SIZES[2:], 1), (5, [3, 1, 2000], 4), (300, [8, 16], 1)]:
        parts = [rng.integers(-99, 99, (before, n, after)).astype(kind) for n in lengths]
        there = [ct.from_numpy(part).to(device) for part in parts]
        np.testing.assert_array_equal(ct.cat(there, 1).cpu().numpy(), np.concatenate(parts, 1))
        for dim in (0, -1):
            stacked = ct.stack([there[1]] * 3, dim).cpu().numpy()
            np.testing.assert_array_equal(stacked, np.stack([parts[1]] * 3, dim))
