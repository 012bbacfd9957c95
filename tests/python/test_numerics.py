"""Inputs that break other frameworks: infinities, long sums, extreme magnitudes and huge sizes.

Deep graphs and `fork` are in test_threads.py, and foreign memory is in test_numpy.py.
"""

import copy
import itertools
import math

import numpy as np
import pytest

import cotan as ct
import cotan.nn.functional as F
from cotan._C import ops
from cotan.testing._arrays import rounded, to_array

INF = math.inf
HALVES = [ct.float16, ct.bfloat16]
FLOATS = [ct.float64, ct.float32, *HALVES]
INTEGERS = [ct.int64, ct.int32, ct.int16, ct.int8, ct.uint8]
TOLERANCES = {ct.float64: 1e-13, ct.float32: 1e-6, ct.float16: 1e-3, ct.bfloat16: 8e-3}

each_float = pytest.mark.parametrize("dtype", FLOATS, ids=str)
each_half = pytest.mark.parametrize("dtype", HALVES, ids=str)


@pytest.fixture(params=ct.available_isas())
def isa(request):
    usual = ct.get_isa()
    ct.set_isa(request.param)
    yield
    ct.set_isa(usual)


def expect(found, expected, roundings=1):
    """Only relative errors pass, so a zero must be exact."""
    rtol = roundings * TOLERANCES[found.dtype]
    np.testing.assert_allclose(to_array(found).astype(np.float64), expected, rtol, equal_nan=False)


def leaf(values, dtype=ct.float32):
    return ct.tensor(values, dtype=dtype, requires_grad=True)


def gradient(y, x):
    return ct.autograd.grad(y.sum(), x, create_graph=True)[0]


def placements(values, dtype):
    """Yields a leaf of `values`, a tensor whose lines along `dim` are copies of it, and `dim`.

    The lines are contiguous, strided, side by side in vectors, and spread over two axes.
    """
    count = len(values)
    for shape, dim in [((count,), 0), ((3, count), -1), ((count, 19), 0), ((2, count, 3), 1)]:
        x = leaf(values, dtype)
        sizes = [count if axis == dim % len(shape) else 1 for axis in range(len(shape))]
        yield x, x.view(sizes).expand(shape).contiguous(), dim
    x = leaf(values, dtype)
    yield x, ct.stack([x, x], -1)[:, 0], 0


def line(y, dim):
    """One line of a result, or one element of a reduction that kept `dim`."""
    return y.movedim(dim, -1).reshape(-1, y.shape[dim])[-1]


# ---- Rounding ----


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_basic_arithmetic_is_correctly_rounded(dtype, isa):
    random = np.random.default_rng(0)
    a, b = (rounded(np.exp(random.uniform(-4, 4, 5000)), dtype) for _ in range(2))
    x, y = ct.tensor(a, dtype=dtype), ct.tensor(b, dtype=dtype)
    found = x + y, x - y, x * y, x / y, x.sqrt(), 3 / x, x / 3
    for result, exact in zip(found, (a + b, a - b, a * b, a / b, np.sqrt(a), 3 / a, a / 3)):
        np.testing.assert_array_equal(to_array(result), rounded(exact, dtype))


@pytest.mark.parametrize("name", ["exp", "log", "tanh"])
def test_functions_are_within_two_ulps(name, isa):
    x = np.random.default_rng(0).uniform(-1, 1, 20000) ** 5 * 80
    x = (abs(x) if name == "log" else x).astype(np.float32)
    exact = getattr(np, name)(x.astype(np.float64))
    error = abs(getattr(ct, name)(ct.tensor(x)).numpy() - exact)
    assert (error <= 2 * np.spacing(abs(exact).astype(np.float32))).all()


def test_a_number_is_rounded_to_the_computing_type():
    x = np.linspace(1, 2, 999, dtype=np.float32)
    np.testing.assert_array_equal((ct.tensor(x) * 0.1).numpy(), x * np.float32(0.1))
    np.testing.assert_array_equal((ct.tensor(x) / 0.1).numpy(), x / np.float32(0.1))
    expect(ct.tensor([2.0**-10], dtype=ct.float16) * 2**20, 1024)


