"""The tape: backward passes, views, writes and grad modes."""

import inspect
import math

import pytest

import cotan as ct


def leaf(values):
    return ct.tensor(values, dtype=ct.float64, requires_grad=True)


def test_gradients_add_up_in_leaves():
    x, y = leaf([1, 2]), leaf(3)
    product = x * y
    assert (x.is_leaf, x.grad_fn, product.is_leaf, product.grad_fn.name()) == (
        True,
        None,
        False,
        "mul",
    )
    product.sum().backward()
    (x * x).backward(ct.tensor([1, 10], dtype=ct.float64))
    assert (x.grad.tolist(), y.grad.item(), product.grad) == ([5, 43], 3, None)


def test_two_leaves_never_share_a_gradient():
    x, y = leaf([1, 2]), leaf([3, 4])
    cotangent = ct.ones(2, dtype=ct.float64)
    (x + y).backward(cotangent)
    x.grad.zero_()
    assert y.grad.tolist() == cotangent.tolist() == [1, 1]


def test_retain_grad_and_inputs():
    x, y = leaf(2), leaf(5)
    middle = x * y
    middle.retain_grad()
    (middle * middle).backward(retain_graph=True)
    assert middle.grad.item() == 20
    x.grad = y.grad = None
    ct.autograd.backward([middle, middle * 2], inputs=[y])
    assert (x.grad, y.grad.item()) == (None, 6)


def test_saved_values_are_freed_unless_retained():
    x = leaf(3)
    square = x * x
    square.backward(retain_graph=True)
    square.backward()
    assert x.grad.item() == 12
    with pytest.raises(RuntimeError, match="second time"):
        square.backward()


def test_derivatives_of_any_order():
    x = leaf(0.3)
    value = ct.sin(2 * x)
    for order in range(1, 6):
        (value,) = ct.autograd.grad(value, x, create_graph=True)
        assert value.item() == pytest.approx(2**order * math.sin(0.6 + order * math.pi / 2))
    assert x.grad is None


def test_backward_with_create_graph():
    x = leaf(2)
    (x**3).backward(create_graph=True)
    assert ct.autograd.grad(x.grad, x)[0].item() == 12


def test_unused_inputs():
    x, unused = leaf(1), leaf([1, 2])
    with pytest.raises(RuntimeError, match="allow_unused"):
        ct.autograd.grad(x * 2, [x, unused])
    assert ct.autograd.grad(x * 2, [x, unused], allow_unused=True)[1] is None
    assert ct.autograd.grad(x * 2, [x, unused], materialize_grads=True)[1].tolist() == [0, 0]


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda x: (x * 2).backward(), RuntimeError, "one element|scalar"),
        (lambda x: (x * 2).backward(ct.ones(3)), ValueError, r"\[3\]"),
        (lambda x: x.detach().sum().backward(), RuntimeError, "require"),
        (lambda x: ct.autograd.grad(x.sum(), []), ValueError, "empty"),
        (lambda x: ct.autograd.grad(x.sum(), x, [None, None]), ValueError, "2 gradients"),
        (lambda x: ct.autograd.grad(x.sum(), [1]), TypeError, "Tensor"),
        (lambda x: ct.autograd.grad(x, x, is_grads_batched=True), ValueError, "is_grads_batched"),
        (lambda x: x.long().requires_grad_(), TypeError, "int64"),
        (lambda x: (x * 2).requires_grad_(False), RuntimeError, "leaf"),
        (lambda x: setattr(x, "grad", ct.ones(3, dtype=ct.float64)), ValueError, r"\[3\]"),
        (lambda x: x.add_(1), RuntimeError, "leaf"),
        (lambda x: x[0].zero_(), RuntimeError, "view of a leaf"),
    ],
)
def test_mistakes(call, error, text):
    x = leaf([1, 2])
    with pytest.raises(error, match=text):
        call(x)
    assert (x.tolist(), x.grad) == ([1, 2], None)


def test_a_write_through_a_view_reaches_the_base_and_its_other_views():
    x, scale = leaf([1, 2, 3]), leaf(10)
    base = x.clone()
    earlier = base[1:]
    base[:2].mul_(scale)
    assert earlier.tolist() == [20, 3]
    earlier.sum().backward()
    assert (x.grad.tolist(), scale.grad.item()) == ([0, 10, 1], 2)


