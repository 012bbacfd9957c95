"""How ops take their arguments, and the errors that they raise."""

import inspect

import numpy as np
import pytest

import cotan as ct
from cotan import _C

VALUES = np.random.default_rng(0).uniform(-1, 1, (2, 3, 4))


def close(tensor, expected):
    np.testing.assert_allclose(tensor.numpy(), expected, rtol=1e-12, strict=True)


def logsumexp(axis=None, keepdims=False):
    return np.log(np.exp(VALUES).sum(axis, keepdims=keepdims))


@pytest.fixture
def x():
    return ct.tensor(VALUES)


def test_every_op_is_reachable_with_a_signature_and_a_doc():
    for op in _C.op_table():
        flags = op["flags"]
        for name in (op["name"], *op["aliases"]):
            forms = [getattr(_C.ops, name)]
            forms += [getattr(ct, name)] if "function" in flags else []
            forms += [getattr(ct.Tensor, name)] if "method" in flags else []
            if "in_place" in flags:
                forms += [getattr(_C.ops, name + "_")]
                forms += [getattr(ct.Tensor, name + "_")] if "method" in flags else []
            for form in forms:
                assert inspect.signature(form).parameters, name
                assert form.__doc__, name


def test_signatures_read_as_python():
    assert str(inspect.signature(ct.logsumexp)) == "(input, dim=None, keepdim=False, *, out=None)"
    assert str(inspect.signature(ct.ones(1).reshape)) == "(*shape)"


def test_spellings(x):
    for result in (
        ct.logsumexp(x, [0, 1], True),
        ct.logsumexp(x=x, axis=[0, 1], keepdim=True),
        ct.logsumexp(input=x, dim=(0, -2), keepdims=True),
        ct.special.logsumexp(x, **{"".join("dim"): range(2), "keepdim": np.True_}),
        x.logsumexp([0, 1], True),
        x.logsumexp(axis=np.array([0, 1]), keepdims=True),
    ):
        close(result, logsumexp((0, 1), True))
    for result in (x.logsumexp(), x.logsumexp(None), x.logsumexp([])):
        close(result, np.asarray(logsumexp()))


def test_spellings_of_functions_in_python(x):
    close(ct.max(x=x, axis=1, keepdims=True).values, VALUES.max(1, keepdims=True))
    close(x.var(axis=0, correction=0), VALUES.var(0))
    close(ct.l2_normalize(x, axis=0, epsilon=0.5), VALUES / np.sqrt((VALUES**2).sum(0) + 0.5))


@pytest.mark.parametrize("function", [ct.logsumexp, ct.max, ct.var, ct.l2_normalize])
def test_two_spellings_of_one_argument(function, x):
    for args, kwargs in [((x,), {"dim": 0, "axis": 0}), ((x, 0), {"axis": 0}), ((x,), {"x": x})]:
        with pytest.raises(TypeError, match="'dim'|'input'"):
            function(*args, **kwargs)


def test_numpy_scalars_and_tensors_stand_for_numbers(x):
    assert x.sum(np.int32(1)).shape == x.sum(ct.tensor(1)).shape == (2, 4)
    assert x.view(ct.tensor([6]), np.int64(-1)).shape == x.view([np.uint8(6), 4]).shape == (6, 4)
    assert ct.linspace(np.float32(0), ct.tensor(1.0), 3).tolist() == [0, 0.5, 1]


def test_long_lists_of_ints():
    pieces = ct.arange(40).split([2] * 20)
    assert [piece.tolist() for piece in pieces] == np.arange(40).reshape(20, 2).tolist()
    with pytest.raises(ValueError, match="zeros"):
        ct.zeros(*[1] * 17)


@pytest.mark.parametrize(
    ("given", "dtype"),
    [
        (float, ct.float64),
        (int, ct.int64),
        (bool, ct.bool),
        ("float16", ct.float16),
        (np.int8, ct.int8),
        (np.dtype("f4"), ct.float32),
    ],
)
def test_other_names_for_dtypes(given, dtype):
    assert ct.ones(1, dtype=given).dtype is ct.tensor(1, dtype=given).dtype is dtype
    assert ct.ones(1).to(given).dtype is dtype


