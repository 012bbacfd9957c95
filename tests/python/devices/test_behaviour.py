"""Norms, Adamax, branches, effects and logsumexp on a device, in each mode and float dtype."""

import numpy as np
import pytest

import cotan as ct
from cotan import nn
from cotan.testing import check_op
from cotan.testing._arrays import rounded, to_array

TOLERANCES = {ct.float64: 1e-12, ct.float32: 2e-6, ct.float16: 2e-3, ct.bfloat16: 1.6e-2}

pytestmark = [
    pytest.mark.usual_devices("toy"),
    pytest.mark.parametrize("dtype", TOLERANCES, ids=str),
]


@pytest.fixture
def make(device, dtype):
    return lambda values: ct.tensor(values, dtype=dtype, device=device)


def sample(*shape):
    return np.random.default_rng(1).uniform(-1, 1, shape)


@pytest.mark.parametrize(
    ("shape", "dim"),
    [((3, 4, 5), -1), ((3, 4, 5), 1), ((3, 4, 5), (0, 2)), ((3, 4), None), ((), None)],
)
def test_logsumexp(device, dtype, shape, dim):
    check_op(
        lambda x: ct.logsumexp(x, axis=dim),
        lambda x: np.log(np.exp(x).sum(dim)),
        [np.asarray(sample(*shape))],
        dtypes=dtype,
        devices=device,
    )


def test_gradients_flow_through_the_out_of_logsumexp(mode, make, dtype):
    x, out = make([[0, 0], [3, 3]]).requires_grad_(), make([0]).requires_grad_()
    mode(ct.logsumexp)(x, 1, out=out)
    out.sum().backward()
    np.testing.assert_allclose(to_array(out), np.log(2) + np.array([0, 3]), TOLERANCES[dtype])
    np.testing.assert_allclose(to_array(x.grad), np.full((2, 2), 0.5), TOLERANCES[dtype])


def test_logsumexp_in_a_program_built_by_hand(device, dtype):
    if dtype is ct.bfloat16:
        pytest.skip("NumPy, which feeds a program, has no bfloat16")
    values = sample(4, 6).astype(dtype.name)
    program = ct.static.Program()
    with ct.static.program_guard(program):
        y = ct.static.data("x", [4, 6], dtype.name).logsumexp([0, 1], True)
    (found,) = ct.static.Executor(device).run(program, feed={"x": values}, fetch_list=[y])
    expected = np.log(np.exp(values.astype(np.float64)).sum(keepdims=True))
    np.testing.assert_allclose(found, expected, TOLERANCES[dtype])


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_l2_normalize_and_its_norm(device, dtype, axis):
    def reference(x):
        norm = np.sqrt(np.square(x).sum(axis, keepdims=True) + 1e-8)
        return x / norm, norm

    check_op(
        lambda x: ct.l2_normalize(x, axis, 1e-8, return_norm=True),
        reference,
        [sample(4, 3, 5)],
        dtypes=dtype,
        devices=device,
    )


@pytest.mark.parametrize("order", [1, 2, 3.14, "inf"])
def test_the_norms_of_gradients(mode, make, order):
    module = nn.ParameterDict({name: nn.Parameter(make([1, 1])) for name in "abc"})
    module["a"].grad, module["b"].grad = make([-3, 4]), make([1.5, -12])
    parts = {"/a": [3, 4], "/b": [1.5, 12], "_total": [3, 4, 1.5, 12]}
    expected = {
        f"grad_{float(order)}_norm{key}": np.linalg.norm(values, float(order))
        for key, values in parts.items()
    }
    assert mode(ct.grad_norm)(module, order, digits=None) == pytest.approx(expected, 1e-6)


def test_adamax_follows_its_rule_in_each_group(mode, make, dtype):
    rates, slopes = np.array([[0.125], [0.25]]), rounded(sample(6, 2, 3), dtype)
    params = [nn.Parameter(make([1, -2, 0.5])) for _ in rates]
    optimizer = ct.optim.Adamax([{"params": [p], "lr": lr} for p, (lr,) in zip(params, rates)])

    @mode
    def step(slope):
        optimizer.zero_grad()
        (ct.stack(params) * slope).sum().backward()
        optimizer.step()

    weights, mean, peak = np.array([[1, -2, 0.5]] * 2), 0, 0
    for count, slope in enumerate(slopes, 1):
        step(make(slope))
        mean, peak = 0.9 * mean + 0.1 * slope, np.maximum(0.999 * peak, abs(slope) + 1e-8)
        weights = rounded(weights - rates / (1 - 0.9**count) * mean / peak, dtype)
    means = ct.stack([optimizer.state[param]["exp_avg"] for param in params])
    assert means.device == params[0].device
    np.testing.assert_allclose(to_array(means), mean, atol=min(TOLERANCES[dtype], 1e-6))
    np.testing.assert_allclose(to_array(ct.stack(params)), weights, atol=2 * TOLERANCES[dtype])


class Squarer(nn.Module):
    def __init__(self, start):
        super().__init__()
        self.latest = nn.Parameter(start)

    def forward(self, x, limit):
        ct.assign(self.latest, x)
        if self.latest > limit:
            x = x * x
            ct.assign(self.latest, x)
            ct.print("squared")
            if self.latest > limit:
                x = ct.add_n([x, self.latest])
                ct.assign(self.latest, x)
        return x


@pytest.mark.parametrize(
    ("x", "limit", "expected"),
    [(9, 6, [162, 324, 0, 18]), (0.5, 0.375, [0.25, 18, 0, 0]), (2, 6, [2, 18, 0, 0])],
)
def test_branches_that_assign_and_print(mode, make, capsys, x, limit, expected):
    module = Squarer(make([3]))
    both = mode(ct.value_and_grad(module, (0, 1), [module.latest]))
    value, (by_inputs, by_params) = both(make([x]), make([limit]), cotangent=make([18]))
    assert [each.item() for each in (value, *by_inputs, *by_params)] == expected
    assert module.latest.item() == expected[0]
    assert capsys.readouterr().out == ("squared\n" if x > limit else "")


@pytest.mark.parametrize(("x", "expected"), [(2, [16, 32, 48]), (20, [20, 1, 0])])
def test_a_loop_and_two_of_its_derivatives(mode, make, x, expected):
    def grow(x):
        while x < 10:
            x = x * x
        return x

    functions = grow, ct.grad(grow), ct.grad(ct.grad(grow))
    assert [mode(each)(make(x)).item() for each in functions] == expected


@pytest.mark.parametrize(("x", "slope"), [(3, 15), (-3, 1)])
def test_a_module_with_a_derivative_of_its_own(mode, make, x, slope):
    class Own(nn.Module):
        def forward(self, x):
            return x * x

        def bprop(self, x, out, dout):
            return (5 * x * dout if x > 0 else dout,)

    assert mode(ct.grad(Own()))(make([x])).item() == slope
