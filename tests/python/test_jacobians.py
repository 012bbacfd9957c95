"""autograd.functional, gradcheck and func, against derivatives that are worked out on paper."""

import numpy as np
import pytest

import cotan as ct
from cotan import func, nn
from cotan.autograd import GradcheckError, functional, gradcheck, gradgradcheck
from cotan.testing import assert_close

A = ct.tensor([[1.0, 2, 3], [-1, 0, 4]], dtype=ct.float64)
X = ct.tensor([0.5, -1, 2], dtype=ct.float64)
V = ct.tensor([1.0, 3, -2], dtype=ct.float64)
U = ct.tensor([2.0, -1], dtype=ct.float64)


def field(x):
    return (A @ x).sin()


def energy(x):
    return field(x).sum()


def by_numpy(x):
    """The Jacobian of `field` and the Hessian of `energy`."""
    a, angles = A.numpy(), A.numpy() @ x.numpy()
    return ct.tensor(np.cos(angles)[:, None] * a), ct.tensor(a.T * -np.sin(angles) @ a)


J, H = by_numpy(X)

DERIVATIVES = {
    "vjp": (lambda x: functional.vjp(field, x, U), (field(X), U @ J)),
    "jvp": (lambda x: functional.jvp(field, x, V), (field(X), J @ V)),
    "vhp": (lambda x: functional.vhp(energy, x, V), (energy(X), V @ H)),
    "hvp": (lambda x: functional.hvp(energy, (x,), (V,)), (energy(X), (H @ V,))),
    "jacobian": (lambda x: functional.jacobian(field, x, vectorize=True), J),
    "hessian": (lambda x: functional.hessian(energy, x), H),
    "func.grad": (func.grad_and_value(energy), (J.sum(0), energy(X))),
    "func.vjp": (lambda x: func.vjp(field, x)[1](U), (U @ J,)),
    "func.jvp": (lambda x: func.jvp(field, (x,), (V,)), (field(X), J @ V)),
    "func.jacrev": (func.jacrev(field), J),
    "func.hessian": (func.hessian(energy), H),
    "jvp of grad": (lambda x: func.jvp(func.grad(energy), (x,), (V,))[1], H @ V),
    "vmap of jacfwd": (
        lambda x: ct.vmap(func.jacfwd(field))(ct.stack([x, V])),
        ct.stack([J, by_numpy(V)[0]]),
    ),
}


@pytest.mark.parametrize(
    "mode", [lambda f: f, ct.no_grad(), ct.compile], ids=["on", "off", "graph"]
)
@pytest.mark.parametrize(("derivative", "expected"), DERIVATIVES.values(), ids=DERIVATIVES)
def test_values_with_no_history(derivative, expected, mode):
    found = mode(derivative)(X)
    assert_close(found, expected)
    assert not any(x.requires_grad for x in ct._nested.leaves(found))


@pytest.mark.parametrize(
    "derivative",
    [
        lambda x, v: functional.jvp(field, x, v, create_graph=True),
        lambda x, v: functional.vhp(energy, x, v, create_graph=True),
        lambda x, v: functional.jacobian(field, x, create_graph=True) @ v,
        lambda x, v: func.jvp(field, (x,), (v,)),
        lambda x, v: func.vjp(ct.sin, X)[1](v)[0] * x,
        lambda x, v: func.grad(lambda y: (y * v).sin() @ x)(X),
        lambda x, v: func.hessian(energy)(x) @ v,
    ],
)
def test_results_can_be_differentiated(derivative):
    assert gradcheck(derivative, (X.clone().requires_grad_(), V.clone().requires_grad_()))


def test_blocks_are_by_output_and_then_input_with_zeros_where_unused():
    def f(a, b):
        return a * 2, a.sum() * b

    x, y = ct.ones(2), ct.tensor(3.0)
    expected = (2 * ct.eye(2), ct.zeros(2)), (ct.full((2,), 3.0), ct.tensor(2.0))
    assert_close(functional.jacobian(f, (x, y)), expected)
    assert_close(func.jacrev(f, (0, 1))(x, y), expected)
    with pytest.raises(RuntimeError, match="independent"):
        functional.jacobian(f, (x, y), strict=True)


def test_an_argument_counts_apart_from_other_uses_of_the_tensor():
    x = ct.tensor(3.0, requires_grad=True)
    slope = func.grad(lambda y: x * y * y)(x)
    assert (slope.item(), ct.autograd.grad(slope, x)[0].item()) == (18, 12)