def test_keywords_of_factories():
    made = ct.ones(2, device="cpu", layout=ct.strided, pin_memory=True, requires_grad=True)
    assert (made.requires_grad, made.is_leaf) == (True, True)
    assert ct.zeros(size=(1, 2), device=ct.device("cpu:0")).shape == (1, 2)
    assert not ct.zeros_like(made).requires_grad


def test_in_place_forms_return_their_tensor():
    x = ct.tensor([1.0, 4.0])
    assert x.sqrt_().add_(ct.ones(2), alpha=2).unsqueeze_(0) is _C.ops.neg_(x) is x
    assert x.tolist() == [[-3, -4]]


def test_out_takes_the_result_and_its_history(x):
    x.requires_grad_()
    out = ct.empty(2, 3, dtype=ct.float64, requires_grad=True)
    assert ct.special.logsumexp(input=x, axis=1, out=out) is out
    assert not out.is_leaf
    close(out, logsumexp(1))
    out.mean().backward()
    close(x.grad, np.exp(VALUES - logsumexp(1, True)) / 8)


def test_out_keeps_its_memory_if_the_shape_fits(x):
    whole = ct.zeros(2, 2, 4, dtype=ct.float64)
    ct.logsumexp(x, 1, out=whole[1])
    close(whole, np.stack([np.zeros((2, 4)), logsumexp(1)]))
    with pytest.raises(ValueError, match="view"):
        ct.logsumexp(x, 0, out=whole[1])
    scalar = ct.empty([], dtype=ct.float64)
    close(ct.logsumexp(x, [0, 1], True, out=scalar), logsumexp((0, 1), True))


def test_out_of_other_ops(x):
    outs = (ct.empty(0, dtype=ct.float64), ct.empty(0, dtype=ct.int64))
    assert ct.max(x, 2, out=outs).indices is outs[1]
    close(outs[0], VALUES.max(2))
    assert outs[1].tolist() == VALUES.argmax(2).tolist()
    assert ct.ones(2, out=outs[1]).tolist() == [1, 1]
    close(ct.norm(x, dim=0, out=outs[0]), np.linalg.norm(VALUES, axis=0))


def test_a_factor_may_come_before_the_tensors():
    a, b = ct.tensor([1.0, 2.0]), ct.tensor([4.0, 8.0])
    assert ct.add(a, 3, b).tolist() == a.clone().add_(3, b).tolist() == [13, 26]
    assert a.sub(0.5, b).tolist() == [-1, -2]
    assert a.clone().addcmul_(2, a, b).tolist() == [9, 34]
    assert a.addcdiv(-4, a, b).tolist() == [0, 1]


