"""What NumPy and finite differences cannot judge. Every value here is PyTorch's."""

import math

import numpy as np
import pytest

import cotan as ct
import cotan.nn.functional as F

INF, NAN = math.inf, math.nan


def vector(dtype):
    return ct.ones(2, dtype=dtype)


def scalar(dtype):
    return ct.ones((), dtype=dtype)


@pytest.mark.parametrize(
    "op",
    [
        ct.add,
        ct.mul,
        ct.pow,
        ct.remainder,
        ct.clamp_min,
        lambda a, b: ct.add(a, b, alpha=2),
        lambda a, b: ct.where(ct.tensor(True), a, b),
    ],
)
@pytest.mark.parametrize(
    ("a", "b", "dtype"),
    [
        (vector(ct.uint8), vector(ct.int8), ct.int16),
        (vector(ct.float16), vector(ct.bfloat16), ct.float32),
        (vector(ct.int64), vector(ct.float16), ct.float16),
        (vector(ct.bool), vector(ct.int8), ct.int8),
        (vector(ct.float16), scalar(ct.float64), ct.float16),
        (vector(ct.int8), scalar(ct.int64), ct.int8),
        (vector(ct.int8), scalar(ct.float64), ct.float64),
        (scalar(ct.float32), scalar(ct.float64), ct.float64),
        (scalar(ct.bfloat16), 2.5, ct.bfloat16),
        (vector(ct.int8), 2.5, ct.float32),
        (vector(ct.int8), 2, ct.int8),
        (vector(ct.bool), 2, ct.int64),
    ],
)
def test_promotion(op, a, b, dtype):
    assert op(a, b).dtype == dtype


@pytest.mark.parametrize(
    ("call", "dtype"),
    [
        (lambda: ct.add(vector(ct.bool), True, alpha=2), ct.bool),
        (lambda: ct.sub(scalar(ct.float16), 2, alpha=scalar(ct.float64)), ct.float16),
        (lambda: ct.cat([vector(ct.int64), vector(ct.float16)]), ct.float16),
        (lambda: ct.stack([scalar(ct.float32), scalar(ct.float64)]), ct.float64),
        (lambda: ct.full((2,), scalar(ct.int8)), ct.int64),
        (lambda: ct.full((2,), scalar(ct.float64)), ct.float32),
        (lambda: vector(ct.int8).masked_fill(ct.tensor(True), 2.5), ct.int8),
        (lambda: F.mse_loss(vector(ct.float32), vector(ct.int64)), ct.float32),
        (lambda: F.layer_norm(vector(ct.bfloat16), (2,), vector(ct.float32)), ct.bfloat16),
    ],
)
def test_other_result_dtypes(call, dtype):
    assert call().dtype == dtype


def test_a_gradient_has_its_own_operands_dtype():
    a, b = vector(ct.float16).requires_grad_(), scalar(ct.float64).requires_grad_()
    grads = ct.autograd.grad((a * b).sum() + ct.cat([a, b[None]]).sum(), (a, b))
    assert [(g.dtype, g.tolist()) for g in grads] == [(ct.float16, [2, 2]), (ct.float64, 3)]