def test_logsumexp_is_within_one_ulp(isa):
    x = np.random.default_rng(0).uniform(0, 1, (200, 120)).astype(np.float32)
    for dim in (0, 1):
        exact = np.log(np.exp(x.astype(np.float64)).sum(dim))
        error = abs(ct.tensor(x).logsumexp(dim).numpy() - exact)
        assert (error < np.spacing(exact.astype(np.float32))).all()


# ---- The softmax family ----


@each_float
@pytest.mark.parametrize(
    ("values", "result", "weights"),
    [
        ([-INF, -INF], -INF, [0, 0]),
        ([INF, 1], INF, [1, 0]),
        ([INF, -INF, INF], INF, [0.5, 0, 0.5]),
        ([-INF] * 40 + [2], 2, [0] * 40 + [1]),
    ],
)
def test_infinities_in_the_softmax_family(values, result, weights, dtype, isa):
    for x, lines, dim in placements(values, dtype):
        y = line(lines.logsumexp(dim, True), dim)
        expect(y, result)
        expect(gradient(y, x), weights)
        assert gradient(gradient(y, x)[0], x).isfinite().all()
        expect(line(lines.softmax(dim), dim), weights)
        expect(line(lines.log_softmax(dim), dim).exp(), weights)


@each_float
def test_infinities_over_several_axes(dtype):
    x = leaf([[[-INF, -INF], [INF, 1]], [[-INF, -INF], [0, -INF]]], dtype)
    expect(y := x.logsumexp((0, 2)), [-INF, INF])
    expect(gradient(y, x), [[[0, 0], [1, 0]], [[0, 0], [0, 0]]])


@each_float
@pytest.mark.parametrize(
    ("first_row", "slope"),
    [
        (lambda x: x.logsumexp(1)[0], [0.5, 0.5]),
        (lambda x: x.T.logsumexp(0)[0], [0.5, 0.5]),
        (lambda x: x.softmax(1)[0, 0], [0.25, -0.25]),
        (lambda x: x.log_softmax(1)[0, 0], [0.5, -0.5]),
        (lambda x: F.cross_entropy(x, ct.tensor([0, -100])), [-0.5, 0.5]),
        (lambda x: F.cross_entropy(x, ct.tensor([0, 0]), reduction="none")[0], [-0.5, 0.5]),
        (lambda x: F.cross_entropy(x, ct.tensor([0, -100]), label_smoothing=0.5), [-0.25, 0.25]),
    ],
)
def test_an_unused_masked_row_adds_no_nan(first_row, slope, dtype):
    b = leaf([0, 0], dtype)
    found = gradient(first_row(b + ct.tensor([[0, 0], [-INF, -INF]], dtype=dtype)), b)
    expect(found, slope)
    assert gradient(found[0], b).isfinite().all()


@each_float
def test_a_masked_class_that_has_no_probability_costs_nothing(dtype):
    x = leaf([[0, 0, -INF]], dtype)
    expect(loss := F.cross_entropy(x, ct.tensor([[1, 0, 0]], dtype=dtype)), math.log(2))
    expect(gradient(loss, x), [[-0.5, 0.5, 0]])


def test_a_masked_class_that_has_no_weight_costs_nothing():
    x, weight = ct.tensor([[0, 0, -INF]] * 2), ct.tensor([1.0, 1, 0])
    expect(F.cross_entropy(x, ct.tensor([0, 2]), weight), math.log(2))
    smoothed = F.cross_entropy(x, ct.tensor([0, 1]), weight, label_smoothing=0.3)
    expect(smoothed, (0.7 + 0.3 * 2 / 3) * math.log(2))
    expect(F.cross_entropy(x, ct.tensor([2, 2]), label_smoothing=1), INF)


