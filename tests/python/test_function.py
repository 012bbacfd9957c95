"""autograd.Function."""

import gc
import weakref

import pytest

import cotan as ct
from cotan.autograd import Function
from cotan.autograd.function import once_differentiable


def leaf(values):
    return ct.tensor(values, dtype=ct.float64, requires_grad=True)


def function(forward, backward):
    members = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Custom", (Function,), members).apply


class Power(Function):
    @staticmethod
    def forward(ctx, x, exponent=2):
        assert not ct.is_grad_enabled()
        ctx.save_for_backward(x, None)
        ctx.exponent = exponent
        return x**exponent

    @staticmethod
    def backward(ctx, grad):
        x, nothing = ctx.saved_tensors
        assert nothing is None
        assert ctx.needs_input_grad == (True, False)
        return grad * ctx.exponent * x ** (ctx.exponent - 1), None


class Exp(Function):
    @staticmethod
    def forward(x):
        return x.exp()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(output)

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0]


def derivatives(value, x, count):
    found = []
    for _ in range(count):
        (value,) = ct.autograd.grad(value, x, create_graph=True)
        found.append(value.item())
    return found


def test_saved_inputs_differentiate_again():
    x = leaf(2)
    assert derivatives(Power.apply(x, 4), x, 3) == [32, 48, 48]
    assert derivatives(Power.apply(x, exponent=3), x, 1) == [12]
    assert Power.apply(x, 2).grad_fn.name() == "Power"


def test_saved_outputs_differentiate_again():
    x = leaf(0)
    assert derivatives(Exp.apply(3 * x), x, 3) == [3, 9, 27]


def test_nothing_is_recorded_without_need():
    identity = function(lambda ctx, x: x, lambda ctx, grad: grad)
    assert not identity(ct.ones(1)).requires_grad
    with ct.no_grad():
        assert not identity(leaf(1)).requires_grad


def test_returning_an_input_leaves_its_history_alone():
    x = leaf(3)
    reversed_x = function(lambda ctx, x: x, lambda ctx, grad: -grad)(x)
    assert x.is_leaf
    (10 * reversed_x + x).backward()
    assert x.grad.item() == -9


@pytest.mark.parametrize("materialize", [True, False])
def test_mixed_and_unused_outputs(materialize):
    seen = []

    def forward(ctx, x):
        ctx.set_materialize_grads(materialize)
        sign = x.sign()
        ctx.mark_non_differentiable(sign)
        return x * 2, "label", x * 3, sign, x.long()

    def backward(ctx, *grads):
        seen.extend(None if grad is None else grad.tolist() for grad in grads)
        return grads[0] * 2

    x = leaf([1, -1])
    double, label, triple, sign, whole = function(forward, backward)(x)
    assert label == "label"
    assert [t.requires_grad for t in (double, triple, sign, whole)] == [True, True, False, False]
    double.sum().backward()
    zeros = [0, 0] if materialize else None
    assert seen == [[1, 1], None, zeros, zeros, zeros]
    assert x.grad.tolist() == [2, 2]


def test_mark_dirty_rewrites_the_history_of_the_base():
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(2)

    double_ = function(forward, lambda ctx, grad: grad * 7)
    x = leaf([1, 2])
    y = x.clone()
    part = y[:1]
    assert double_(part) is part
    assert y.tolist() == [2, 2]
    y.sum().backward()
    assert x.grad.tolist() == [7, 1]
    with pytest.raises(RuntimeError, match="leaf"):
        double_(x)


def test_a_saved_tensor_is_checked_for_writes():
    y = leaf(2) * 1
    result = Power.apply(y, 2)
    y += 1
    with pytest.raises(RuntimeError, match="inplace"):
        result.backward()


def test_a_broadcast_gradient_is_summed_and_converted():
    x = leaf([1])
    function(lambda ctx, x: x * 1, lambda ctx, grad: ct.ones(3, 1))(x).backward()
    assert (x.grad.tolist(), x.grad.dtype) == ([3], ct.float64)


@pytest.mark.parametrize(
    ("returned", "error", "text"),
    [
        ((None,), RuntimeError, "number of gradients"),
        ((None, None, ct.ones(2)), RuntimeError, "number of gradients"),
        ((None, ct.ones(2)), RuntimeError, "non-tensor"),
        ((1.0, None), TypeError, "float"),
        ((ct.ones(3), None), ValueError, r"\[3\]"),
    ],
)
def test_wrong_gradients_name_the_function(returned, error, text):
    result = function(lambda ctx, x, number: x.sum(), lambda ctx, grad: returned)(leaf([1, 2]), 5)
    with pytest.raises(error, match="Custom.*" + text):
        result.backward()


def test_an_exception_reaches_the_caller_as_itself():
    failure = KeyError("mine")

    def fail(ctx, *args):
        raise failure

    x = leaf(1)
    with pytest.raises(KeyError):
        function(fail, fail)(x)
    with pytest.raises(KeyError) as caught:
        (function(lambda ctx, x: x * 2, fail)(x) + x).backward()
    assert caught.value is failure
    assert (x.grad, ct.is_grad_enabled()) == (None, True)


def test_backward_may_run_another_pass():
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    def recompute(ctx, grad):
        x = ctx.saved_tensors[0].detach().requires_grad_()
        with ct.enable_grad():
            (x**3).backward(grad)
        return x.grad

    x = leaf(2)
    (function(forward, recompute)(x) * 5).backward()
    assert x.grad.item() == 60


def test_once_differentiable():
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    square = function(forward, once_differentiable(lambda ctx, g: 2 * g * ctx.saved_tensors[0]))
    x = leaf(3)
    (first,) = ct.autograd.grad(square(x) + x**3, x, create_graph=True)
    assert first.item() == 33
    with pytest.raises(RuntimeError, match="once_differentiable"):
        first.backward()


def test_the_context_dies_with_the_result():
    contexts = []

    def forward(ctx, x):
        contexts.append(weakref.ref(ctx))
        ctx.result = x.exp()
        ctx.save_for_backward(x, ctx.result)
        return ctx.result

    gc.disable()
    try:
        result = function(forward, lambda ctx, grad: grad)(leaf(1))
        assert contexts[0]() is not None
        del result
        assert contexts[0]() is None
    finally:
        gc.enable()


def test_a_cycle_through_the_tape_is_collected():
    class Owner:
        pass

    def forward(ctx, x, owner):
        ctx.owner = owner
        return x * 2

    x, owner = leaf(1), Owner()
    owner.loss = function(forward, lambda ctx, grad: (grad, None))(x, owner).exp()
    alive, outside = weakref.ref(owner), owner.loss + 1
    del owner
    gc.collect()
    assert alive().loss.requires_grad
    del outside
    gc.collect()
    assert alive() is None
