"""What a plug-in gets by decomposition, against the CPU's own kernels, on hard inputs."""

import math

import numpy as np
import pytest

import cotan as ct
import cotan.nn.functional as F
from cotan._C import ops
from cotan._nested import leaves, map_leaves

pytestmark = pytest.mark.usual_devices("toy")

inf, nan = math.inf, math.nan
FLOATS = [ct.float16, ct.bfloat16, ct.float32, ct.float64]
SIZES = [0, 5e-324, 1e-300, 1e-40, 1e-9, 0.1, 0.5, 0.999999, 1, 1.5, 2, 3, 7.25, 11.9, 24.9, 25.1]
SIZES += [26.5, 40.5, 170.5, 710, 1e9, 1e30, 1e200, 1.7e308, inf]
UNARY = ["asinh", "acosh", "lgamma", "digamma", "erfcx", "erfinv", "ndtri", "log_ndtr"]
UNARY += ["i0", "i1", "i0e", "i1e", "sigmoid", "sign", "relu"]
HARD = [*SIZES, *(-float(size) for size in SIZES), nan]


def assert_same(function, device, *args, rtol=0.0, atol=0.0):
    """With no tolerance, the signs of zeros must agree too."""
    moved = map_leaves(lambda x: x.to(device) if isinstance(x, ct.Tensor) else x, args)
    results = [leaves(function(*given), ct.Tensor) for given in (moved, args)]
    for actual, expected in zip(*results, strict=True):
        assert actual.device == device
        ct.testing.assert_close(actual.cpu(), expected, rtol=rtol, atol=atol, equal_nan=True)
        if not rtol and not atol:
            assert ct.equal(
                actual.cpu().signbit() & (expected == 0), expected.signbit() & (expected == 0)
            )


def hard(dtype=ct.float64):
    return ct.tensor(HARD, dtype=ct.float64).to(dtype)


def with_ties(*shape, dtype=ct.float32):
    choices = ct.tensor([0.0, -0.0, 1, 1, 2, -3, 4, inf, -inf, -inf, nan])
    return choices[ct.randint(len(choices) if dtype in FLOATS else 7, shape)].to(dtype)


@pytest.mark.parametrize("dtype", [ct.float32, ct.float64])
@pytest.mark.parametrize(
    "name",
    UNARY,
)
def test_functions_of_one(name, dtype, device):
    x = ct.cat([hard(dtype), ct.linspace(-30, 30, 401, dtype=dtype), ct.rand(99, dtype=dtype)])
    atol = 2e-14 if name in ("lgamma", "digamma") else ct.finfo(dtype).tiny
    assert_same(getattr(ops, name), device, x, rtol=64 * ct.finfo(dtype).eps, atol=atol)


@pytest.mark.parametrize("order", [1, 2, 9, 25])
@pytest.mark.parametrize("name", ["polygamma", "bessel_i", "scaled_bessel_i"])
def test_functions_with_an_order(name, order, device):
    x = ct.cat([hard(), ct.tensor([24.5 + order**2, 25.5 + order**2, -3.3]).double()])
    assert_same(getattr(ops, name), device, x, order, rtol=1e-12, atol=1e-300)


@pytest.mark.parametrize("function", [F.silu, F.gelu, lambda x: F.gelu(x, approximate="tanh")])
def test_activations_and_their_slopes_reach_their_limits(function, device):
    def with_slope(x):
        x = x.clone().requires_grad_()
        return function(x).detach(), ct.autograd.grad(function(x).sum(), x)

    assert_same(with_slope, device, hard(), rtol=1e-12, atol=1e-300)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("function", [ct.nextafter, ct.copysign, ct.remainder, ct.floor_divide])
def test_exact_functions_of_two(function, dtype, device):
    assert_same(function, device, hard(dtype)[:, None], hard(dtype))


@pytest.mark.parametrize("function", [ct.hypot, ops.zeta])
def test_rounded_functions_of_two(function, device):
    assert_same(function, device, hard()[:, None], hard(), rtol=1e-13, atol=1e-320)


@pytest.mark.parametrize("function", [ct.gcd, ct.remainder, ct.floor_divide, ct.fmod])
def test_the_ends_of_int64(function, device):
    fibonacci = [4660046610375530309, 7540113804746346429]  # the most steps for Euclid
    x = ct.tensor([*fibonacci, -(2**63), 2**63 - 1, -1, 1, -18, 12])
    assert_same(function, device, ct.cat([x, x[:1] * 0])[:, None], x)


