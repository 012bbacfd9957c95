"""The binding gives back every reference and every byte that a call takes, on failure too."""

import contextlib
import gc
import pickle
import sys
import weakref

import numpy as np
import pytest

import cotan as ct

X = ct.arange(6.0).view(2, 3)
WEIGHT = ct.ones(3, requires_grad=True)
ARRAY = np.ones(3, np.float32)


class Square(ct.autograd.Function):
    @staticmethod
    def forward(ctx, x, fails):
        ctx.save_for_backward(x)
        ctx.fails = fails
        return x * x

    @staticmethod
    def backward(ctx, grad):
        if ctx.fails:
            raise ValueError("as asked")
        return 2 * grad * ctx.saved_tensors[0], None


CALLS = {
    "operators": lambda: (2.5 - X * X, np.float32(1) < X, ARRAY + X),
    "keywords": lambda: ct.zeros(2, 3, dtype="int8", device="cpu").sum(axis=[0], keepdims=True),
    "outputs": lambda: (X.max(1), X.unbind(), ct.cat([X, X]), X.shape[1:]),
    "out": lambda: ct.sort(X, out=(ct.empty(0), ct.empty(0, dtype=ct.int64))),
    "indexing": lambda: X.clone().__setitem__(([0, 1], None, slice(2)), X[ct.tensor(0), :2]),
    "lists": lambda: ct.tensor([[1, 2.5, X[0, 0]], ARRAY]).tolist(),
    "numpy": lambda: ct.from_numpy(ARRAY).numpy(),
    "text": lambda: repr(X),
    "pickle": lambda: pickle.loads(pickle.dumps(X)),
    "function": lambda: Square.apply(WEIGHT, False).sum().backward(),
    "grad": lambda: ct.grad(WEIGHT.mul, params=[WEIGHT])(X),
}
FAILURES = {
    "shape": lambda: X + ARRAY[:2],
    "item of a list": lambda: ct.cat([X, None]),
    "late argument": lambda: ct.add(X, 2.5, alpha="a"),
    "subscript": lambda: X[[0], "a"],
    "ragged": lambda: ct.tensor([ARRAY, [1]]),
    "rule": lambda: Square.apply(WEIGHT, True).sum().backward(),
    "function": lambda: ct.grad(lambda x: x + ct.ones(5), params=[WEIGHT])(X),
}


def holdings():
    # Python's cache of attribute names takes the place of references to None as it fills.
    getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()
    gc.collect()
    ct.empty_cache()
    shared = (X, WEIGHT, ARRAY, ct.Tensor, ct.Size, ct.float32, None, True, False)
    return np.array([sys.getallocatedblocks(), ct.memory_reserved(), *map(sys.getrefcount, shared)])


def assert_flat(call, count):
    """A leak of one object, byte or reference in ten calls would show."""
    for _ in range(100):
        call()
    before = holdings()
    for _ in range(count):
        call()
    assert abs(holdings() - before).max() < count / 10


@pytest.fixture(autouse=True, scope="module")
def quick_collections():
    gc.freeze()
    yield
    gc.unfreeze()


def test_many_ops_leave_nothing_behind():
    assert_flat(lambda: X + 1, 100_000)


@pytest.mark.parametrize("name", CALLS)
def test_calls_leave_nothing_behind(name):
    assert_flat(CALLS[name], 1000)


@pytest.mark.parametrize("name", FAILURES)
def test_failures_leave_nothing_behind(name):
    errors = (TypeError, ValueError, IndexError)
    with pytest.raises(errors):
        FAILURES[name]()

    def fail():
        with contextlib.suppress(*errors):
            FAILURES[name]()

    assert_flat(fail, 1000)


def test_a_new_tensor_inherits_nothing_from_a_dead_one():
    dead = X + 1
    dead.label = "dead"
    reference = weakref.ref(dead)
    del dead
    fresh = X + 2
    assert (reference(), vars(fresh), weakref.getweakrefs(fresh)) == (None, {}, [])
    fresh.itself, reference = fresh, weakref.ref(fresh)
    del fresh
    gc.collect()
    assert reference() is None
