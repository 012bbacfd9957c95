"""PyTorch's names that stand for several ops."""

import math

import numpy as np
import pytest

import cotan as ct

VALUES = np.random.default_rng(1).normal(size=(3, 4))


def close(tensor, expected):
    np.testing.assert_allclose(tensor.numpy(), np.asarray(expected), rtol=1e-12, strict=True)


@pytest.fixture
def x():
    return ct.tensor(VALUES)


@pytest.mark.parametrize("name", ["max", "min"])
def test_extremes(name, x):
    close(getattr(ct, name)(x), getattr(np, name)(VALUES))
    values, indices = getattr(x, name)(1)
    close(values, getattr(np, name)(VALUES, 1))
    assert indices.tolist() == getattr(np, "arg" + name)(VALUES, 1).tolist()
    close(getattr(x, name)(-x), getattr(np, name + "imum")(VALUES, -VALUES))
    with pytest.raises(TypeError, match=name):
        getattr(x, name)(x, keepdim=True)


@pytest.mark.parametrize("name", ["var", "std"])
def test_spreads(name, x):
    ours, reference = getattr(x, name), getattr(VALUES, name)
    close(ours(), reference(ddof=1))
    close(ours(False), reference())
    close(ours(1, False, True), reference(1, keepdims=True))
    close(ours(dim=[0], correction=2), reference(0, ddof=2))
    with pytest.raises(TypeError, match="both"):
        ours(unbiased=True, correction=1)


def test_where_and_nonzero():
    x = ct.tensor([[0, 5], [7, 0]])
    assert x.nonzero().tolist() == [[0, 1], [1, 0]]
    assert x[ct.where(x)].tolist() == x[x.nonzero(as_tuple=True)].tolist() == [5, 7]
    assert ct.where(x > 5, 1.5, x).tolist() == [[0, 5], [1.5, 0]]
    assert x.where(x > 5, -1).tolist() == [[-1, -1], [7, -1]]
    assert ct.nonzero(ct.tensor(3), as_tuple=True)[0].tolist() == [0]


def test_split():
    x = ct.arange(5)
    assert [piece.tolist() for piece in ct.split(x, 2)] == [[0, 1], [2, 3], [4]]
    assert [piece.tolist() for piece in x.split([4, 0, 1], axis=0)] == [[0, 1, 2, 3], [], [4]]


def test_shapes_of_others(x):
    assert x.view_as(x.T).shape == x.T.reshape_as(x.T).shape == (4, 3)
    assert x[0].expand_as(x).stride() == (0, 1)


def test_equal_and_allclose(x):
    assert ct.equal(x, x.clone()) is True
    assert not x.equal(x[None])
    assert ct.allclose(x, x + 1e-9)
    assert not x.allclose(x + 1e-3)
    nan = ct.tensor(math.nan)
    assert (ct.equal(nan, nan), ct.allclose(nan, nan, equal_nan=True)) == (False, True)


@pytest.mark.parametrize("order", [0, 1, 2, 3.5, -1, math.inf, -math.inf])
def test_vector_norms(order, x):
    close(x.norm(order), np.linalg.norm(VALUES.ravel(), order))
    close(ct.linalg.norm(x, order, 1, True), np.linalg.norm(VALUES, order, 1, True))
    close(ct.linalg.vector_norm(x=x, ord=order, axis=0), np.linalg.norm(VALUES, order, 0))


@pytest.mark.parametrize("order", [None, "fro", "nuc", 2, -2, 1, -1, math.inf, -math.inf])
@pytest.mark.parametrize("axes", [None, (1, 0)])
def test_matrix_norms(order, axes, x):
    close(ct.linalg.norm(x, order, axes), np.linalg.norm(VALUES, order, axes))


def test_l2_normalize_returns_its_norm(x):
    out, norm = ct.l2_normalize(x, -1, 0.25, return_norm=True)
    expected = np.sqrt((VALUES**2).sum(1, keepdims=True) + 0.25)
    close(norm, expected)
    close(out, VALUES / expected)
