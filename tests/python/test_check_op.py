"""check_op passes what is right, and names what is wrong."""

import numpy as np
import pytest

import cotan as ct
from cotan.testing import check_op

FLOATS = ["float64", "float32", "float16", "bfloat16"]
# How large a relative fault in a derivative must be caught, in each dtype.
FAULTS = {"float64": 1e-4, "float32": 1e-3, "float16": 0.1, "bfloat16": 0.5}


def sample(*shape, seed=0):
    return np.asarray(np.random.default_rng(seed).uniform(0.5, 2, shape))


def with_slope(value, slope):
    """A function that computes `value`, and whose backward pass is `slope(x, dout)`."""

    class Custom(ct.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return value(x)

        @staticmethod
        def backward(ctx, dout):
            return slope(*ctx.saved_tensors, dout)

    return Custom.apply


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (1,), (3, 5), (211,)])
def test_a_right_function_passes(shape):
    x, y = sample(*shape), sample(*shape, seed=1)
    check_op(lambda a, b: a.sin() * b / a, lambda a, b: np.sin(a) * b / a, [x, y], dtypes=FLOATS)
    check_op(with_slope(ct.sin, lambda x, d: d * x.cos()), np.sin, [x], dtypes=FLOATS)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_scale_of_the_data_hides_nothing(scale):
    x = sample(5) * scale
    check_op(ct.log, np.log, [x], dtypes=FLOATS[:2])
    with pytest.raises(AssertionError, match="wrong values"):
        check_op(lambda x: x * x * 1.001, np.square, [x])
    with pytest.raises(AssertionError, match="first derivative"):
        check_op(with_slope(ct.square, lambda x, d: 2.002 * x * d), np.square, [x])
    with pytest.raises(AssertionError, match="second derivative by input 0"):
        check_op(with_slope(ct.square, lambda x, d: 2 * x.detach() * d), np.square, [x])


@pytest.mark.parametrize(("dtype", "factor"), list(zip(FLOATS, [1 + 1e-11, 1 + 2e-5, 1.01, 1.05])))
def test_wrong_values(dtype, factor):
    with pytest.raises(AssertionError, match=f"in {dtype}: output 0 has wrong values"):
        check_op(lambda x: x.exp() * factor, np.exp, [sample(4)], dtypes=dtype, order=0)


@pytest.mark.parametrize("wrong", [7.0, np.nan, np.inf])
def test_the_message_gives_the_wrong_element(wrong):
    def spoiled(x):
        y = x.clone()
        y[1, 2] = wrong
        return y

    with pytest.raises(AssertionError, match=rf"spoiled.*1 of 12 .* at \[1, 2\]: got {wrong}"):
        check_op(spoiled, lambda x: x, [sample(3, 4)])


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda x: x[None], r"shape \[1, 3\], expected \[3\]"),
        (lambda x: x.float(), "dtype float32, expected float64"),
        (lambda x: (x, x), "2 outputs, expected 1"),
        (lambda x: x.numpy(), "ndarray, expected a tensor"),
        (lambda x: x + float(x.requires_grad), "with requires_grad: output 0 has wrong values"),
    ],
)
def test_wrong_results_of_other_kinds(fn, message):
    with pytest.raises(AssertionError, match=message):
        check_op(fn, lambda x: x, [sample(3)])


def test_integers_are_exact_whatever_the_tolerance():
    big = np.array([2**62, 5])
    check_op(lambda x: x + 1, lambda x: x + 1, [big], dtypes=FLOATS)
    with pytest.raises(AssertionError, match="off by 1,"):
        check_op(lambda x: x + 1, lambda x: x, [big], rtol=0.5, atol=3)


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_wrong_first_derivative(dtype):
    fn = with_slope(ct.exp, lambda x, d: d * x.exp() * (1 + FAULTS[dtype]))
    check_op(fn, np.exp, [sample(6)], dtypes=dtype, order=0)
    with pytest.raises(AssertionError, match="first derivative by input 0 disagrees"):
        check_op(fn, np.exp, [sample(6)], dtypes=dtype, order=1)


@pytest.mark.parametrize(
    "slope",
    [
        lambda x, d: ct.full_like(x, 2),
        lambda x, d: 2 * d.flip(0),
        lambda x, d: 2 * d.abs(),
        lambda x, d: d * np.nan,
        lambda x, d: ct.cat([2 * d[:-1], d[-1:]]),
    ],
    ids=["ignores the cotangent", "misplaces it", "drops its sign", "nan", "last element"],
)
def test_a_misused_cotangent(slope):
    with pytest.raises(AssertionError, match="first derivative"):
        check_op(with_slope(lambda x: 2 * x, slope), lambda x: 2 * x, [sample(500)], order=1)


