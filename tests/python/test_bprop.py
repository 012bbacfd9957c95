"""A module's bprop replaces its derivative."""

import gc
import weakref
from collections import OrderedDict, namedtuple

import numpy as np
import pytest

import cotan as ct
from cotan import nn
from cotan.testing import assert_close, check_op


def leaf(*values):
    return ct.tensor(values, dtype=ct.float32, requires_grad=True)


class Scale(nn.Module):
    """weight * x, with whatever derivative it is given."""

    def __init__(self, rule):
        super().__init__()
        self.frozen = nn.Parameter(ct.ones(1), requires_grad=False)
        self.weight = nn.Parameter(ct.tensor([2.0, 3.0]))
        self.rule = rule

    def forward(self, x):
        return self.weight * x

    def bprop(self, x, out, dout):
        return self.rule(self, x, out, dout)


@pytest.mark.parametrize(("b", "c"), [(4.0, 1.5), (1.5, 4.0)])
def test_it_replaces_the_derivative_of_branching_code(mode, b, c):
    class Chooser(nn.Module):
        def forward(self, a, b, c, data):
            first = data + data if a != b else data - data
            if a == c:
                return first, data * data, (lambda t: t + t)(data)
            return first, data / data, (lambda t: t + t + t)(data)

        def bprop(self, a, b, c, data, out, dout):
            assert (type(out), len(out), type(dout), len(dout)) == (tuple, 3, tuple, 3)
            return a * 7, b * 4, c, data * 2.3

    data = ct.rand(16, 32, 7, 7) + 1
    grads = mode(ct.grad(Chooser(), (0, 1, 2, 3)))(*map(ct.tensor, (1.5, b, c)), data)
    assert_close(grads, (10.5, 4 * b, c, data.numpy() * np.float32(2.3)), rtol=0, atol=0)


@pytest.mark.parametrize(("x", "y", "factor"), [(5.0, 3.0, 2), (3.0, 5.0, -1)])
def test_it_may_branch_and_call_grad(mode, x, y, factor):
    class Product(nn.Module):
        def forward(self, x, y):
            return x * y

    class Outer(nn.Module):
        def __init__(self):
            super().__init__()
            self.product = Product()
            self.slopes = ct.grad(self.product, (0, 1))

        def forward(self, x, y):
            return self.product(x, y) if x > y else self.product(y, x)

        def bprop(self, x, y, out, dout):
            if x > y:
                dx, dy = self.slopes(x, y)
                return dx * 2, dy * 2
            dy, dx = self.slopes(y, x)
            return -dx, -dy

    slopes, args = ct.grad(Outer(), (0, 1)), (ct.tensor(x), ct.tensor(y))
    assert [grad.item() for grad in mode(slopes)(*args)] == [factor * y, factor * x]
    assert mode(ct.grad(lambda x, y: slopes(x, y)[0], 1))(*args).item() == factor


@pytest.mark.parametrize("inside", [True, False])
def test_higher_derivatives_differentiate_bprop(mode, inside):
    class Rectifier(nn.Module):
        def forward(self, x):
            return x.relu()

        def bprop(self, x, out, dout):
            return (5 * x,)

    function = Rectifier() if inside else mode(Rectifier())
    for expected in ([3, 0], [15, -10], [5, 5], [0, 0], [0, 0]):
        assert (mode(function) if inside else function)(ct.tensor([3.0, -2])).tolist() == expected
        function = ct.grad(function)


def test_out_and_dout_carry_their_history():
    class Exp(nn.Module):
        def forward(self, x):
            return x.exp()

        def bprop(self, x, out, dout):
            return out * dout

    check_op(Exp(), np.exp, [np.linspace(-1, 1, 5)])


def test_trainable_parameters_follow_the_inputs(mode):
    module, x = Scale(lambda self, x, out, dout: (dout * 10, dout * out)), leaf(1, 4)
    (mode(module)(x) * 2).sum().backward()
    assert (x.grad.tolist(), module.weight.grad.tolist()) == ([20, 20], [4, 24])
    assert module.frozen.grad is None