def test_dicts_are_matched_by_key():
    primals, tangents = {"a": X, "b": V}, {"b": ct.zeros_like(V), "a": ct.ones_like(X)}
    assert_close(func.jvp(lambda d: d["a"] * d["b"], (primals,), (tangents,))[1], V)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: functional.vjp(field, X), ValueError, "'v' may be left out"),
        (lambda: functional.jvp(field, X, U), ValueError, r"\[\[3\]\], not \[\[2\]\]"),
        (lambda: functional.hessian(field, X), ValueError, "one element"),
        (lambda: functional.jacobian(field, [X]), TypeError, "list"),
        (lambda: func.grad(field)(X), ValueError, "rank 0"),
        (lambda: func.grad(energy, 1)(X), IndexError, "argnums"),
        (lambda: func.grad(energy)(X.long()), TypeError, "int64"),
        (lambda: ct.vmap(ct.add)(X, U), ValueError, r"\[2, 3\]"),
        (lambda: ct.vmap(ct.add)(X, 1), ValueError, "must be None"),
        (lambda: ct.vmap(ct.rand_like)(X), RuntimeError, "randomness"),
        (lambda: gradcheck(field, X), ValueError, "require grad"),
        (lambda: gradcheck(field, X, check_forward_ad=True), NotImplementedError, "forward_ad"),
    ],
)
def test_mistakes(call, error, text):
    with pytest.raises(error, match=text):
        call()


def test_batched_cotangents():
    x = X.clone().requires_grad_()
    assert_close(ct.autograd.grad(field(x), x, ct.eye(2).double(), is_grads_batched=True), (J,))


def test_vmap_axes_and_draws():
    def f(d, scale):
        return {"scaled": d["a"] * scale, "shifted": d["a"] + d["b"]}

    found = ct.vmap(f, ({"b": 0, "a": 1}, None), 1)({"a": A, "b": X}, 2)
    assert_close(found, {"scaled": A * 2, "shifted": A + X})
    for randomness, count in ("same", 1), ("different", 3):
        assert len(set(ct.vmap(ct.rand_like, randomness=randomness)(X).tolist())) == count


def test_gradients_per_sample_leave_the_module_as_it_was():
    net, inputs = nn.Sequential(nn.Linear(3, 1).double()), ct.stack([X, V])
    own = dict(net.named_parameters())
    params = {name: ct.ones_like(p) for name, p in own.items()}
    slopes = func.grad(lambda p, x: func.functional_call(net, p, x).square().sum())
    found, outputs = ct.vmap(slopes, (None, 0))(params, inputs), inputs.sum(1, True) + 1
    assert_close(found, {"0.weight": (2 * outputs * inputs)[:, None], "0.bias": 2 * outputs})
    with pytest.raises(ct.ShapeError):
        func.functional_call(net, params, U)
    assert net[0].weight is own["0.weight"] is next(net.parameters())
    assert net[0].weight.grad is None


def test_functional_call_follows_ties():
    net = nn.Sequential(nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False))
    net[1].weight = nn.init.ones_(net[0].weight)
    given, x = {"0.weight": ct.tensor([[3.0]])}, ct.ones(1)
    assert func.functional_call(net, given, x, strict=True).item() == 9
    assert func.functional_call(net, given, x, tie_weights=False).item() == 3
    with pytest.raises(ValueError, match=r"1\.weight.* missing"):
        func.functional_call(net, given, x, tie_weights=False, strict=True)


def test_an_ensemble():
    nets, x = [nn.Linear(2, 2) for _ in range(3)], ct.ones(2)
    outputs = ct.vmap(lambda *state: func.functional_call(nets[0], state, x))
    assert_close(outputs(*func.stack_module_state(nets)), ct.stack([net(x) for net in nets]))


def cube(slope):
    class Cube(ct.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x**3

        @staticmethod
        def backward(ctx, grad):
            return grad * slope(*ctx.saved_tensors)

    return Cube.apply


def test_gradcheck_tells_right_derivatives_from_wrong_ones():
    x = X.clone().requires_grad_()
    right, first_only = cube(lambda x: 3 * x * x), cube(lambda x: 3 * x * x.detach())
    assert gradcheck(right, x) and gradgradcheck(right, x) and gradcheck(first_only, x)
    assert not gradgradcheck(first_only, x, raise_exception=False)
    assert not gradcheck(ct.detach, x, raise_exception=False)
    with pytest.raises(GradcheckError, match="output 0 with respect to input 0"):
        gradcheck(cube(lambda x: 2 * x * x), x)
    assert (x.tolist(), x.grad) == (X.tolist(), None)


def test_gradcheck_moves_the_tensors_that_a_module_holds():
    net = nn.Linear(3, 2).double()
    assert gradcheck(lambda *_: net(X).tanh(), tuple(net.parameters()))
