"""The inputs that break other frameworks, in graphs. test_numerics.py has more of each kind."""

import math

import numpy as np
import pytest

import cotan as ct
import cotan.nn.functional as F
from cotan import nn
from cotan.testing._arrays import to_array
from cotan.testing._check_op import MODES

INF = math.inf
ROOT_HALF = 0.5**0.5
TOLERANCES = {ct.float64: 1e-13, ct.float32: 1e-6, ct.float16: 1e-3, ct.bfloat16: 8e-3}


@pytest.fixture(params=["compiled", "decomposed", "unfused"])
def compiler(request):
    return MODES[request.param]


def expect(found, expected):
    """Only relative errors pass, so a zero must be exact."""
    values = to_array(found).astype(np.float64)
    np.testing.assert_allclose(values, expected, TOLERANCES[found.dtype], equal_nan=False)


def leaf(values):
    return ct.tensor(values, dtype=ct.float32, requires_grad=True)


def first_of_masked_rows(b):
    return (b + ct.tensor([[0, 0], [-INF, -INF]], dtype=b.dtype)).logsumexp(1)[0]


def first_unit(x):
    return F.normalize(x, dim=0, eps=0)[0]


EVERY_FLOAT = [
    (ct.logsumexp, [-INF, -INF], -INF, [0, 0]),
    (ct.logsumexp, [INF, 1], INF, [1, 0]),
    (first_of_masked_rows, [0, 0], math.log(2), [0.5, 0.5]),
    (lambda x: x.softmax(0)[0], [-INF, -INF], 0, [0, 0]),
    (ct.norm, [0, 0], 0, [0, 0]),
    (lambda x: x.norm(20), [100, 100], 100 * 2 ** (1 / 20), [2 ** (-19 / 20)] * 2),
]


@pytest.mark.parametrize(
    ("function", "values", "result", "slope", "dtype"),
    [
        *((*row, dtype) for row in EVERY_FLOAT for dtype in TOLERANCES),
        (ct.logsumexp, [-1e9, -1e9], -1e9, [0.5, 0.5], ct.float32),
        (ct.logsumexp, [300, 300], 300 + math.log(2), [0.5, 0.5], ct.bfloat16),
        (lambda x: x.log_softmax(0)[0], [-1e9, -1e9], -math.log(2), [0.5, -0.5], ct.float32),
        (ct.logsumexp, [0] * 2**16, 16 * math.log(2), 2**-16, ct.float16),
        (ct.norm, [3e20, 4e20], 5e20, [0.6, 0.8], ct.float32),
        (ct.norm, [3e-30, 4e-30], 5e-30, [0.6, 0.8], ct.float32),
        (ct.norm, [3e200, 4e200], 5e200, [0.6, 0.8], ct.float64),
        (first_unit, [3e20, 4e20], 0.6, [0.128e-20, -0.096e-20], ct.float32),
    ],
)
def test_extreme_values_and_their_slopes(compiler, function, values, result, slope, dtype):
    x = ct.tensor(values, dtype=dtype)
    for both in (compiler(ct.value_and_grad(function)), ct.value_and_grad(compiler(function))):
        value, gradient = both(x)
        expect(value, result)
        expect(gradient, slope)


def test_long_sums(compiler):
    reduce = compiler(lambda x: (x.norm(1), x.norm(2), (x * 2).sum(), x.mean()))
    expect(ct.stack(reduce(ct.full((2**22,), 0.1))), [419_430.4, 204.8, 838_860.8, 0.1])
    expect(ct.stack(reduce(ct.full((2**16,), 0.25).half())), [2**14, 64, 2**15, 0.25])


def test_normalizing_halves_that_are_huge_or_zero(compiler):
    normalize = compiler(F.normalize)
    expect(normalize(ct.tensor([[6e4, 6e4], [0, 0]]).half()), [[ROOT_HALF] * 2, [0, 0]])


def test_the_hessian_of_normalize_at_the_origin(compiler):
    slope = ct.grad(lambda x: F.normalize(x, dim=0).sum())
    for i in range(3):
        expect(compiler(ct.grad(lambda x, i: slope(x)[i]))(ct.zeros(3), i), 0)


def test_a_fused_chain_rounds_halves_after_each_op(compiler):
    x = ct.tensor([2048, 6e4]).half()
    assert compiler(lambda x: ((x + 1) - x, x * 2 / 2))(x)[0].tolist() == [0, 0]
    assert compiler(lambda x: x * 2 / 2)(x).tolist() == [2048, INF]


def test_no_identity_hides_an_infinity_or_a_sign(compiler):
    x = ct.tensor([INF, math.nan, -0.0])
    zero, same, shifted = compiler(lambda x: (x * 0, x - x, x + 0))(x)
    assert zero.isnan().tolist() == same.isnan().tolist() == [True, True, False]
    assert math.copysign(1, shifted[2].item()) == 1


@pytest.mark.parametrize("kind", [ct.optim.Adam, ct.optim.Adamax])
def test_the_state_for_halves_is_float32(compiler, kind):
    param = nn.Parameter(ct.ones(2).half())
    optimizer = kind([param], lr=0.125)

    @compiler
    def step():
        param[1].backward()
        optimizer.step()

    step()
    assert param.tolist() == [1, 0.875]
    assert {value.dtype for value in optimizer.state[param].values()} == {ct.float32}


def test_the_branch_not_taken_adds_no_nan(compiler):
    def root_if_positive(x):
        return x.sqrt() if x > 0 else x

    for slope in (compiler(ct.grad(root_if_positive)), ct.grad(compiler(root_if_positive))):
        assert [slope(ct.tensor(x)).item() for x in (-1.0, 4.0)] == [1, 0.25]