def test_a_write_gives_a_plain_tensor_history():
    x, buffer = leaf([2, 3]), ct.zeros(2, 2, dtype=ct.float64)
    buffer[0] = x * x
    buffer[[1], [0]] = x[1]
    buffer[0, 1] = 0
    buffer.sum().backward()
    assert x.grad.tolist() == [4, 1]


def test_chains_of_in_place_ops_differentiate_twice():
    x = leaf(0.5)
    y = x.clone().mul_(x).add_(1).log_()
    (first,) = ct.autograd.grad(y, x, create_graph=True)
    assert first.item() == pytest.approx(1 / 1.25)
    assert ct.autograd.grad(first, x)[0].item() == pytest.approx(1.5 / 1.25**2)


@pytest.mark.parametrize(
    "write",
    [
        lambda y: y.add_(1),
        lambda y: y.detach().zero_(),
        lambda y: y.view(-1).__setitem__(0, 1),
        lambda y: ct.neg(y.detach(), out=y.detach()),
    ],
)
def test_a_write_to_a_saved_value_is_noticed(write):
    x = leaf([1, 2])
    y = x.exp()
    loss = y.sum()
    write(y)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    assert x.grad is None


def test_writes_that_the_gradient_does_not_read_are_fine():
    x = leaf([1, 2])
    y = x + 1
    loss = (y * 3).sum()
    y.detach().zero_()
    loss.backward()
    assert x.grad.tolist() == [3, 3]


def test_a_write_through_data_is_hidden_from_the_tape():
    x = leaf(3)
    square = x * x
    x.data.fill_(5)
    square.backward()
    assert x.grad.item() == 10


def test_detaching():
    x = leaf(2)
    y = x * 3
    (y * y.detach()).backward()
    assert x.grad.item() == 18
    assert y.detach_() is y
    assert not y.requires_grad


def test_modes_nest_and_survive_exceptions():
    x = leaf(1)
    with pytest.raises(KeyError), ct.no_grad():
        assert not (x * 2).requires_grad
        with ct.enable_grad():
            assert (x * 2).requires_grad
        x -= 1
        raise KeyError
    assert ct.is_grad_enabled()
    assert (x.item(), x.is_leaf) == (0, True)


def test_one_context_can_be_entered_again():
    context = ct.inference_mode()
    with context:
        with context:
            assert not ct.is_grad_enabled()
        assert not ct.is_grad_enabled()
    assert ct.is_grad_enabled()


def test_set_grad_enabled_in_its_three_uses():
    with ct.set_grad_enabled(False):
        assert not ct.is_grad_enabled()
    probe = ct.set_grad_enabled(False)(ct.is_grad_enabled)
    assert (ct.is_grad_enabled(), probe()) == (True, False)
    ct.set_grad_enabled(False)
    assert not ct.is_grad_enabled()
    ct.set_grad_enabled(True)


@pytest.mark.parametrize(
    "decorate", [ct.no_grad(), ct.no_grad, ct.inference_mode(), ct.inference_mode]
)
def test_decorated_functions_and_generators(decorate):
    @decorate
    def echo():
        try:
            sent = yield ct.is_grad_enabled()
            yield sent, ct.is_grad_enabled()
        except KeyError:
            yield "caught", ct.is_grad_enabled()
        return "done"

    assert not decorate(lambda: ct.is_grad_enabled())()  # noqa: PLW0108
    assert inspect.isgeneratorfunction(echo)
    run = echo()
    assert (next(run), ct.is_grad_enabled()) == (False, True)
    assert run.send(7) == (7, False)
    assert run.throw(KeyError()) == ("caught", False)
    with pytest.raises(StopIteration, match="done"):
        next(run)


def test_memory_stays_flat():
    weight = ct.ones(8, 8, requires_grad=True)

    def train(steps):
        for _ in range(steps):
            weight.grad = None
            hidden = (ct.ones(2, 8) @ weight).tanh()
            hidden[:, [0, 1]].max(1).values.sum().backward()

    train(10)
    reserved = ct.memory_reserved()
    train(10_000)
    assert ct.memory_reserved() == reserved
