"""Routes that only large or regular operands take: each must give what the plain one does."""

from statistics import NormalDist

import numpy as np
import pytest
from op_table.batch_norm import group_norm, group_norm_backward

import cotan as ct
import cotan.nn.functional as F
from cotan._C import ops
from cotan.profiler import profile
from cotan.testing import assert_close


def draw(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def assert_same(actual, expected):
    assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def on_threads(threads, f):
    usual = ct.get_num_threads()
    try:
        ct.set_num_threads(threads)
        return f()
    finally:
        ct.set_num_threads(usual)


def on_each_isa(f):
    usual, results = ct.get_isa(), []
    try:
        for isa in ct.available_isas():
            ct.set_isa(isa)
            results.append(f())
    finally:
        ct.set_isa(usual)
    return results


def target_for(x):
    return x.detach().nan_to_num().cos().abs()


PLAIN_CURVES = (
    "leaky_relu elu selu celu mish logsigmoid softsign tanhshrink hardtanh relu6 hardsigmoid "
    "hardswish hardshrink softshrink softplus"
)
FORMULAS = {
    **{name: getattr(F, name) for name in PLAIN_CURVES.split()},
    "threshold": lambda x: F.threshold(x, 0.1, -3),
    "prelu": lambda x: F.prelu(x, ct.linspace(-1, 1, x.shape[1]).to(x.dtype)),
    **{name: getattr(ct, name) for name in ("rsqrt", "asin", "erf", "cos", "reciprocal")},
    "div": lambda x: x.sin() / x,
    "atan2": lambda x: ct.atan2(x, x.cos()),
    "lerp": lambda x: x.lerp(x.sin(), 0.25) + x.lerp(x.cos(), 0.75),
    "addcmul": lambda x: x.addcmul(x.sin(), x.cos(), value=0.3).addcdiv(x.sin(), x, value=3),
    "smooth_l1": lambda x: F.smooth_l1_loss(x, target_for(x), reduction="none", beta=0.3),
    "bce": lambda x: F.binary_cross_entropy(x.sigmoid(), target_for(x), reduction="none"),
    "logits": lambda x: F.binary_cross_entropy_with_logits(x, x.sigmoid(), reduction="none"),
    "nan_to_num": lambda x: x.nan_to_num(2, neginf=-7),
}


@pytest.mark.parametrize("dtype", [ct.float32, ct.float64, ct.bfloat16])
@pytest.mark.parametrize("name", FORMULAS)
def test_a_formula_in_one_pass_has_the_bits_of_its_separate_ops(name, dtype):
    def all_passes(x, grad):
        x = x.detach().requires_grad_()
        y = FORMULAS[name](x)
        return FORMULAS[name](x.detach()), y.detach(), *ct.autograd.grad(y, x, grad)

    values = 4 * draw(131, 90)
    values[0, :8] = 0, 3, -3, 6, 200, np.inf, -np.inf, np.nan
    x, grad = ct.tensor(values, dtype=dtype).T, ct.tensor(draw(90, 131, seed=1), dtype=dtype)
    small = zip(*map(all_passes, x.chunk(3), grad.chunk(3)), strict=True)
    assert_same(all_passes(x, grad), tuple(map(ct.cat, small)))


def test_the_hardswish_kernels_have_the_bits_of_their_decompositions():
    def both_passes(grad, x):
        return F.hardsigmoid(x), F.hardswish(x), ops.hardswish_backward(grad, x)

    values = np.float32(np.r_[4 * draw(1001), 0, 3, -3, np.inf, -np.inf, np.nan])
    x, grad = ct.tensor(values), ct.tensor(draw(len(values), seed=1))
    strided = ct.stack([x, x], 1)[:, 0]
    on_each_isa(lambda: assert_same(both_passes(grad, x), both_passes(grad, strided)))


def test_a_large_formula_is_one_kernel_and_still_differentiates_twice():
    x = ct.tensor(draw(10_000), requires_grad=True)
    with profile() as recorded:
        y = F.elu(x)
    assert [event.key for event in recorded.events()] == ["elu"]
    (slope,) = ct.autograd.grad(y.sum(), x, create_graph=True)
    assert_close(ct.autograd.grad(slope.sum(), x)[0], ct.where(x > 0, 0, x.exp()))


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1, 1e6), (1e18, 0)])
@pytest.mark.parametrize("seed", range(4))
def test_group_norm_follows_numpy(seed, scale, shift):
    batch, groups, size, height, width = np.random.default_rng(seed).integers(1, 9, 5).tolist()
    shape = batch, groups * size, 7 + height, 7 + width
    arrays = draw(*shape) * np.float32(scale) + np.float32(shift), draw(*shape, seed=1)
    arrays += tuple(draw(2, shape[1]))
    arrays[2][0] = 0

    def both_passes(x, grad, weight, bias, forward=F.group_norm, backward=ops.group_norm_backward):
        return forward(x, groups, weight, bias, 1e-5), *backward(grad, x, groups, weight, 1e-5)

    given = [ct.tensor(array) for array in arrays]
    expected = both_passes(*(a.astype(float) for a in arrays), group_norm, group_norm_backward)
    decomposed = ct.compile(both_passes, decompose=True)(*given)
    for results in decomposed, *on_each_isa(lambda: both_passes(*given)):
        for result, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(result.numpy(), wanted, atol=3e-6 * abs(wanted).max())
    assert_same(on_threads(3, lambda: both_passes(*given)), both_passes(*given))