def test_a_missing_derivative_names_its_input():
    def product(a, rest):
        return a * rest[0] * rest[1].detach()

    inputs = [sample(2), [sample(2, seed=1), sample(2, seed=2)]]
    with pytest.raises(AssertionError, match="by item 1 of input 1 is missing"):
        check_op(product, lambda a, rest: a * rest[0] * rest[1], inputs)
    check_op(product, lambda a, rest: a * rest[0] * rest[1], inputs, wrt=[0])


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_wrong_second_derivative(dtype):
    slope = with_slope(ct.exp, lambda x, d: d * x.exp() * (1 + FAULTS[dtype]))
    fn = with_slope(ct.exp, lambda x, d: d * slope(x))
    check_op(fn, np.exp, [sample(6)], dtypes=dtype, order=1)
    with pytest.raises(AssertionError, match="second derivative by input 0 disagrees"):
        check_op(fn, np.exp, [sample(6)], dtypes=dtype)


@pytest.mark.parametrize(
    ("slope", "message"),
    [
        (lambda x, d: d * x.detach().cos(), "second derivative by input 0 is missing"),
        (lambda x, d: d.detach() * x.cos(), "second derivative by the cotangent of output 0"),
        (lambda x, d: d * x.cos() * (1 + ct.is_grad_enabled()), "with create_graph"),
    ],
)
def test_a_backward_pass_that_does_not_differentiate(slope, message):
    with pytest.raises(AssertionError, match=message):
        check_op(with_slope(ct.sin, slope), np.sin, [sample(4)])


def test_a_kink_allows_only_the_slopes_between_its_sides():
    def abs_with(slope_at_zero):
        return with_slope(ct.abs, lambda x, d: d * ct.where(x == 0, slope_at_zero, x.sign()))

    x = np.array([-1.0, 0.0, 2.0])
    for slope in (-1.0, 0.0, 1.0):
        check_op(abs_with(slope), np.abs, [x])
    with pytest.raises(AssertionError, match=r"first derivative.*at \[1\]"):
        check_op(abs_with(1.5), np.abs, [x])


def test_infinities_must_match_and_hide_no_other_fault():
    x = np.array([-np.inf, 0.5, np.nan, 1.0])
    check_op(ct.exp, np.exp, [x], dtypes=FLOATS)
    with pytest.raises(AssertionError, match="first derivative"):
        check_op(with_slope(ct.exp, lambda x, d: d), np.exp, [x])


def test_inputs_keep_their_strides_and_are_not_changed():
    x, seen = sample(4, 6).T[::2], []

    def fn(t):
        seen.append(t.stride())
        return t.mul_(2)

    before = x.copy()
    check_op(fn, lambda a: 2 * a, [x], dtypes=FLOATS, modes="eager", order=0)
    assert seen == [(2, 6)] * 4
    np.testing.assert_array_equal(x, before)


@pytest.mark.parametrize("mode", ["compiled", "decomposed", "unfused"])
def test_a_fault_that_only_a_graph_has_names_the_mode(mode):
    def fn(x):
        return x + 1 if ct.compiler.is_compiling() else x * 1

    with pytest.raises(AssertionError, match=f"fn in float32, {mode}: output 0 has wrong"):
        check_op(fn, lambda x: x, [sample(3)], dtypes="float32", modes=["eager", mode])


def test_what_a_graph_cannot_hold_is_checked_only_on_request():
    def large(x):
        return x[x > 1]

    check_op(large, large, [sample(6)], modes="eager")
    with pytest.raises(ct.CompileError):
        check_op(large, large, [sample(6)])


def test_keywords_plain_arguments_and_several_outputs():
    def reference(x, factor, *, axis):
        return (x * factor).max(axis), (x * factor).argmax(axis)

    def fn(x, factor, *, axis):
        return (x * factor).max(axis)

    check_op(fn, reference, [ct.tensor(sample(3, 4)).float(), -2], kwargs={"axis": 1})


def test_a_module_under_no_grad():
    layer = ct.nn.Linear(3, 2).double()
    weight, bias = layer.weight.numpy(), layer.bias.numpy()
    with ct.no_grad():
        check_op(layer, lambda x: x @ weight.T + bias, [sample(4, 3)])
        with pytest.raises(AssertionError, match="missing"):
            check_op(lambda x: layer(x.detach()), lambda x: x @ weight.T + bias, [sample(4, 3)])
    assert layer.weight.grad is None


def test_result_dtype_and_tolerances():
    check_op(lambda x: x.float(), lambda x: x, [sample(3)], result_dtype="float32")
    check_op(lambda x: x * 1.001, lambda x: x, [sample(3)], rtol=2e-3)
    check_op(lambda x: x + 0.01, lambda x: x, [sample(3)], atol=0.02)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"order": 3}, ValueError, "order"),
        ({"dtypes": []}, ValueError, "empty"),
        ({"dtypes": ["float8"]}, TypeError, "float8"),
        ({"modes": []}, ValueError, "modes"),
        ({"modes": ["eager", "lazy"]}, ValueError, "lazy"),
        ({"wrt": [1]}, IndexError, "wrt"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        check_op(ct.exp, np.exp, [sample(2)], **options)
