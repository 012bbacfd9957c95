"""logsumexp in all of its forms."""

import math

import numpy as np
import pytest

import cotan as ct
from cotan.testing import assert_close, check_op


def reference(x, dim=None, keepdim=False):
    axes = (dim,) if isinstance(dim, int) else tuple(dim or range(x.ndim))
    return np.log(np.sum(np.exp(x), axes, keepdims=keepdim))


def sample(*shape):
    return np.asarray(np.random.default_rng(3).uniform(-1, 1, shape))


@pytest.mark.parametrize(
    ("shape", "dim", "keepdim"),
    [
        ((3, 2, 5, 4), [-1], False),
        ((3, 2, 5, 4), [-1], True),
        ((3, 2, 5, 4), 2, False),
        ((3, 2, 5, 4), [0, -1], False),
        ((3, 2, 5, 4), [2, -3], True),
        ((3, 2, 5, 4), (0, 1, -1), False),
        ((3, 2, 5, 4), [0, 1, 2, 3], False),
        ((3, 2, 5, 4), None, False),
        ((3, 2, 5, 4), None, True),
        ((5, 3, 7), -1, False),
        ((5, 3), [], False),
        ((), [], False),
        ((), None, True),
        ((3, 2, 0), [1], False),
    ],
)
def test_values_and_derivatives(shape, dim, keepdim):
    check_op(
        lambda x: ct.logsumexp(x, dim, keepdim),
        lambda x: reference(x, dim, keepdim),
        [sample(*shape)],
        dtypes=["float64", "float32", "float16", "bfloat16"],
    )


def test_an_axis_of_length_zero(mode):
    x = ct.empty(3, 2, 0, dtype=ct.float64, requires_grad=True)
    y = mode(ct.logsumexp)(x, [-1])
    assert y.tolist() == [[-math.inf] * 2] * 3
    assert ct.autograd.grad(y, x, ct.ones_like(y))[0].shape == (3, 2, 0)


def test_the_float32_gradient_is_the_softmax_to_1e_8(mode):
    x = sample(3, 2, 5, 4).astype(np.float32)
    weights = np.exp(x.astype(np.float64))
    found = mode(ct.grad(ct.logsumexp))(ct.tensor(x))
    assert_close(found, weights / weights.sum(), rtol=1e-8, atol=1e-8, check_dtype=False)


def into_out(x):
    out = ct.empty([])
    assert ct.logsumexp(x, [0, 1], True, out=out) is out
    return out


@pytest.mark.parametrize(
    "call",
    [
        lambda x: ct.logsumexp(x, [0, 1], True),
        lambda x: ct.logsumexp(x, dim=(0, 1), keepdim=True),
        lambda x: ct.logsumexp(input=x, dim=[0, 1], keepdim=True),
        lambda x: ct.logsumexp(x=x, axis=[0, 1], keepdims=True),
        lambda x: ct.logsumexp(x, keepdim=True),
        lambda x: ct.special.logsumexp(input=x, axis=[1, 0], keepdim=True),
        lambda x: x.logsumexp([0, 1], True),
        lambda x: x.logsumexp(dim=[-1, -2], keepdim=True),
        into_out,
    ],
)
def test_every_spelling_is_within_one_rounding(mode, call):
    call = mode(call)
    for seed in range(20):
        x = np.random.default_rng(seed).integers(0, 8, (5, 6)).astype(np.float32)
        found, exact = call(ct.tensor(x)), reference(x.astype(np.float64), None, True)
        assert found.dtype == ct.float32
        assert_close(found, exact, rtol=1e-7, atol=0, check_dtype=False)


@pytest.mark.parametrize("function", [ct.logsumexp, ct.special.logsumexp])
@pytest.mark.parametrize("shape", [(3, 5), (3, 4), (0,)])
def test_gradients_flow_through_out(mode, function, shape):
    values = sample(3, 4, 5).astype(np.float32)
    x, plain = (ct.tensor(values, requires_grad=True) for _ in range(2))
    out = ct.empty(shape, requires_grad=True)
    mode(function)(x, axis=1, out=out)
    assert not out.is_leaf
    out.mean().backward()
    returned = mode(function)(plain, axis=1)
    returned.mean().backward()
    assert_close((out, x.grad), (returned, plain.grad), rtol=0, atol=0)
    assert_close(x.grad, np.exp(values - reference(values, 1, True)) / 15)


def test_a_view_as_out_is_written_but_never_resized():
    x, base = ct.zeros(2, 4), ct.zeros(3, 2)
    ct.logsumexp(x, 1, out=base[1])
    with pytest.raises(RuntimeError, match="view"):
        ct.logsumexp(x, 0, out=base[0])
    assert_close(base, ct.tensor([[0, 0], [math.log(4)] * 2, [0, 0]]))


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: ct.logsumexp(1), TypeError),
        (lambda: ct.logsumexp([1.0, 2.0]), TypeError),
        (lambda: ct.logsumexp(ct.ones(7, dtype=ct.bool)), TypeError),
        (lambda: ct.logsumexp(ct.ones(2), dim=0, axis=0), TypeError),
        (lambda: ct.logsumexp(input=ct.ones(2), x=ct.ones(2)), TypeError),
        (lambda: ct.logsumexp(ct.ones(2), 1), IndexError),
        (lambda: ct.logsumexp(ct.ones(2, 2), [0, -2]), RuntimeError),
    ],
)
def test_mistakes_name_the_op(mode, call, error):
    with pytest.raises(error, match="logsumexp"):
        mode(call)()