def test_a_parameter_of_the_branch_not_taken_does_not_move(compiler):
    left, right = leaf(1), leaf(1)
    optimizer = ct.optim.AdamW([left, right], lr=0.25, weight_decay=0.5, eps=0)

    @compiler
    def step(x):
        optimizer.zero_grad()
        (left * x if x > 0 else right * x).backward()
        optimizer.step()

    # With a constant gradient, a step decays by 1/8 and then moves by 1/4.
    step(ct.tensor(2.0))
    assert (left.grad.item(), right.grad, right.item()) == (2, None, 1)
    expect(left, 5 / 8)
    step(ct.tensor(-2.0))
    assert (left.grad, right.grad.item()) == (None, -2)
    expect(ct.stack([left, right]), [5 / 8, 9 / 8])
    assert step.trace_count == 1


@pytest.mark.parametrize("inside", range(4))
def test_a_loop_differentiates_from_one_trace(compiler, inside):
    def square_until_large(x):
        while x < 10:
            x = x * x
        return x

    function = square_until_large
    for order, expected in enumerate([[16, 20], [32, 1], [48, 0], [48, 0]]):
        if order == inside:
            function = compiled = compiler(function)
        assert [function(ct.tensor(x)).item() for x in (2.0, 20.0)] == expected
        if order == inside:
            assert compiled.trace_count == 1
        function = ct.grad(function)


def test_two_derivatives_from_outside(compiler):
    x = leaf(0)
    (slope,) = ct.autograd.grad(compiler(lambda x: 3 * ct.exp(2 * x))(x), x, create_graph=True)
    assert (slope.item(), ct.autograd.grad(slope, x)[0].item()) == (6, 12)


def test_two_calls_before_one_backward(compiler):
    w = leaf(7)
    f = compiler(lambda x: w * x)
    (f(ct.tensor(1.0)) + 2 * f(ct.tensor(2.0))).backward()
    assert w.grad.item() == 5


@pytest.mark.parametrize("make", [float, ct.tensor])
def test_a_capture_that_changes(compiler, make):
    k = [make(1.0)]
    scale = compiler(lambda x: x * k[0])
    assert scale(ct.tensor(3.0)).item() == 3
    k[0] = make(2.0)
    assert scale(ct.tensor(3.0)).item() == 6


def test_eval_after_a_call_in_training(compiler):
    net = nn.Sequential(nn.Dropout(0.5))
    compiled, ones = compiler(net), ct.ones(64)
    assert set(compiled(ones).tolist()) == {0, 2}
    net.eval()
    assert set(compiled(ones).tolist()) == {1}


def test_a_gradient_by_a_global_that_is_also_the_argument(compiler):
    w = ct.tensor([3.0], requires_grad=True)
    assert compiler(lambda x: 2 * ct.autograd.grad((x * x).sum(), w)[0])(w).tolist() == [12]


def test_aliasing_that_changes(compiler):
    @compiler
    def write_and_read(a, b):
        a.add_(10)
        return b * 1

    assert write_and_read(ct.zeros(2), ct.zeros(2)).tolist() == [0, 0]
    u = ct.zeros(3)
    assert (write_and_read(u[:2], u[1:]).tolist(), u.tolist()) == ([10, 0], [10, 10, 0])
    assert write_and_read(ct.zeros(2), ct.zeros(2)).tolist() == [0, 0]


@pytest.mark.cpu_only
def test_a_read_only_array_is_not_written(compiler):
    array, add = np.zeros(2, np.float32), compiler(lambda x: x.add_(1))
    array.flags.writeable = False
    assert add(ct.zeros(2)).tolist() == [1, 1]
    with pytest.raises(RuntimeError, match="read-only"):
        add(ct.from_numpy(array))
    assert not array.any()


def test_a_size_that_is_too_large_is_an_error(compiler):
    with pytest.raises((ValueError, MemoryError)):
        compiler(lambda: ct.empty(2**32, 2**32))()
    with pytest.raises((ValueError, MemoryError)):
        compiler(lambda x: x.expand(2**50).cumsum(0)[-1])(ct.ones(1))


@pytest.mark.parametrize(
    "use",
    [
        lambda x, i: F.embedding(i, x),
        lambda x, i: x.gather(0, i[:, None]),
        lambda x, i: x[i],
        lambda x, i: x[i[-1]],
        lambda x, i: x.__setitem__(i, 1),
        lambda x, i: F.one_hot(i, 3),
        lambda x, i: F.cross_entropy(x[:2], i),
    ],
)
def test_an_index_out_of_range_is_an_error(compiler, use):
    use, x = compiler(use), ct.zeros(3, 3)
    use(ct.zeros(3, 3), ct.tensor([0, 2]))
    for position in (3, -4, 2**63 - 1):
        with pytest.raises(IndexError, match=f"index {position} is out of bounds"):
            use(x, ct.tensor([0, position]))
    assert not x.any()


@pytest.mark.parametrize("divide", [ct.floor_divide, ct.remainder, ct.fmod])
def test_integer_division_by_zero_is_an_error_only_on_the_path_taken(compiler, divide):
    @compiler
    def f(a, b, wanted):
        return divide(a + 1, b) * 2 + divide(a, 0) if wanted else a

    assert f(ct.tensor(7), ct.tensor(0), ct.tensor(False)).item() == 7
    with pytest.raises(ZeroDivisionError):
        f(ct.tensor(7), ct.tensor(0), ct.tensor(True))