@pytest.mark.parametrize(
    ("f", "point", "slope"),
    [
        (ct.abs, [0, -INF, NAN], [0, -1, 0]),
        (ct.relu, [0, INF, NAN], [0, 1, 1]),
        (lambda x: F.leaky_relu(x, 0.5), [0], [0.5]),
        (lambda x: F.elu(x, 2), [0, 100], [2, 1]),
        (F.softplus, [-200, 200], [0, 1]),
        (F.silu, [-200, 200], [0, 1]),
        (F.gelu, [-200, 200], [0, 1]),
        (ct.sqrt, [0], [INF]),
        (lambda x: x**0, [0], [0]),
        (lambda x: x[0] ** x[1], [0, 0], [0, 0]),
        (lambda x: x[0] ** x[1], [0, 2], [0, 0]),
        (lambda x: ct.atan2(x[0], x[1]), [0, 0], [0, 0]),
        (lambda x: x.clamp(0, 1), [0, 1, 2, NAN], [1, 1, 0, 0]),
        (lambda x: x[0].clamp(min=x[1]), [1, 1], [1, 0]),
        (lambda x: ct.maximum(x[0], x[1]), [1, 1], [0.5, 0.5]),
        (lambda x: x.max(), [1, 3, 3], [0, 0.5, 0.5]),
        (lambda x: x.max(), [1, NAN, 3], [0, 1, 0]),
        (lambda x: x.max(0).values, [1, 3, 3], [0, 1, 0]),
        (lambda x: x.sort(stable=True).values[1], [1, 1, 0], [1, 0, 0]),
        (lambda x: F.max_pool2d(x.view(1, 2, 2), 2), [0, 1, 1, 1], [0, 1, 0, 0]),
        (lambda x: F.max_pool2d(x.view(1, 2, 2), 2), [2, NAN, NAN, 1], [0, 0, 1, 0]),
        (lambda x: x.norm(1), [0, -2], [0, -1]),
        (lambda x: x.norm(INF), [2, -2, 1], [0.5, -0.5, 0]),
        (lambda x: F.l1_loss(x, ct.ones(2)), [1, 2], [0, 0.5]),
        (lambda x: F.embedding(ct.tensor([0, 1, 1]), x[:, None], 0), [1, 2], [0, 2]),
        (lambda x: F.cross_entropy(x[None], ct.tensor([-100])), [1, 2], [0, 0]),
    ],
)
def test_gradients_at_kinks_and_ties(f, point, slope):
    x = ct.tensor(point, dtype=ct.float32, requires_grad=True)
    f(x).sum().backward()
    np.testing.assert_allclose(x.grad.numpy(), slope, atol=1e-30)


def test_high_derivatives_of_a_power_at_zero():
    y = (x := ct.zeros((), requires_grad=True)) ** 3
    found = [(y := ct.autograd.grad(y, x, create_graph=True)[0]).item() for _ in range(4)]
    assert found == [0, 0, 6, 0]


@pytest.mark.parametrize(
    ("op", "strides"),
    [
        (ct.exp, (1, 3)),
        (ct.clone, (1, 3)),
        (ct.zeros_like, (1, 3)),
        (lambda x: x.double(), (1, 3)),
        (lambda x: x + ct.ones(3, 2), (1, 3)),
        (lambda x: ct.ones(3, 2) + x, (2, 1)),
        (lambda x: x.softmax(0), (2, 1)),
        (lambda x: x.cumsum(0), (2, 1)),
        (ct.tril, (2, 1)),
        (lambda x: x.masked_fill(ct.tensor([True, False]), 1), (2, 1)),
        (lambda x: x.scatter(0, ct.tensor([[0]]), 1), (2, 1)),
        (lambda x: x.index_add(0, ct.tensor([0]), ct.ones(1, 2)), (2, 1)),
    ],
)
def test_the_strides_that_a_transposed_input_gives(op, strides):
    assert op(ct.ones(2, 3).t()).stride() == strides


def test_integer_ranges_truncate_their_ends():
    assert ct.linspace(4.3, -3, 3, dtype=ct.int64).tolist() == [4, 0, -3]
    assert ct.linspace(0.9, 2.9, 5, dtype=ct.int32).tolist() == [0, 0, 1, 1, 2]
    assert ct.arange(0, 2.5, dtype=ct.int32).tolist() == [0, 1, 2]


def test_a_tensor_of_one_integer_indexes_like_the_integer():
    x, one, some = ct.arange(24).view(2, 3, 4), ct.tensor(1), ct.tensor([3, 0])
    assert x[one].data_ptr() == x[1].data_ptr()
    assert x[one, :, some].tolist() == [[15, 12], [19, 16], [23, 20]]
    assert x[some // 3, one, some].tolist() == [19, 4]
    x[one, :, some] = ct.tensor([-1, -2])
    x[:, -one] = ct.tensor([[7], [8]])
    assert x[1].tolist() == [[-2, 13, 14, -1], [-2, 17, 18, -1], [8, 8, 8, 8]]


@pytest.mark.parametrize("f", [ct.relu, F.leaky_relu, ct.abs])
def test_the_second_derivative_of_straight_pieces_is_zero_and_not_missing(f):
    x = ct.tensor([-1.0, 2.0], requires_grad=True)
    (slope,) = ct.autograd.grad(f(x).sum(), x, create_graph=True)
    assert ct.autograd.grad(slope.sum(), x)[0].tolist() == [0, 0]


def test_a_large_product_with_a_transposed_left_operand():
    random = np.random.default_rng(0)
    a, b = (random.integers(-9, 9, (7, size)).astype("float32") for size in (515, 1541))
    assert np.array_equal((ct.tensor(a).T @ ct.tensor(b)).numpy(), a.T @ b)
