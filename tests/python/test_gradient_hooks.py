"""Hooks on tensors, and the detection of anomalies."""

import gc
import weakref

import pytest

import cotan as ct


def leaf(*values):
    return ct.tensor(values, dtype=ct.float32, requires_grad=True)


def test_hooks_see_the_whole_gradient_in_order_and_may_replace_it():
    x, seen = leaf(1, 2), []
    y = x * 3
    y.retain_grad()
    y.register_hook(lambda grad: seen.append(grad.tolist()))
    y.register_hook(lambda grad: grad * 10)
    y.register_hook(lambda grad: seen.append(grad.tolist()))
    x.register_hook(lambda grad: grad + 1)
    (y * y + y).sum().backward()
    assert seen == [[7, 13], [70, 130]]
    assert (y.grad.tolist(), x.grad.tolist()) == ([70, 130], [211, 391])


def test_a_gradient_that_a_hook_keeps_is_not_overwritten():
    x, kept = leaf(1, 2), []
    y = x + 0
    y.register_hook(kept.append)
    ((y * 2).sum() + (x * 5).sum()).backward()
    x.sum().backward()
    assert (kept[0].tolist(), x.grad.tolist()) == ([2, 2], [8, 8])


def test_a_hook_sees_its_own_output_and_acts_in_autograd_grad():
    class Pair(ct.autograd.Function):
        forward = staticmethod(lambda ctx, x: (x * 1, x * 2))
        backward = staticmethod(lambda ctx, a, b: a + 2 * b)

    x = leaf(1)
    a, b = Pair.apply(x)
    b.register_hook(lambda grad: grad * 10)
    x.register_hook(lambda grad: -grad)
    assert ct.autograd.grad(a + b, x)[0].item() == -21


def test_a_hook_is_differentiated_under_create_graph():
    x = leaf(3)
    y = x * 1
    handle = y.register_hook(lambda grad: grad * grad)
    (first,) = ct.autograd.grad(y * y, x, create_graph=True)
    handle.remove()
    assert (first.item(), ct.autograd.grad(first, x)[0].item()) == (36, 24)


def test_hooks_can_be_removed_at_any_time():
    x, calls = leaf(1), []

    def once(grad):
        calls.append("once")
        first.remove()
        second.remove()
        x.register_hook(lambda grad: calls.append("added"))

    first, second = x.register_hook(once), x.register_hook(lambda grad: calls.append("never"))
    with x.register_hook(lambda grad: calls.append("block")):
        x.backward()
    x.backward()
    assert calls == ["once", "block", "added"]
    late = (x * 2).register_hook(print)
    late.remove()
    late.remove()


def test_what_a_post_accumulate_hook_makes_outlasts_the_pass():
    w, kept = ct.nn.Parameter(ct.tensor([3.0, 4.0])), []
    w.register_post_accumulate_grad_hook(lambda parameter: kept.append(parameter.grad[1]))
    (w * w).sum().backward()
    others = [ct.zeros(5) for _ in range(50)]  # which would take over its memory
    assert kept[0].tolist() == 8.0 and not any(each is kept[0] for each in others)


def test_a_post_accumulate_hook_can_take_the_step():
    def step(parameter):
        parameter -= parameter.grad
        parameter.grad = None

    w = ct.nn.Parameter(ct.tensor([3.0]))
    w.register_post_accumulate_grad_hook(step)
    for _ in range(2):
        (w * w / 4).backward()
    assert (w.item(), w.grad) == (0.75, None)
    ct.autograd.grad(w * w, w)
    assert w.item() == 0.75


@pytest.mark.parametrize(
    ("hook", "error", "words"),
    [
        (lambda grad: grad.sum(), ct.ShapeError, "changed the gradient's shape"),
        (lambda grad: grad.double(), ct.DTypeError, "changed the gradient's dtype"),
        (lambda grad: 1, TypeError, "Tensor or None"),
        (lambda grad: 1 / 0, ZeroDivisionError, "division"),
    ],
)
def test_a_hook_that_fails_changes_no_gradient(hook, error, words):
    x, other = leaf(1, 2), leaf(1)
    x.register_hook(hook)
    with pytest.raises(error, match=words):
        (x * other).sum().backward()
    assert x.grad is None and other.grad is None


def test_what_cannot_have_a_hook():
    with pytest.raises(RuntimeError, match="does not require grad"):
        ct.ones(1).register_hook(print)
    with pytest.raises(RuntimeError, match="not a leaf"):
        (leaf(1) * 2).register_post_accumulate_grad_hook(print)
    with pytest.raises(TypeError, match="callable"):
        leaf(1).register_hook(None)


@pytest.mark.parametrize("make", [lambda: leaf(1), lambda: leaf(1) * 2])
def test_a_hook_that_holds_its_tensor_is_collected(make):
    def cycle():
        x = make()
        x.register_hook(lambda grad: grad * x)
        return weakref.ref(x)

    reference = cycle()
    gc.collect()
    assert reference() is None


def test_hooks_around_a_compiled_function_run():
    w, x = leaf(2), leaf(3)
    w.register_hook(lambda grad: grad + 100)
    y = ct.compile(lambda x: w * x)(x)
    y.register_hook(lambda grad: grad * 2)
    y.backward()
    assert (w.grad.item(), x.grad.item()) == (106, 4)


def test_a_graph_refuses_hooks():
    w = leaf(2)
    with pytest.raises(ct.CompileError, match="hook"):
        ct.compile(lambda x: (w * x).register_hook(ct.neg))(ct.ones(1))
    logits, _ = ct.compile(lambda x: (y := w * x, y.sum()))(ct.ones(2))
    with pytest.raises(ct.CompileError, match="part of its gradient"):
        logits.register_hook(ct.neg)
    captured = ct.compile(lambda: ct.autograd.grad(w * w, w)[0])
    passed = ct.compile(lambda v: ct.autograd.grad(v * v, v)[0])
    assert captured().item() == passed(w).item() == 4
    handle = w.register_hook(ct.neg)
    for call in captured, lambda: passed(w):
        with pytest.raises(ct.CompileError, match="hook"):
            call()
    handle.remove()
    assert captured().item() == 4


@pytest.mark.parametrize("wrap", [lambda f: f, ct.compile])
def test_anomaly_mode_names_the_op_and_its_line(wrap):
    def root(x):
        return (x.sqrt() * 0).sum()

    x, line = leaf(0, 1), root.__code__.co_firstlineno + 1
    with ct.autograd.detect_anomaly():
        assert ct.is_anomaly_enabled()
        wrap(root)(leaf(1, 4)).backward()
        with pytest.raises(RuntimeError, match=f"sqrt: it returned nan.*hooks.py:{line}"):
            wrap(root)(x).backward()
    assert x.grad is None and not ct.is_anomaly_enabled()
    wrap(root)(x).backward()
    assert x.grad.isnan().tolist() == [True, False]