def test_parameters_get_gradients_when_the_input_needs_none(mode):
    module = Scale(lambda self, x, out, dout: (None, x * self.weight**2))
    first = ct.grad(mode(module), None, [module.weight])
    assert first(ct.tensor([1.0, 4.0]))[0].tolist() == [4, 36]
    second = ct.grad(first, None, [module.weight])
    assert second(ct.tensor([1.0, 4.0]))[0].tolist() == [4, 24]


def test_an_unused_output_has_a_zero_cotangent(mode):
    class Fork(nn.Module):
        def forward(self, x):
            return x * 2, x * 3, x.argmax()

        def bprop(self, x, out, dout):
            return dout[0] + 100 * dout[1]

    fork = mode(Fork())
    assert ct.grad(lambda x: fork(x)[1])(ct.ones(1)).item() == 100


def test_returning_the_input_itself_keeps_its_other_uses_apart(mode):
    class Reverse(nn.Module):
        def forward(self, x):
            return x

        def bprop(self, x, out, dout):
            return -dout

    reverse = mode(Reverse())
    assert ct.grad(lambda x: 5 * reverse(x) + x)(ct.ones(1)).item() == -4


def test_keywords_defaults_and_lists(mode):
    class Mix(nn.Module):
        def forward(self, pair, gain=2, shift=0):
            return (pair[0] + pair[1]) * gain + shift

        def bprop(self, pair, gain, shift, out, dout):
            return [dout * gain, dout * shift], None, None

    a, b = leaf(1), leaf(1)
    mode(Mix())([a, b], shift=7).backward()
    assert (a.grad.item(), b.grad.item()) == (2, 7)


def test_outputs_keep_their_containers(mode):
    Pair = namedtuple("Pair", ["twice", "label"])

    class Report(nn.Module):
        def forward(self, x):
            return OrderedDict(pair=Pair(x * 2, "text"), square=x * x)

        def bprop(self, x, out, dout):
            return dout["pair"].twice * out["square"]

    out = mode(Report())(x := leaf(3))
    assert (type(out), out["pair"].label) == (OrderedDict, "text")
    out["pair"].twice.backward()
    assert x.grad.item() == 9


def test_the_effects_of_forward_happen_once(mode, capsys):
    class Noisy(nn.Module):
        def forward(self, x):
            ct.print("forward")
            return x * x

        def bprop(self, x, out, dout):
            return 3 * x * dout

    assert mode(ct.grad(ct.grad(Noisy())))(ct.ones(1)).item() == 3
    assert capsys.readouterr().out == "forward\n"


@pytest.mark.parametrize(
    ("rule", "error", "message"),
    [
        (lambda self, x, out, dout: dout, ValueError, "returned 1 gradients, but 2"),
        (lambda self, x, out, dout: (x, x, x), ValueError, "returned 3 gradients, but 2"),
        (lambda self, x, out, dout: (x[:1], x), ValueError, r"shape \[1\] for input 0"),
        (lambda self, x, out, dout: (x, x.sum()), ValueError, "parameter 'weight'"),
        (lambda self, x, out, dout: (1.0, x), TypeError, "float for input 0"),
    ],
)
def test_a_wrong_result_names_the_module(mode, rule, error, message):
    module, x = Scale(rule), leaf(1, 4)
    with pytest.raises(error, match=f"Scale.bprop.*{message}"):
        mode(module)(x).sum().backward()
    assert (x.grad, module.weight.grad) == (None, None)


def test_a_call_leaves_no_cycle():
    module = Scale(lambda self, x, out, dout: (dout, dout))
    gc.disable()
    try:
        out, alive = module(leaf(1, 2)), weakref.ref(module)
        del module, out
        assert alive() is None
    finally:
        gc.enable()
