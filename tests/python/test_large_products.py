"""Products that are large enough for AMX, where the CPU has it. The same holds where it has not."""

import os
import subprocess
import sys

import numpy as np
import pytest

import cotan as ct

pytestmark = pytest.mark.cpu_only
M, K, N = 531, 301, 517


def operands(m=M, k=K, n=N):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape, np.float32) for shape in ((m, k), (k, n))]


def product(a, b):
    return (ct.from_numpy(a) @ ct.from_numpy(b)).numpy()


def assert_accurate(result, a, b, floor=0.0):
    a, b = a.astype(float), b.astype(float)
    assert (abs(result - a @ b) <= 4e-7 * (abs(a) @ abs(b)) + floor).all()


@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
@pytest.mark.parametrize("shape", [(M, K, N), (340, 1100, 1300), (1300, 530, 340), (513, 401, 350)])
def test_each_layout(orders, shape):
    """A transposed left operand is packed if its stride is near a power of 2."""
    a, b = (np.asarray(x, order=order) for x, order in zip(operands(*shape), orders))
    assert_accurate(product(a, b), a, b)


@pytest.mark.parametrize("scales", [(1e-41, 1e30), (1e-22, 1e-20), (1e37, 1e-30), (1e18, 1e18)])
def test_the_whole_range(scales):
    a, b = (x * np.float32(scale) for x, scale in zip(operands(), scales))
    assert_accurate(product(a, b), a, b, floor=K * 2.0**-150)


def test_infinities_and_nans_reach_only_their_own_results():
    a, b = operands()
    a[3, 7], a[M - 1, K - 1], b[11, 40], b[7, 0] = np.inf, np.nan, -np.inf, 0
    with np.errstate(invalid="ignore"):
        expected = np.einsum("ik,kj->ij", a.astype(float), b.astype(float))
    np.testing.assert_allclose(product(a, b), expected, rtol=0, atol=1e-4)


def test_what_float32_holds_is_exact():
    a, identity = operands(M, M)[0], np.eye(M, dtype=np.float32)
    np.testing.assert_array_equal(product(a, identity), a)
    np.testing.assert_array_equal(product(identity, a), a)
    a, b = (np.round(x * scale) for x, scale in zip(operands(), (3000, 10)))
    np.testing.assert_array_equal(product(a, b), a.astype(float) @ b.astype(float))


@pytest.mark.parametrize("order, rows", [("C", M), ("F", 1540)])
def test_a_gram_matrix_is_symmetric(order, rows):
    x = ct.from_numpy(np.asarray(operands(rows)[0], order=order))
    assert ct.equal(x @ x.T, (x @ x.T).T)


@pytest.mark.parametrize("dtype", [ct.float32, ct.bfloat16])
def test_batches_and_biases_on_any_threads(dtype):
    a, b = (ct.from_numpy(x).to(dtype) for x in operands(2 * M, 1700))
    bias, before, results = b[0], ct.get_num_threads(), []
    try:
        for threads in (1, 2, 7):
            ct.set_num_threads(threads)
            batched = a.view(2, M, -1) @ ct.stack([b, b])
            results.append(ct.stack([ct.nn.functional.linear(a, b.T, bias), batched.view(-1, N)]))
    finally:
        ct.set_num_threads(before)
    assert all(ct.equal(results[0], other) for other in results)
    exact = a.double().numpy() @ b.double().numpy()
    expected, rounding = [exact + bias.double().numpy(), exact], ct.finfo(dtype).eps / 2
    np.testing.assert_allclose(results[0].double().numpy(), expected, rtol=rounding, atol=2e-4)


def test_it_can_be_turned_off():
    """Without AMX, the order of the operands does not change the bits."""
    program = (
        "import cotan as ct; a, b = ct.randn(2, 520, 520); assert ct.equal(a @ b.T, (b @ a.T).T)"
    )
    settings = {"COTAN_AMX": "0", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", program], env=os.environ | settings, check=True)
