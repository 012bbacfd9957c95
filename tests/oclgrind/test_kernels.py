"""The GPU kernels, by their various routes, on Oclgrind, which reports races, barriers that only
some threads reach, and accesses out of bounds. `make test-kernels` runs it.

Oclgrind counts as a GPU and takes about 30,000 elements a second, so the shapes are the smallest
that reach a route. The routes depend on the number of compute units, so it runs with few and many.
"""

import math
import os
import re

import pytest

import cotan as ct
import cotan.nn.functional as F
from cotan._C import devices, ops

TOLERANCES = {ct.float64: 1e-9, ct.float32: 2e-5, ct.float16: 4e-3, ct.bfloat16: 3e-2}
HALF_AND_SINGLE = [ct.float32, ct.bfloat16]

# These are read when OpenCL is first used. The path is Debian's.
os.environ.setdefault("OCL_ICD_VENDORS", "/usr/lib/oclgrind/liboclgrind-rt-icd.so")
os.environ.update(
    OCLGRIND_DATA_RACES="1",
    OCLGRIND_CHECK_API="1",
    OCLGRIND_NUM_THREADS="1",
    COTAN_EXACT_DEVICE_MEMORY="1",
    COTAN_CACHE_DIR="",
)


@pytest.fixture(autouse=True)
def no_reports(capfd, monkeypatch, request):
    if "float16" in request.node.name:  # optimized, a pack is an integer too wide for Oclgrind
        monkeypatch.setenv("OCLGRIND_BUILD_OPTIONS", "-cl-opt-disable")
    assert "Oclgrind" in devices.description(devices.open("opencl"))
    ct.manual_seed(0)
    yield
    ct.accelerator.synchronize("opencl")
    reports = re.sub(r"\d+ warnings? generated\.\n", "", capfd.readouterr().err)
    if reports:
        pytest.fail(reports[:2000], pytrace=False)


def moved(x):
    if isinstance(x, list):
        return [moved(item) for item in x]
    return x.to("opencl") if isinstance(x, ct.Tensor) else x


def check(function, *args):
    expected, actual = function(*args), function(*map(moved, args))
    if isinstance(expected, ct.Tensor):
        expected, actual = [expected], [actual]
    for right, got in zip(expected, actual, strict=True):
        assert got.device.type == "opencl"
        rtol = TOLERANCES.get(right.dtype, 0)
        atol = rtol * right.abs().max().item() if rtol and right.numel() else 0
        ct.testing.assert_close(got.cpu(), right, rtol=rtol, atol=atol)


def with_gradients(function):
    def both(*args):
        args = [x.detach().requires_grad_() if isinstance(x, ct.Tensor) else x for x in args]
        y = function(*args)
        weights = (2.0 * ct.arange(y.numel())).cos().to(y.dtype).view(y.shape).to(y.device)
        inputs = [x for x in args if isinstance(x, ct.Tensor)]
        return y.detach(), *ct.autograd.grad(y, inputs, weights)

    return both


def drawn(*shape, dtype=ct.float32):
    return (ct.randn(shape) * (3 if dtype.is_floating_point else 30)).to(dtype)


# ---- Loop programs ----


@pytest.mark.parametrize("dtype", [*TOLERANCES, ct.int8], ids=str)
def test_elementwise(dtype):
    x, y = drawn(37, 72, dtype=dtype), drawn(37, 72, dtype=dtype)
    for view in [
        lambda x: x,
        lambda x: x.flatten()[1:],
        lambda x: x.flatten()[:-1],
        lambda x: x[:, :67],
        lambda x: x[::2, ::3],
        lambda x: x[-1, -1],
    ]:
        check(lambda x, y, view=view: view(x) + view(y), x, y)
    check(ct.add, x, y[0])
    check(ct.add, x, y[:, :1])
    check(lambda x, y: x + y.T, drawn(71, 75, dtype=dtype), drawn(75, 71, dtype=dtype))
    check(lambda x: x.clone().add_(x), x)
    check(lambda x: x.permute(*range(9, -1, -1)).contiguous(), drawn(*[2] * 10, dtype=dtype))