@pytest.mark.parametrize("dtype", [ct.float32, ct.float64, ct.uint8])
@pytest.mark.parametrize("seed", range(6))
def test_rows_that_share_a_stretch_of_indices(seed, dtype):
    rng = np.random.default_rng(seed)
    rows, width = int(rng.integers(1, 2000)), int(rng.integers(16, 90))
    x = ct.tensor(rng.integers(0, 9, (rows, width)), dtype=dtype)
    before, after = (rng.integers(0, width, rng.integers(0, 12)) for _ in range(2))
    for places in np.r_[before, np.arange(width), after], np.arange(width)[::-1].copy():
        index = ct.tensor(places)
        taken = on_threads(3, lambda index=index: x.index_select(1, index))
        np.testing.assert_array_equal(taken.numpy(), x.numpy()[:, places])
        source = ct.tensor(rng.integers(0, 9, taken.shape), dtype=dtype)
        added, written = x.numpy().copy(), x.numpy().copy()
        for column, place in zip(source.numpy().T, places, strict=True):
            added[:, place] += column
            written[:, place] = column
        np.testing.assert_array_equal(x.index_add(1, index, source).numpy(), added)
        np.testing.assert_array_equal(x.index_copy(1, index, source).numpy(), written)


@pytest.mark.parametrize("include_self", [True, False])
@pytest.mark.parametrize("fold", ["amax", "amin", "prod"])
def test_an_expanded_index_reduces_whole_rows_as_it_would_their_elements(fold, include_self):
    def both_passes(index):
        x = ct.tensor(draw(7, 3, 7), requires_grad=True)
        source = ct.tensor(draw(12, 3, 7, seed=1).round(), requires_grad=True)
        y = x.scatter_reduce(0, index, source, fold, include_self=include_self)
        return y, *ct.autograd.grad(y, (x, source), ct.tensor(draw(7, 3, 7, seed=2)))

    index = (ct.arange(12) ** 2 % 7).view(-1, 1, 1).expand(-1, 3, 7)
    assert_close(both_passes(index), both_passes(index.contiguous()))


def test_float32_erfinv_is_accurate_up_to_its_poles():
    y = np.float32(np.r_[np.linspace(-0.999, 0.999, 500), 1 - np.geomspace(2**-24, 0.1, 500)])
    expected = [NormalDist().inv_cdf((1 + value) / 2) / 2**0.5 for value in y.tolist()]
    for result in on_each_isa(ct.tensor(y).erfinv):
        np.testing.assert_allclose(result.numpy(), expected, rtol=3e-7)
    ends = ct.tensor([0, 1, -1, 1.5, np.inf, np.nan])
    assert_same(ends.erfinv(), ct.tensor([0, np.inf, -np.inf, np.nan, np.nan, np.nan]))