@pytest.mark.parametrize("queries", [1, 3])
@pytest.mark.parametrize("hidden", [1e30, math.nan])
def test_a_mask_hides_any_score(hidden, queries, isa):
    query, key = ct.full((queries, 1), 1e20), ct.tensor([[0.0], [hidden]])
    for seen, expected in ([True, False], 5), ([False, False], 0):
        found = F.scaled_dot_product_attention(query, key, ct.tensor([[5.0], [7]]), ct.tensor(seen))
        expect(found, [[expected]] * queries)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (-1e9, ct.float32),
        (3e38, ct.float32),
        (1e20, ct.float64),
        (300, ct.bfloat16),
        (6e4, ct.float16),
    ],
)
def test_weights_are_not_rebuilt_from_a_rounded_result(value, dtype, isa):
    for x, lines, dim in placements([value, value], dtype):
        expect(gradient(line(lines.logsumexp(dim, True), dim), x), [0.5, 0.5])
        expect(y := line(lines.log_softmax(dim), dim), -math.log(2))
        expect(gradient(y[0], x), [0.5, -0.5])
    expect(loss := F.cross_entropy(x[None], ct.tensor([0])), math.log(2))
    expect(gradient(loss, x), [-0.5, 0.5])


# ---- Narrow accumulators ----

LONG = 1 << 16
LONG_LINES = [((LONG,), 0), ((LONG, 3), 0), ((2, LONG), 1), ((256, 2, 256), (0, 2))]


@each_half
@pytest.mark.parametrize(("shape", "dim"), LONG_LINES)
def test_long_reductions_of_halves(shape, dim, dtype, isa):
    ones = ct.ones(shape, dtype=dtype)
    expect((0 * ones).logsumexp(dim), math.log(LONG))
    expect((ones / 4).sum(dim), LONG / 4)
    expect((ones / 4).norm(1, dim), LONG / 4)
    expect((3 * ones).mean(dim), 3)
    expect(ones.norm(2, dim), 256)
    expect(F.normalize(ones, dim=dim), 1 / 256)
    expect(ct.l2_normalize(ones, dim), 1 / 256)
    if isinstance(dim, int):
        expect(ones.softmax(dim), 1 / LONG)
        expect(ones.log_softmax(dim), -math.log(LONG))
        expect((ones / 4).cumsum(dim).select(dim, -1), LONG / 4)


@each_half
def test_other_long_sums_of_halves(dtype, isa):
    ones, first = ct.ones(LONG, dtype=dtype), ct.zeros(LONG, dtype=ct.int64)
    quarters, zero, image = ones / 4, ones[:1] * 0, ones.view(1, 1, 256, 256)
    signs = ct.stack([ones, -ones], 1).view(-1)
    expect(quarters @ ones, LONG / 4)
    expect(F.linear(quarters.expand(3, -1), ones.expand(5, -1)), LONG / 4)
    expect(F.conv2d(image / 4, image), LONG / 4)
    expect(zero.index_add(0, first, quarters), LONG / 4)
    expect(zero.scatter_add(0, first, quarters), LONG / 4)
    expect(ct.add_n([ones[:1]] * 3000), 3000)
    expect(F.avg_pool2d(image, 256), 1)
    expect(F.adaptive_avg_pool2d(image, (1, 2)), 1)
    expect(F.layer_norm(signs, signs.shape, eps=0), to_array(signs))
    expect(signs.var(), 1, roundings=2)
    expect(signs.std(), 1, roundings=2)
    expect(F.mse_loss(signs, 3 * signs), 4)
    expect(F.l1_loss(signs, 3 * signs), 2)
    expect(F.cross_entropy(ones[:, None].expand(-1, 8), first), math.log(8))


@each_half
@pytest.mark.parametrize(
    "spread",
    [
        lambda x, ones: x * ones,
        lambda x, ones: x.expand(LONG),
        lambda x, ones: x.repeat(LONG),
        lambda x, ones: x[ones.long() - 1],
        lambda x, ones: x.gather(0, ones.long() - 1),
        lambda x, ones: F.embedding(ones.long() - 1, x[None]),
        lambda x, ones: F.linear(ones[:, None], x[None]),
        lambda x, ones: F.linear(ones[:, None], ones[None, :1], x),
        lambda x, ones: F.conv2d(ones.view(16, 1, 64, 64), x.view(1, 1, 1, 1)),
        lambda x, ones: F.conv2d(ones.view(16, 1, 64, 64), ones[:1].view(1, 1, 1, 1), x),
        lambda x, ones: F.layer_norm(ones[:, None], (1,), None, x),
        lambda x, ones: F.adaptive_avg_pool2d(x.view(1, 1, 1), 256),
    ],
)
def test_long_sums_in_gradients_of_halves(spread, dtype):
    x = leaf([1], dtype)
    (spread(x, ct.ones(LONG, dtype=dtype)).float().sum() / 4).backward()
    expect(x.grad, LONG / 4)