@pytest.mark.parametrize("dtype", [*HALF_AND_SINGLE, ct.int64], ids=str)
def test_reductions(dtype):
    for shape, dim in [
        ((1,), 0),
        ((300, 3), 1),
        ((9, 130), 1),
        ((3, 1999), 1),
        ((40001,), 0),
        ((3, 1100), 0),
        ((70, 37), 0),
        ((4400, 3), 0),
        ((600, 72), 0),
        ((5, 7, 9), (0, 2)),
        ((5, 7, 9), 1),
    ]:
        x = drawn(*shape, dtype=dtype)
        check(ct.sum, x, dim)
        if dtype == ct.float32:
            check(ct.amax, x, dim)
    check(ct.any, drawn(5, 300) > 8, 1)


def test_integer_division():
    x = drawn(1500, dtype=ct.int64)
    check(ct.floor_divide, x, x.abs() + 1)


# ---- Along lines ----

ROWS = [(1, 1), (300, 3), (5, 64), (3, 499), (2, 2048), (1, 4099), (1, 12400), (1, 12401)]
COLUMNS = [(3, 14, 14), (1, 100, 35), (1, 1700, 3), (1, 7000, 2)]
ALONG = {
    "logsumexp": ct.logsumexp,
    "softmax": ct.softmax,
    "log_softmax": ct.log_softmax,
    "normalize": lambda x, dim: F.normalize(x, dim=dim),
}


@pytest.mark.parametrize("name", ALONG)
def test_lines(name):
    for shape in ROWS[1:] + COLUMNS:
        check(with_gradients(ALONG[name]), drawn(*shape), 1)


@pytest.mark.parametrize("dtype", [ct.float16, ct.float64], ids=str)
def test_lines_of_other_widths(dtype):
    for shape in ROWS + COLUMNS[:2]:
        check(ops.l2_normalize_with_norm, drawn(*shape, dtype=dtype), 1, 0.25)


@pytest.mark.parametrize("dtype", HALF_AND_SINGLE, ids=str)
def test_layer_norm(dtype):
    normalized = with_gradients(lambda x, w, b: F.layer_norm(x, w.shape, w, b))
    for rows, length in [(70, 3), (9, 128), (3, 499), (1, 4099), (1, 4104)]:
        check(normalized, drawn(rows, length, dtype=dtype), *drawn(2, length, dtype=dtype))


# ---- Many tensors ----

SIZES = [2500, 0, 1, 3, 4096, 2049, *range(1, 20)]


def test_norms_of_many_tensors():
    tensors = [drawn(size) for size in [17001, *SIZES]]
    check(lambda tensors: ops.tensor_norms(tensors, 2, ct.float64).float(), tensors)


@pytest.mark.parametrize("rule", ["Adamax", "AdamW", "NAdam", "SGD"])
def test_updates(rule):
    def step(values, grads):
        params = [ct.nn.Parameter(value.clone()) for value in values]
        for param, grad in zip(params, grads):
            param.grad = grad
        getattr(ct.optim, rule)(params, lr=0.1).step()
        return [param.detach() for param in params]

    check(step, *([drawn(size) for size in SIZES] for _ in range(2)))


@pytest.mark.parametrize("dtype", [ct.int8, ct.int16, ct.float32], ids=str)
def test_joining(dtype):
    check(ct.cat, [drawn(5, length, dtype=dtype) for length in (3, 1, 2000)], 1)
    check(ct.stack, [drawn(3, 16, dtype=dtype) for _ in range(40)], 1)


# ---- Products and windows ----


@pytest.mark.parametrize("dtype", [ct.float32, ct.float64], ids=str)
def test_products(dtype):
    for rows, depth, columns in [(3, 5, 7), (2, 700, 3), (65, 33, 125), (32, 259, 33)]:
        a, b = drawn(rows, depth, dtype=dtype), drawn(depth, columns, dtype=dtype)
        check(F.linear, a, b.T.contiguous(), drawn(columns, dtype=dtype))
        if dtype == ct.float32:
            check(ct.matmul, a.T.contiguous().T, b)
    check(ct.matmul, drawn(2, 1, 5, 6, dtype=dtype), drawn(3, 6, 4, dtype=dtype))


