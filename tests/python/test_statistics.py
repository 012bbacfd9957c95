"""Scans, statistics and special functions at their edges, and the forms that Python gives them."""

import math
from statistics import NormalDist

import numpy as np
import pytest

import cotan as ct
from cotan import special

INF, NAN = math.inf, math.nan


@pytest.mark.parametrize(
    ("f", "point", "slope"),
    [
        (lambda x: x.logcumsumexp(0), [-1e9, -1e9], [1.5, 0.5]),
        (lambda x: x.logcumsumexp(0), [-INF, -INF, 0, INF], [0, 0, 1, 1]),
        (lambda x: ct.logaddexp(x[0], x[1]), [-1e9, -1e9], [0.5, 0.5]),
        (lambda x: ct.logaddexp(x[0], x[1]), [-INF, -INF], [0, 0]),
        (lambda x: x.cumprod(0), [2, 0, 3], [1, 8, 0]),
        (lambda x: x.median(), [1, 2, 2, 3], [0, 0.5, 0.5, 0]),
        (lambda x: x.nanmedian(), [1, NAN, 2], [1, 0, 0]),
        (lambda x: x.nanmean(), [1, NAN, 2], [0.5, 0, 0.5]),
        (lambda x: ct.xlogy(x[0], x[1]), [0, 0], [0, 0]),
        (lambda x: ct.hypot(x[0], x[1]), [0, 0], [0, 0]),
        (lambda x: ct.cdist(x[:, None], x[:, None]), [1, 1, 3], [-2, -2, 4]),
        (ct.sinc, [0], [0]),
    ],
)
def test_gradients_at_edges(f, point, slope):
    x = ct.tensor(point, dtype=ct.float32, requires_grad=True)
    f(x).sum().backward()
    np.testing.assert_allclose(x.grad.numpy(), slope, 1e-6)


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (special.ndtri, 1e-300, NormalDist().inv_cdf(1e-300)),
        (ct.erfinv, 1 - 2**-40, -NormalDist().inv_cdf(2**-41) / math.sqrt(2)),
        (ct.erfinv, -1, -INF),
        (special.log_ndtr, -30, math.log(math.erfc(30 / math.sqrt(2)) / 2)),
        (special.erfcx, 26, math.exp(26**2) * math.erfc(26)),
        (ct.digamma, -0.5, 2 - np.euler_gamma - 2 * math.log(2)),
        (lambda x: ct.polygamma(1, x), 1, math.pi**2 / 6),
        (ct.i0, 700, np.i0(700)),
        (lambda x: special.gammaincc(ct.tensor(1.0), x), 50, math.exp(-50)),
    ],
)
def test_special_functions_far_out(f, x, expected):
    assert f(ct.tensor([x], dtype=ct.float64)).item() == pytest.approx(expected, rel=1e-12, abs=0)


def test_distances_between_many_close_points_far_from_the_origin():
    points = (np.random.default_rng(0).random((40, 8)) + 1e4).astype(np.float32)
    x = ct.tensor(points, requires_grad=True)
    distances = ct.cdist(x, x)
    expected = np.linalg.norm(points[:, None] - points.astype(float), axis=-1)
    np.testing.assert_allclose(distances.numpy(), expected, 1e-6)
    distances.diagonal().sum().backward()
    assert not x.grad.any()


def test_the_forms_of_unique():
    x = ct.tensor([[3, 1], [1, 3]])
    assert x.unique().tolist() == [1, 3]
    assert [y.tolist() for y in x.unique(return_counts=True)] == [[1, 3], [2, 2]]
    assert ct.unique(x, True, True)[1].tolist() == [[1, 0], [0, 1]]
    assert ct.unique(x, axis=0).tolist() == [[1, 3], [3, 1]]
    assert [y.tolist() for y in x.unique_consecutive(False, True)] == [[3, 1, 3], [1, 2, 1]]


def test_the_forms_of_medians_and_moments():
    x = ct.tensor([[4, 1, NAN], [2, 6, 10]])
    assert x.median().isnan()
    assert x.nanmedian().item() == 4
    assert [y.tolist() for y in x.nanmedian(axis=1, keepdims=True)] == [[[1], [6]], [[1], [1]]]
    assert [y.item() for y in ct.std_mean(x[1])] == [4, 6]
    assert [y.item() for y in ct.var_mean(x[1, :2], False)] == [4, 4]
    assert [y.tolist() for y in ct.var_mean(x[:, :2], 0, correction=0)] == [[1, 6.25], [3, 3.5]]


def test_searches_compare_in_a_dtype_that_holds_both_sides():
    small = ct.tensor([1, 44, 200], dtype=ct.uint8)
    assert ct.searchsorted(small, 300).item() == 3
    assert ct.bucketize(ct.tensor([1.5, NAN]), small).tolist() == [1, 3]
    assert not ct.isin(300, small)
    assert ct.searchsorted(small.flip(0), small, sorter=ct.tensor([2, 1, 0])).tolist() == [0, 1, 2]


def test_the_forms_of_histograms_and_slopes():
    x = ct.tensor([[0.0, 1, 4], [2, 3, 8]])
    assert [y.tolist() for y in x.histogram(2)] == [[4, 2], [0, 4, 8]]
    assert ct.histogram(x, 2, range=(1, 3)).hist.tolist() == [1, 2]
    for found, expected in zip(
        ct.gradient(x, spacing=[2, 4]), np.gradient(x.numpy(), 2, 4), strict=True
    ):
        assert found.tolist() == expected.tolist()


def test_float_power_in_place_needs_float64():
    x = ct.tensor([3.0], dtype=ct.float64, requires_grad=True)
    y = x.clone()
    y.float_power_(2)
    y.backward()
    assert (y.item(), x.grad.item()) == (9, 6)
    with pytest.raises(RuntimeError, match="float64"):
        ct.ones(1).float_power_(2)


@pytest.mark.parametrize("length", [2**20, 2**20 + 5])
def test_the_first_extreme_of_a_long_line(length):
    values = np.random.default_rng(0).integers(-9, 9, (length, 4)).astype(np.float32)
    values[[70_000, 900_000], 1], values[-1, 2], values[[500_001, -2], 3] = 20, -20, NAN
    x = ct.from_numpy(values)
    assert x.argmax(0).tolist() == values.argmax(0).tolist()
    assert x.T.min(-1).indices.tolist() == values.argmin(0).tolist()
    assert ct.compile(ct.argmax)(x[:, 1].int()).item() == 70_000