@each_half
def test_the_gradient_of_a_long_mean_of_halves(dtype):
    for reduce in (ct.mean, ct.amax, lambda x: F.l1_loss(x, x.detach() - 1), ct.logsumexp):
        x = ct.ones(LONG, dtype=dtype, requires_grad=True)
        expect(gradient(reduce(x) * 64, x), 64 / LONG)


@pytest.mark.parametrize(
    ("shape", "dim"), [((1 << 22,), 0), ((1 << 22, 2), 0), ((2048, 2048), None)]
)
def test_long_reductions_of_float32(shape, dim, isa):
    x = ct.full(shape, 0.1)
    expect(x.norm(1, dim), 419_430.4)
    expect(x.norm(2, dim), 204.8)
    expect(x.sum(dim), 419_430.4)
    expect(x.mean(dim), 0.1)


def test_other_long_sums_of_float32():
    x = ct.full((1 << 22,), 0.1)
    expect(x.norm(3), 0.1 * 2 ** (22 / 3))
    expect(x.cumsum(0)[-1], 419_430.4)
    expect(x.logsumexp(0), 0.1 + 22 * math.log(2))
    expect(F.normalize(x, dim=0)[-1], 1 / 2048)
    expect(ct.l2_normalize(x, 0)[-1], 1 / 2048)
    expect(F.l1_loss(x, 0 * x), 0.1)
    expect(ct.nn.utils.clip_grad_norm_(with_gradient(x), INF), 204.8)


def test_a_large_offset_does_not_drown_the_variance(isa):
    x = ct.tensor([-1.0, 1.0]).repeat(500) + 1e6
    expect(x.var(correction=0), 1)
    expect(x.std(correction=0), 1)
    expect(F.layer_norm(x, x.shape, eps=0), [-1, 1] * 500)


@pytest.mark.parametrize(
    "values", [[1e7, 1e7 + 1], [1.7e9] * 1000, 1.7e9 + 128 * (np.arange(999) % 3)]
)
def test_a_spread_as_small_as_the_rounding_of_the_mean(values, isa):
    x = leaf(list(values))
    exact = to_array(x).astype(np.float64)
    for given in x, x.detach():  # the decomposition, and the kernel
        expect(given.std(), exact.std(ddof=1))
    expect(x.detach().var(), exact.var(ddof=1))
    expect(variance := x.var(), exact.var(ddof=1))
    slope = 2 * (exact - exact.mean()) / (len(exact) - 1)
    np.testing.assert_allclose(to_array(gradient(variance, x)), slope, atol=1e-6)


# ---- Powers that overflow or vanish although the result fits ----

EXTREMES = [
    (ct.float32, 2.0**66),
    (ct.float32, 2.0**125),
    (ct.float32, 2.0**-100),
    (ct.float64, 2.0**700),
    (ct.float64, 2.0**-700),
    (ct.bfloat16, 2.0**66),
    (ct.bfloat16, 2.0**-100),
    (ct.float16, 2.0**13),
    (ct.float16, 2.0**-14),
]
each_extreme = pytest.mark.parametrize(("dtype", "scale"), EXTREMES)


@each_extreme
@pytest.mark.parametrize("p", [2, 3, 20, 1.5, -2])
def test_norms_of_extreme_values(p, dtype, scale, isa):
    norm = (3**p + 4**p) ** (1 / p)
    for x, lines, dim in placements([3 * scale, 4 * scale], dtype):
        expect(y := line(lines.norm(p, dim, True), dim), norm * scale)
        expect(gradient(y, x), (np.array([3, 4]) / norm) ** (p - 1), roundings=abs(p))
        expect(line(F.normalize(lines, p, dim, 0), dim), [3 / norm, 4 / norm])


