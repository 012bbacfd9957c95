"""utils.checkpoint gives a plain call's numbers, in less memory."""

import gc
import weakref

import pytest

import cotan as ct
from cotan import nn
from cotan.utils.checkpoint import checkpoint, checkpoint_sequential


def plain(function, *args, **kwargs):
    return function(*args, **kwargs)


def network():
    return nn.Sequential(
        nn.Linear(4, 4), nn.BatchNorm1d(4), nn.ReLU(inplace=True), nn.Dropout(), nn.Linear(4, 4)
    )


def with_nests(call, net, x):
    def block(pair, scale):
        return {"out": net(pair[0]).tanh() * pair[1] * scale, "name": "block"}

    return call(block, [x, x.sin()], scale=2)["out"]


def with_a_closure_over_history(call, net, x):
    hidden = net(x)
    return call(lambda y: (y * hidden).exp_(), hidden.cos())


def with_constant_arguments(call, net, x):
    return call(net, x.detach()) * x


def with_a_result_that_escapes(call, net, x):
    kept = []
    call(lambda y: kept.append(net(y).tanh()), x)
    return kept[0]


def with_a_derivative_inside(call, net, x):
    return call(lambda y: ct.autograd.grad(net(y).sin().sum(), y, create_graph=True)[0], x)


def with_autocast(call, net, x):
    with ct.autocast("cpu", ct.bfloat16):
        return call(net, x).float()


def nested(call, net, x):
    return call(lambda y: call(net, y.sin()).tanh(), x)


def around_a_compiled_call(call, net, x):
    return call(ct.compile(lambda y: net(y).tanh()), x)


def inside_a_compiled_call(call, net, x):
    return ct.compile(lambda y: call(net, y).tanh())(x)


@pytest.mark.parametrize(
    "program",
    [
        with_nests,
        with_a_closure_over_history,
        with_constant_arguments,
        with_a_result_that_escapes,
        with_a_derivative_inside,
        with_autocast,
        nested,
        around_a_compiled_call,
        inside_a_compiled_call,
    ],
)
def test_two_derivatives_and_later_draws_have_the_same_bits(program):
    def run(call):
        ct.manual_seed(0)
        net, x = network(), ct.randn(6, 4, requires_grad=True)
        loss = (program(call, net, x) * ct.rand(6, 4)).square().sum()
        (slope,) = ct.autograd.grad(loss, x, create_graph=True)
        slope.square().sum().backward()
        return [each.tolist() for each in (loss, slope, x.grad, net[0].weight.grad, ct.rand(2))]

    assert run(checkpoint) == run(plain)


def test_segments_run_twice_but_for_the_last():
    calls = []
    steps = [lambda x, n=n: calls.append(n) or x * x for n in range(5)]
    x = ct.ones((), requires_grad=True)
    checkpoint_sequential(steps, 3, x).backward()
    assert (calls, x.grad.item()) == ([0, 1, 2, 3, 4, 1, 0], 32)


def test_what_the_function_saved_is_freed():
    def deep(x):
        for _ in range(16):
            x = x.sin()
        return x

    def bytes_held(call):
        ct.empty_cache()
        before, result = ct.memory_reserved(), call(deep, x)
        ct.empty_cache()
        return ct.memory_reserved() - before, result

    x = ct.ones(2**18, requires_grad=True)
    assert bytes_held(checkpoint)[0] < 2 * x.nbytes < 15 * x.nbytes < bytes_held(plain)[0]


def test_the_function_goes_with_the_history_and_needs_no_collection():
    net = network()
    alive, result = weakref.ref(net), checkpoint(net, ct.ones(2, 4))
    gc.disable()
    try:
        del net
        assert alive() is not None
        del result
        assert alive() is None
    finally:
        gc.enable()


def test_a_changed_argument_is_an_error():
    x, shift = ct.ones(2, requires_grad=True), ct.ones(2)
    result = checkpoint(lambda a, b: (a + b).sin(), x, shift)
    shift.add_(1)
    with pytest.raises(RuntimeError, match="argument has been modified"):
        result.sum().backward()


@pytest.mark.parametrize(
    ("second", "error", "text"),
    [
        (lambda x: x, RuntimeError, "other work"),
        (lambda x: x.sin().sin(), RuntimeError, "other work"),
        (lambda x: x[:1].sin(), RuntimeError, "other work"),
        (lambda x: {}["gone"], KeyError, "gone"),
    ],
)
def test_a_second_run_that_differs_fails_and_can_be_tried_again(second, error, text):
    runs, x = iter([ct.sin, second, ct.sin]), ct.zeros(2, requires_grad=True)
    loss = checkpoint(lambda y: next(runs)(y * 1), x).sum()
    with pytest.raises(error, match=text):
        loss.backward()
    loss.backward()
    assert x.grad.tolist() == [1, 1]