@pytest.mark.parametrize(
    ("images", "weight", "stride", "padding", "groups"),
    [
        ((2, 4, 9, 8), (6, 2, 3, 2), 2, 1, 2),
        ((3, 1, 11, 11), (3, 1, 3, 3), 1, 1, 1),
        ((2, 8, 8, 8), (29, 8, 3, 3), 1, 1, 1),
        ((2, 46, 8, 8), (45, 46, 1, 1), 1, 0, 1),
    ],
    ids=["direct", "sliced", "patches", "pointwise"],
)
def test_convolutions(images, weight, stride, padding, groups):
    operands = drawn(*images), drawn(*weight), drawn(weight[0])
    check(with_gradients(F.conv2d), *operands, stride, padding, 1, groups)


def test_pooling():
    x = drawn(2, 3, 13, 17)
    check(with_gradients(F.max_pool2d), x, 3, 2, 1, 2, True)
    check(with_gradients(F.avg_pool2d), x, 3, 2, 1, True)
    for size in (1, (2, 1), (5, 20)):
        check(with_gradients(F.adaptive_avg_pool2d), x, size)


# ---- The other primitives ----


def test_indexing():
    for count in (5, 300):
        index = ct.randint(7, (count,))
        for table in (drawn(7, 8), drawn(7, 3), drawn(7, 3, dtype=ct.int64)):
            check(ct.index_select, table, 0, index)
            check(ct.index_add, table, 0, index, table[index])
        check(lambda x, i: x[i, -i], drawn(7, 7), index)
        check(ct.scatter, drawn(7), 0, index, drawn(count))
        check(ops.fold_at, drawn(7), index, drawn(count), "amax", False)


def test_sorting():
    for shape, count in [((37, 5, 2), None), ((1, 2100, 1), None), ((1, 1100, 2), 3)]:
        check(ops.sort_order, drawn(*shape), 1, False, count)
    check(ct.searchsorted, drawn(3, 50).sort().values, drawn(3, 100))


def test_scans():
    for shape in [(3, 7, 2), (2, 1100, 1), (1, 131, 3)]:
        x = drawn(*shape)
        check(ct.cumsum, x, 1)
        check(lambda x: x.cumsum(1, dtype=ct.int16), x.to(ct.int16))
        check(ct.cummax, x, 1)
        check(ct.argmin, x, 1)
        check(ct.nonzero, x > 1)
        check(ops.linear_scan, x[:, 1:].tanh(), x, 1, True)
    check(ct.argmax, drawn(2500), 0)


def test_drawing():
    key = ct.tensor([7, 3])
    for dtype in (ct.float32, ct.float64):
        check(ops.random_uniform, key, [1031], dtype)
        check(ops.random_normal, key, [1031], dtype)
    check(ops.random_mask, key, [1031], 0.3)
    check(ops.random_integers, key, [300], -3, 9)
    check(ops.random_poisson, ct.rand(300).double() * 50, key)
    check(ops.random_gamma, ct.rand(300).double() * 5, key)
    for replacement in (False, True):
        check(ops.pick_categories, ct.rand(2, 2500), ct.rand(2, 9).double(), replacement)


def test_rare_functions():
    check(ct.hypot, drawn(20, 15), drawn(15))
    check(ct.erfinv, drawn(300).tanh() * math.sqrt(0.5))


@pytest.mark.parametrize("shape", [(70, 3, 3), (2, 19, 19)], ids=str)
def test_linear_systems(shape):
    a, b = drawn(*shape, dtype=ct.float64), drawn(*shape[:2], 2, dtype=ct.float64)
    check(ct.linalg.solve, a, b)
    check(ct.linalg.lu, a)
    check(ops.cofactors, a)
    check(ct.linalg.cholesky, a @ a.mT + ct.eye(shape[1]))


# ---- Fused loops, in an arena that is reused ----


@pytest.mark.parametrize("dtype", HALF_AND_SINGLE, ids=str)
def test_a_compiled_step(dtype):
    def loss(x, w, table):
        h = F.gelu(F.batch_norm(x @ w, None, None, training=True))
        heads = (h + table[ct.arange(12, device=x.device) % 5]).view(2, 6, 2, 8).transpose(1, 2)
        y = F.scaled_dot_product_attention(heads, heads, heads, is_causal=True).reshape(12, 16)
        return F.cross_entropy(y, ct.arange(12, device=x.device))

    operands = (drawn(*shape, dtype=dtype) / 9 for shape in [(12, 7), (7, 16), (5, 16)])
    check(ct.compile(with_gradients(loss)), *operands)