@pytest.mark.parametrize("values", [[3e38, -3e38, 0], [2e38, 3e38], [1e36] * 999 + [-1e36] * 999])
def test_a_deviation_whose_sums_overflow(values, isa):
    x = leaf(values)
    for given in x, x.detach():
        expect(given.std(), to_array(x).astype(np.float64).std(ddof=1))


def test_variances_over_any_axes_and_strides(isa):
    random, threads = np.random.default_rng(0), ct.get_num_threads()
    shapes = [(5, 3, 7), (1, 70001, 1), (3, 2, 40000), (4000, 2, 9), (2, 600, 31), (300, 300, 1)]
    for shape, order in itertools.product(shapes, itertools.permutations(range(3))):
        values = random.normal(100, 1, shape).astype(np.float32).transpose(order)
        values = values[:: random.integers(1, 3)]
        for dims in (0,), (1,), (2,), (0, 1), (0, 2), (0, 1, 2):
            found = ct.from_numpy(values).var(dims, correction=0)
            expect(found, values.astype(np.float64).var(dims), 2)
            ct.set_num_threads(7)
            same = ct.equal(found, ct.from_numpy(values).var(dims, correction=0))
            ct.set_num_threads(threads)
            assert same


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [(ct.float32, 3e38), (ct.float64, 1e160), (ct.float64, 1e308), (ct.float64, 1e-200)],
)
def test_batch_norm_of_extreme_values(dtype, scale, isa):
    values, weight = np.array([1, -1, -1, 0.5]), 3
    x = leaf(np.stack([values * scale, values], 1).tolist(), dtype)
    found = F.batch_norm(x, None, None, ct.full((2,), weight, dtype=dtype), training=True, eps=0)
    standard = (values - values.mean()) / values.std()
    expect(found, weight * np.stack([standard, standard], 1), 2)
    slope = weight * (np.eye(4)[0] - 1 / 4 - standard * standard[0] / 4) / values.std()
    expect(ct.autograd.grad(found[0].sum() * 2.0**20, x)[0][:, 0], slope * 2.0**20 / scale, 20)


@each_extreme
def test_other_squares_of_extreme_values(dtype, scale, isa):
    for x, lines, dim in placements([3 * scale, 4 * scale], dtype):
        unit, norm = ct.l2_normalize(lines, dim, 0, True)
        expect(line(unit, dim), [0.6, 0.8])
        expect(gradient(line(norm, dim), x), [0.6, 0.8])
        expect(y := line(lines.std(dim, keepdim=True), dim), scale * 0.5**0.5)
        expect(gradient(y, x), [-(0.5**0.5), 0.5**0.5])
    expect(F.layer_norm(x, (2,), eps=0), [-1, 1])
    if scale < 2.0**100 and dtype != ct.float16:  # or these are subnormal
        expect(gradient(F.normalize(x, 2, 0, 0)[0], x), np.array([0.128, -0.096]) / scale)
        expect(gradient(ct.l2_normalize(x, 0, 0)[0], x), np.array([0.128, -0.096]) / scale, 2)
        expect(gradient(ct.atan2(x[0], x[1]), x), np.array([0.16, -0.12]) / scale)
        expect(gradient(x[0] / x[1], x), np.array([1 / 4, -3 / 16]) / scale)


def test_the_known_norms():
    expect(ct.tensor([3e20, 4e20]).norm(), 5e20)
    expect(ct.tensor([3e-30, 4e-30]).norm(), 5e-30)
    expect(ct.tensor([100.0, 100.0]).norm(20), 100 * 2 ** (1 / 20))


@pytest.mark.parametrize(
    ("dtype", "value"), [(ct.float16, 6e4), (ct.float32, 3e38), (ct.float64, 1.5e308)]
)
def test_normalizing_by_a_norm_that_overflows(dtype, value, isa):
    for _, lines, dim in placements([value, value], dtype):
        expect(F.normalize(lines, dim=dim), 0.5**0.5)
        expect(F.normalize(lines, 1, dim), 0.5)
        expect(ct.l2_normalize(lines, dim), 0.5**0.5)