@pytest.mark.parametrize("scalar", [2, 2.0, ct.tensor(2), ct.tensor(2, dtype=ct.float64)])
def test_a_wide_scalar_beside_operands_of_opposite_layouts(scalar):
    x, y = draw(131, 90), draw(90, 131, seed=1)
    result = ct.tensor(x).T.clamp(ct.tensor(y), scalar)
    np.testing.assert_array_equal(result.numpy(), x.T.clip(y, 2))


@pytest.mark.parametrize("dtype", [ct.float32, ct.float64])
def test_a_decomposed_layer_norm_survives_a_sum_that_overflows(dtype):
    top = ct.finfo(dtype).max
    x = ct.tensor([[top / 2, top / 4] * 3, [top] * 6], dtype=dtype)
    norm = ct.compile(lambda x: ct.nn.functional.layer_norm(x, [6]), decompose=True)
    ct.testing.assert_close(norm(x), ct.tensor([[1, -1] * 3, [0] * 6], dtype=dtype))


@pytest.mark.parametrize("length", [49, 700, 40_001])
@pytest.mark.parametrize("kind", ["float32", "float64", "wide integers", "clustered integers"])
def test_sorting_by_buckets_is_stable(kind, length):
    generator = np.random.default_rng(length)
    if kind.startswith("float"):
        values = generator.standard_normal(length).astype(kind)
    else:
        values = generator.integers(-(2**63), 2**63 - 1, length)
        values >>= generator.integers(64, size=length) if kind.startswith("clustered") else 1
    values[::3] = generator.choice(values[:5], len(values[::3]))
    x = ct.tensor(values)
    np.testing.assert_array_equal(x.argsort().numpy(), np.argsort(values, kind="stable"))
    np.testing.assert_array_equal(x.topk(length // 3).values, np.sort(values)[::-1][: length // 3])


@pytest.mark.parametrize("dim", [0, 1, 2])
def test_the_cumprod_kernel_has_the_bits_of_its_decomposition(dim):
    values = 1 + draw(7, 300, 11) / 4
    values[0, 0, :4] = -0.0, np.inf, np.nan, 1e30
    x = ct.tensor(values)
    assert_same(x.cumprod(dim), x.cumprod(dim, dtype=ct.float32))
    assert_close(x[1:].cumprod(dim), ct.tensor(np.cumprod(values[1:], dim, np.float64)).float())


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("padding_mode", ["zeros", "border"])
@pytest.mark.parametrize("size", [(2, 2), (9, 14)])
def test_the_grid_sample_kernel_follows_its_decomposition(size, padding_mode, align_corners):
    def sample(x):
        return F.grid_sample(x, grid, "bilinear", padding_mode, align_corners).detach()

    points, values = draw(3, 23, 31, 2), draw(3, 4, *size)
    points[0, 0, :7, 0] = points[0, 1, :7, 1] = -1, 1, 0, 1e30, np.inf, -np.inf, np.nan
    points[0, 2, :2] = (1e30, -1e30), (1, 1)
    values[1, 0, 1, 1], values[1, 1, -2, -2] = np.inf, np.nan
    x, grid = ct.tensor(values), ct.tensor(points)
    expected = sample(x.clone().requires_grad_())
    on_each_isa(lambda: assert_close(sample(x), expected, equal_nan=True))
    with profile() as recorded:
        sample(x)
    assert [event.key for event in recorded.events()] == ["grid_sample"]


@pytest.mark.parametrize("options", [{}, {"nan": 0.1, "posinf": 3, "neginf": -np.inf}])
def test_nan_to_num_and_copysign_follow_numpy(options):
    values, signs = draw(30_011), draw(30_011, seed=1)
    values[-6:] = signs[:6] = np.nan, -np.nan, np.inf, -np.inf, -0.0, 1e-42
    x = ct.tensor(values)
    expected = np.nan_to_num(values, **options)
    assert x.nan_to_num(**options).numpy().tobytes() == expected.tobytes()
    assert x.copysign(ct.tensor(signs)).numpy().tobytes() == np.copysign(values, signs).tobytes()