MISTAKES = [
    (lambda x: x.add_(x, 2), (TypeError,), r"add_\(\) takes at most 1"),
    (lambda x: x.add(2, x, alpha=2), (TypeError,), "multiple values.*'alpha'"),
    (lambda x: x.mul(2, x), (TypeError,), "at most 1"),
    (lambda x: ct.logsumexp(1), (TypeError,), "logsumexp.*'input' must be a Tensor, not int"),
    (lambda x: ct.logsumexp(x > 0), (TypeError, RuntimeError), "logsumexp.*bool"),
    (lambda x: ct.l2_normalize(x.long()), (TypeError, RuntimeError), "l2_normalize.*int64"),
    (lambda x: x + ct.ones(5), (ValueError, RuntimeError), r"add.*\[2, 3, 4\].*\[5\]"),
    (lambda x: x.sum(3), (IndexError, RuntimeError), "sum"),
    (lambda x: x.long() % 0, (ZeroDivisionError, RuntimeError), "remainder"),
    (lambda x: ct.div(x, 2, rounding_mode="up"), (ValueError, RuntimeError), "rounding_mode"),
    (lambda x: ct.ones(1, dtype="complex64"), (TypeError, RuntimeError), "complex64"),
    (lambda x: x + 2**64, (ValueError, RuntimeError), "out of range"),
    (lambda x: x.sum(0, 1), (TypeError,), "'keepdim' must be a bool"),
    (lambda x: x.sum(1.0), (TypeError,), "'dim'"),
    (lambda x: x.sum(True), (TypeError,), "'dim'"),
    (lambda x: x.view(2, 12.0), (TypeError,), "each item of 'size'"),
    (lambda x: x.sum(initial=0), (TypeError,), "'initial'"),
    (lambda x: x.exp(x), (TypeError,), "at most 0"),
    (lambda x: x.exp_(out=x), (TypeError,), "'out'"),
    (ct.add, (TypeError,), "missing.*'other'"),
    (lambda x: ct.add(x, None), (TypeError,), "'other'"),
    (lambda x: ct.cat([x, 1]), (TypeError,), "cat: item 1"),
    (ct.cat, (TypeError,), "list or tuple"),
    (lambda x: ct.exp(x, out=VALUES), (TypeError,), "'out'"),
    (lambda x: ct.sort(x, out=x), (TypeError,), "tuple of 2"),
    (lambda x: ct.rand(1, generator=1), (TypeError,), "'generator'"),
    (lambda x: ct.ones(1, device="mps"), (NotImplementedError,), "device='mps'"),
    (lambda x: x.to("mps:0"), (NotImplementedError,), "device='mps:0'"),
    (lambda x: ct.ones(1, layout="sparse"), (NotImplementedError,), "layout"),
    (lambda x: ct.equal(x, 1), (TypeError,), "equal.*'other' must be a Tensor, not int"),
    (lambda x: x.view_as((2, 12)), (TypeError,), "view_as.*'other' must be a Tensor, not tuple"),
    (lambda x: ct.numel(VALUES), (TypeError,), "numel.*'input' must be a Tensor, not ndarray"),
    (lambda x: x.lu(pivot=False), (NotImplementedError,), "pivot=False"),
    (lambda x: x.norm(ct.ones((), requires_grad=True)), (TypeError,), "no gradient"),
]


@pytest.mark.parametrize(("call", "classes", "text"), MISTAKES)
def test_mistakes(call, classes, text, x):
    with pytest.raises(classes[0], match=text) as caught:
        call(x)
    assert all(isinstance(caught.value, cls) for cls in classes)


def test_a_bad_setting_in_a_later_group_moves_no_parameter():
    first, second = ct.ones(2, requires_grad=True), ct.ones(2, requires_grad=True)
    groups = [{"params": [first]}, {"params": [second], "decoupled_weight_decay": True}]
    optimizer = ct.optim.Adam(groups)
    (first * second).sum().backward()
    optimizer.param_groups[1]["lr"] = -1
    with pytest.raises(ValueError, match="learning rate"):
        optimizer.step()
    assert (first.tolist(), second.tolist(), len(optimizer.state)) == ([1, 1], [1, 1], 0)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: ct.where(x > 0, x, 300),
        lambda x: ct.where(x > 0, -300, x),
        lambda x: ct.maximum(300, x),
        lambda x: ct.minimum(x, -300),
        lambda x: x.clamp(min=300),
        lambda x: x.clamp_(max=-300),
        lambda x: x.clamp(300, 400),
        lambda x: x.clamp_min_(300),
    ],
)
def test_a_number_that_would_wrap_is_not_picked(call):
    x = ct.tensor([-1, 1], dtype=ct.int8)
    with pytest.raises(ct.ArgumentError, match=r"^(where|m..imum|clamp\w*): .*300 .* int8"):
        call(x)
    assert x.tolist() == [-1, 1]


def test_a_bound_beyond_the_dtype_limits_nothing():
    x = ct.tensor([-1, 1], dtype=ct.int8)
    for result in (x.clamp(-300, 300), x.clamp(max=300), ct.maximum(x, -300)):
        assert result.tolist() == [-1, 1]


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("max", lambda x: x.max(5)),
        ("min", lambda x: x.min(5)),
        ("split", lambda x: x.split(0)),
        ("max_pool2d", lambda x: ct.nn.functional.max_pool2d(x, 2)),
    ],
)
def test_an_error_has_the_name_that_was_called(name, call):
    with pytest.raises(RuntimeError, match=f"^{name}: "):
        call(ct.ones(3))