@pytest.mark.parametrize("scale", [1e20, 1e-30])
def test_pooled_norms_of_extreme_values(scale):
    x = leaf([[3 * scale, 4 * scale, 5, 12]])
    pooled = F.lp_pool1d(x, 2, 2)
    expect(pooled, [[5 * scale, 13]])
    expect(gradient(pooled, x), [[3 / 5, 4 / 5, 5 / 13, 12 / 13]], 2)
    expect(F.lp_pool2d(ct.full((1, 1, 2), 100.0), 20, (1, 2)), 100 * 2 ** (1 / 20))


@pytest.mark.parametrize(
    ("dtype", "scale"), [(ct.float32, 1e20), (ct.float32, 1e-30), (ct.float64, 1e200)]
)
def test_correlations_of_extreme_values(dtype, scale):
    rows = ct.tensor([[scale, 2 * scale, 3 * scale], [1, 3, 2]], dtype=dtype)
    expect(ct.corrcoef(rows), [[1, 0.5], [0.5, 1]])


@pytest.mark.parametrize("dtype", [ct.float32, ct.bfloat16], ids=str)
def test_local_response_norm_of_a_huge_value(dtype):
    x = leaf([[[big := 2.0**70], [1]]], dtype)
    y = F.local_response_norm(x, 2, alpha=2)  # so both are divided by (big ** 2) ** 0.75
    expect(y.flatten(), [big**-0.5, big**-1.5])
    expect(gradient(y, x).flatten(), [-0.5 * big**-1.5, big**-1.5])


def test_a_mean_of_halves_whose_sum_overflows():
    x = ct.full((4,), 6e4, dtype=ct.float16)
    expect(x.mean(), 6e4)
    expect(x.var(), 0)


def with_gradient(grad):
    param = ct.zeros_like(grad, requires_grad=True)
    param.grad = grad.clone()
    return param