@pytest.mark.parametrize("dtype", [ct.float32, ct.bfloat16, ct.int8, ct.bool])
@pytest.mark.parametrize("length", [1, 2, 7, 32, 133])
def test_searches_break_ties_alike(length, dtype, device):
    def search(x, dim):
        found = [x.sort(dim), x.sort(dim, descending=True), x.topk(min(length, 3), dim)]
        return *found, x.argmax(dim), x.argmin(dim), x.cummax(dim), x.cummin(dim), x.nonzero()

    x = with_ties(length, 5, dtype=dtype)
    assert_same(search, device, x, 0)
    assert_same(search, device, x.T, 1)
    for right in False, True:
        lines = x.T.sort().values
        assert_same(lambda a, b: ct.searchsorted(a, b, right=right), device, lines, x.T)  # noqa: B023


def test_running_products_overflow_only_where_the_results_do(device):
    lines = [[0] + [1e200] * 8, [1e-300, 1e200, 1e200] * 2 + [1e-200, 3, -1], [2, 3, inf] * 3]
    lines += [[1, 0, 2, 3, 4, inf, 1, 1, 1], [1, 2, 3, nan, 1, 1, 1, 1, 1], [-0.0, 2, -3] * 3]
    assert_same(ct.cumprod, device, ct.tensor(lines, dtype=ct.float64), 1, rtol=1e-14)
    assert_same(ct.cumprod, device, ct.tensor([0.0] + [2.0] * 3000), 0)
    assert_same(ct.cumprod, device, ct.arange(1, 40), 0)
    assert_same(ct.cumsum, device, ct.full((5000,), 0.1), 0, rtol=2e-7)


@pytest.mark.parametrize("dtype", [ct.float32, ct.int64])
@pytest.mark.parametrize(
    "window", [(2, 2, 0, 1), (3, 2, 1, 1), (2, 1, 1, 3), ((1, 3), 2, (0, 1), 2)]
)
def test_max_pooling_picks_alike(window, dtype, device):
    for shape in (2, 3, 7, 6), (9, 2, 5):
        assert_same(ops.max_pool2d, device, with_ties(*shape, dtype=dtype), *window, True)


@pytest.mark.parametrize("reduce", ["prod", "amax", "amin"])
@pytest.mark.parametrize("include_self", [False, True])
def test_folds(reduce, include_self, device):
    def fold(x, index, source):
        return x.scatter_reduce(0, index, source, reduce, include_self=include_self)

    assert_same(fold, device, with_ties(40), ct.randint(30, (90,)), with_ties(90), rtol=1e-7)


DRAWS = {
    "rand": ct.rand_like,
    "rand64": lambda x: ct.rand_like(x.double()),
    "dropout": lambda x: F.dropout(x, 0.3),
    "randint": lambda x: ct.randint(-5, 1000, x.shape, device=x.device),
    "all of int64": lambda x: ct.randint(-(2**63), 2**63 - 1, x.shape, device=x.device),
    "randperm": lambda x: ct.randperm(50, device=x.device),
    "with replacement": lambda x: ct.multinomial(x, 40, replacement=True),
    "without": lambda x: ct.multinomial(x, 9),
}


def seeded(draw):
    def call(x):
        ct.manual_seed(2**63 + 12345678901)
        return draw(x), draw(x)

    return call


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_draws_have_the_cpus_bits(draw, device):
    assert_same(seeded(draw), device, ct.randn(7, 61).relu())


@pytest.mark.parametrize("dtype", [ct.float32, ct.float64])
def test_normal_draws_differ_only_by_rounding(dtype, device):
    tolerance = 16 * ct.finfo(dtype).eps
    assert_same(seeded(ct.randn_like), device, ct.empty(1001, dtype=dtype), atol=tolerance)


def test_lengths_and_positions_may_stay_on_the_cpu(device):
    scores, targets = ct.randn(6, 2, 4).log_softmax(2), ct.tensor([[1, 2], [3, 0]])
    lengths = ct.tensor([6, 5]), ct.tensor([2, 1])
    assert_same(lambda x: F.ctc_loss(x, targets, *lengths), device, scores, rtol=1e-5)
    assert_same(lambda x: x.index_put((lengths[1],), x[:2]), device, scores)
    assert_same(lambda x: (x[lengths[1]], x[np.array([1, 0])], x[scores > -1]), device, scores)