@pytest.mark.parametrize(
    ("dtype", "value"), [(ct.float16, 6e4), (ct.bfloat16, 2.0**100), (ct.float32, 1e30)]
)
@pytest.mark.parametrize("count", [1, 2])
def test_clipping_gradients_whose_squares_overflow(count, dtype, value):
    params = [with_gradient(ct.full((2 // count,), value, dtype=dtype)) for _ in range(count)]
    total = ct.nn.utils.clip_grad_norm_(params, 1)
    assert total.dtype == ct.float32
    expect(total, value * 2**0.5)
    expect(ct.cat([param.grad for param in params]), 0.5**0.5)


# ---- Derivatives whose usual formula cancels, or divides by zero ----


def test_ctc_weighs_paths_that_all_take_a_huge_penalty():
    blanks = np.array([-1, -0.5, -3])
    x = leaf([[blank, -1e9] for blank in blanks])
    loss = F.ctc_loss(x, ct.tensor([1]), ct.tensor(3), ct.tensor(1), reduction="sum")
    # The paths that count have the label at one step, and blanks at the other two.
    expect(gradient(loss, x)[:, 1], -np.exp(-blanks) / np.exp(-blanks).sum())


@each_float
def test_the_curvature_of_log_ndtr_far_to_the_left(dtype):
    x = leaf([-512, -4096, -32768], dtype)
    square = np.array([512.0, 4096, 32768]) ** 2
    series = -1 + 1 / square - 6 / square**2
    expect(gradient(gradient(ct.special.log_ndtr(x), x), x), series)


@pytest.mark.parametrize("dtype", [ct.float64, ct.float32], ids=str)
def test_the_slope_of_erfcx(dtype):
    def slope(x):  # the integral of -4 t exp(-t^2 - 2 t x) / sqrt(pi), with u = 2 t x
        u, weights = np.polynomial.laguerre.laggauss(40)
        return -(weights * u * np.exp(-((u / (2 * x)) ** 2))).sum() / (x * x * math.sqrt(math.pi))

    places = [3.625, 6, 12.5, 100, 1e6]
    x = leaf([*places, INF], dtype)
    expect(gradient(ct.special.erfcx(x), x), [*map(slope, places), 0])


@pytest.mark.parametrize("compile", [lambda f: f, ct.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("rank", [2, 1, 0])
def test_higher_derivatives_of_det_at_a_singular_matrix(rank, compile):
    random = np.random.default_rng(rank)
    a = random.integers(1, 5, (3, rank)) @ random.integers(1, 5, (rank, 3)) * 1.0
    u, v = random.standard_normal((2, 3, 3))
    u[1], u[2] = 0, u[2] * 1e-30

    def derivatives(a, u, v):
        second = ct.grad(lambda a: ct.grad(ct.det)(a) * u)
        return second(a), ct.grad(lambda a: second(a) * v)(a)

    second, third = compile(derivatives)(*map(ct.tensor, (a, u, v)))
    sign = np.cross(np.eye(3)[:, None], np.eye(3))  # Levi-Civita's symbol
    for found, other in (third, v), (second, a):
        expected = np.einsum("ijk,lmn,jm,kn->il", sign, sign, u, other)
        np.testing.assert_allclose(to_array(found), expected, 0, 1e-13)
    # This row depends only on the zeros and the tiny row, which the large one must not drown.
    np.testing.assert_allclose(to_array(second)[0], expected[0], 0, 1e-43)


def test_the_second_derivative_of_det_of_a_large_matrix():
    a, u = np.random.default_rng(0).standard_normal((2, 17, 17))
    found = ct.grad(lambda a: ct.grad(ct.det)(a) * ct.tensor(u))(ct.tensor(a))
    inverse = np.linalg.inv(a)
    expected = np.linalg.det(a) * (np.trace(inverse @ u) * inverse - inverse @ u @ inverse).T
    np.testing.assert_allclose(to_array(found), expected, 0, 1e-10 * abs(expected).max())


# ---- The origin ----


@each_float
@pytest.mark.parametrize("p", [2, 1, 3, 1.5, 0.5, INF])
def test_the_origin(p, dtype):
    for x, lines, dim in placements([0, 0, 0], dtype):
        expect(F.normalize(lines, p, dim), 0)
        expect(ct.l2_normalize(lines, dim), 0)
        expect(slope := gradient(lines.norm(p, dim), x), 0)
        expect(gradient(slope, x), 0)
        expect(gradient(lines.std(dim), x), 0)
        slope = gradient(F.normalize(lines, p, dim), x)
        for i in range(3):
            expect(gradient(slope[i], x), 0)


def test_odd_sets_of_gradients():
    params = [with_gradient(ct.tensor(values)) for values in ([], [2.0])]
    for p in (INF, 2, 1):
        expect(ct.nn.utils.clip_grad_norm_(params, 10, p), 2)
        expect(ct.nn.utils.clip_grad_norm_(params[:1], 10, p), 0)
        expect(ct.nn.utils.clip_grad_norm_([], 10, p), 0)
    for max_norm in (-1, math.nan):
        with pytest.raises(ValueError, match="max_norm"):
            ct.nn.utils.clip_grad_norm_(params, max_norm)
    expect(params[1].grad, 2)


# ---- Optimizer state ----

each_optimizer = pytest.mark.parametrize(
    ("kind", "options"),
    [("Adam", {}), ("AdamW", {"weight_decay": 0}), ("Adamax", {}), ("SGD", {"momentum": 0.9})],
)


def stepped(kind, options, dtype):
    param = leaf([1, 1], dtype)
    param.grad = ct.tensor([0, 1], dtype=dtype)
    optimizer = getattr(ct.optim, kind)([param], lr=0.125, **options)
    optimizer.step()
    return param, optimizer


@each_half
@each_optimizer
def test_the_state_for_halves_is_float32(kind, options, dtype):
    param, optimizer = stepped(kind, options, dtype)
    assert param.tolist() == [1, 0.875]
    other_param, other = stepped(kind, options, dtype)
    other.load_state_dict(optimizer.state_dict())
    for state in (optimizer.state[param], other.state[other_param]):
        assert {value.dtype for value in state.values()} == {ct.float32}


@each_optimizer
def test_loaded_state_is_not_shared(kind, options):
    (_, a), (_, b) = (stepped(kind, options, ct.float32) for _ in range(2))
    before = copy.deepcopy(a.state_dict()["state"])
    b.load_state_dict(a.state_dict())
    b.step()
    ct.testing.assert_close(a.state_dict()["state"], before, rtol=0, atol=0)


# ---- Sizes and indices ----

HUGE = 2**32


@pytest.mark.parametrize(
    "make",
    [
        lambda x: ct.empty(HUGE, HUGE),
        lambda x: ct.empty(2**62),
        lambda x: ct.zeros(2**50),
        lambda x: ct.rand(HUGE, HUGE),
        lambda x: ct.eye(HUGE),
        lambda x: ct.arange(2**63 - 1),
        lambda x: ct.arange(0, 1, 1e-300),
        lambda x: ct.linspace(0, 1, 2**62),
        lambda x: ct.randperm(2**62),
        lambda x: x.expand(HUGE, HUGE),
        lambda x: x.repeat(2**62),
        lambda x: x.view(HUGE, HUGE, -1),
        lambda x: x.as_strided((2, 2), (2**62, 2**62)),
        lambda x: x.as_strided((1,), (1,), 2**63 - 1),
        lambda x: x.expand(HUGE, 1) + x.expand(1, HUGE),
        lambda x: x.expand(HUGE, 1) @ x.expand(1, HUGE),
        lambda x: ct.cat([x.expand(2**58)] * 64),
        lambda x: x[None][x.long().expand(HUGE, 1), x.long().expand(1, HUGE)],
        lambda x: F.one_hot(x.long(), 2**62),
        lambda x: ops.constant_pad(x, (2**63 - 1, 2**63 - 1)),
        lambda x: F.conv2d(x.view(1, 1, 1), x.view(1, 1, 1, 1), padding=2**31 - 1),
        lambda x: F.adaptive_avg_pool2d(x.view(1, 1, 1), 2**31 - 1),
    ],
)
def test_a_size_that_is_too_large_is_an_error(make):
    with pytest.raises((ValueError, MemoryError)):
        make(ct.zeros(1))


@pytest.mark.parametrize("position", [3, -4, 2**32, 2**63 - 1, -(2**63)])
@pytest.mark.parametrize("count", [1, 100_000])
@pytest.mark.parametrize(
    "use",
    [
        lambda x, i: F.embedding(i, x),
        lambda x, i: x.gather(0, i[:, None]),
        lambda x, i: x.index_select(1, i),
        lambda x, i: x[i],
        lambda x, i: x[i[-1]],
        lambda x, i: x.__setitem__(i, 1),
        lambda x, i: x.__setitem__(i[-1], 1),
        lambda x, i: x.scatter_(0, i[:, None], 1),
        lambda x, i: x.index_add_(0, i, ct.ones(len(i), 3)),
        lambda x, i: F.one_hot(i, 3),
        lambda x, i: F.cross_entropy(x[:1].expand(len(i), 3), i),
        lambda x, i: F.nll_loss(x[:1].expand(len(i), 3), i, x[0]),
    ],
)
def test_an_index_out_of_range_is_an_error_and_changes_nothing(use, count, position):
    x, positions = ct.zeros(3, 3), ct.zeros(count, dtype=ct.int64)
    positions[-1] = position
    with pytest.raises(IndexError, match=f"index {position} is out of bounds"):
        use(x, positions)
    assert not x.any()


DIVISIONS = [ct.floor_divide, ct.remainder, ct.fmod, ops.trunc_divide]


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
@pytest.mark.parametrize("divide", DIVISIONS)
def test_integer_division_by_zero_is_an_error(divide, dtype, isa):
    divisors = ct.ones(100_000, dtype=dtype)
    divisors[-1] = 0
    for divisor in (divisors, divisors[-1], 0):
        with pytest.raises(ZeroDivisionError):
            divide(ct.ones(100_000, dtype=dtype), divisor)


@pytest.mark.parametrize("dtype", INTEGERS[:-1], ids=str)
def test_the_least_integer_divided_by_minus_one_wraps(dtype, isa):
    least = ct.iinfo(dtype).min
    results = [divide(ct.full((37,), least, dtype=dtype), -1)[-1].item() for divide in DIVISIONS]
    assert results == [least, 0, 0, least]


def test_more_elements_than_32_bits_count():
    x = ct.tensor([1, 2], dtype=ct.int8).expand(2**31, 2)
    assert x.numel() == 2**32
    assert x[2**31 - 1].tolist() == x[[-1]][0].tolist() == x[-1:].view(-1).tolist() == [1, 2]
