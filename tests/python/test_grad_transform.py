"""ct.grad and ct.value_and_grad."""

import numpy as np
import pytest

import cotan as ct


def values(nest):
    return nest.tolist() if isinstance(nest, ct.Tensor) else tuple(map(values, nest))


def test_argnums():
    x, y = ct.tensor([2.0, 3.0]), ct.tensor(5.0)

    def f(x, label, y, *, scale=1):
        return x * x * y * scale

    assert values(ct.grad(f)(x, "a", y)) == [20, 30]
    assert values(ct.grad(f, argnums=-1)(x, "a", y, scale=2)) == 26
    assert values(ct.grad(f, argnums=(2, 0, 2))(x, "a", y)) == (13, [20, 30], 13)
    assert values(ct.grad(f, argnums=(0,))(x, "a", y)) == ([20, 30],)
    assert not x.requires_grad


def test_numbers_and_arrays_become_tensors():
    assert values(ct.grad(lambda x, y: x * y, (0, 1))(3, np.array([1.0, 4.0]))) == (5, [3, 3])


def test_cotangents():
    x = ct.tensor([1.0, 2.0])
    g = ct.grad(lambda x: (x * x, x.sum(), x.argmax()))
    assert values(g(x)) == [3, 5]
    assert values(g(x, cotangent=(ct.tensor([10.0, 0.0]), None, None))) == [21, 1]
    assert values(ct.grad(ct.square)(x, cotangent=3)) == [6, 12]
    with pytest.raises(ValueError, match="1 cotangents for 3 outputs"):
        g(x, cotangent=x)
    with pytest.raises(ValueError, match=r"\[3\]"):
        ct.grad(ct.square)(x, cotangent=ct.ones(3))


def test_params():
    weight, unused = ct.tensor(3.0, requires_grad=True), ct.ones(2, requires_grad=True)
    x = ct.tensor(2.0)

    def f(x):
        return weight * x * x

    g = ct.grad(f, params=iter([weight, unused]))
    assert values(g(x)) == values(g(x)) == (12, (4, [0, 0]))
    assert values(ct.grad(f, None, [weight])(x)) == (4,)
    assert values(ct.grad(f, params=[])(x)) == (12, ())
    assert weight.grad is unused.grad is None


def test_what_the_output_does_not_depend_on_gets_zeros():
    x = ct.ones(2)
    assert values(ct.grad(lambda x, y: x, (0, 1))(x, ct.ones(3))) == ([1, 1], [0, 0, 0])
    assert values(ct.grad(lambda x: ct.ones(1))(x)) == [0, 0]


def test_each_argument_counts_apart():
    x = ct.tensor(3.0, requires_grad=True)
    assert values(ct.grad(lambda a, b: a * a * b, (0, 1))(x, x)) == (18, 9)
    assert values(ct.grad(lambda a, b: a * a * b)(x, x)) == 18
    assert values(ct.grad(lambda a: a * x)(x)) == 3


def test_has_aux_and_value_and_grad():
    x = ct.tensor(3.0)

    def f(x):
        return x * x, {"double": 2 * x, "label": "a"}

    grad, aux = ct.grad(f, has_aux=True)(x)
    assert (grad.item(), aux["double"].item(), aux["label"]) == (6, 6, "a")
    (out, aux), grad = ct.value_and_grad(f, has_aux=True)(x)
    assert (out.item(), grad.item(), aux["label"]) == (9, 6, "a")
    assert values(ct.value_and_grad(ct.square)(x)) == (9, 6)


def test_nesting():
    g, found = lambda x: x**4, []
    for _ in range(6):
        g = ct.grad(g)
        found.append(g(ct.tensor(2.0)).item())
    assert found == [32, 48, 48, 24, 0, 0]


def test_an_inner_derivative_does_not_see_the_outer_variable():
    outer = ct.grad(lambda x: x * ct.grad(lambda y: x + y)(x))
    assert outer(ct.tensor(5.0)).item() == 1


def test_grad_mode_outside_decides_the_history():
    x = ct.tensor(2.0, requires_grad=True)
    cube = ct.value_and_grad(lambda x: (x**3, [x * 2]), has_aux=True)
    cube(x)[1].backward()
    assert x.grad.item() == 12
    with ct.no_grad():
        (out, aux), grad = cube(x)
        assert ct.grad(ct.grad(lambda x: x**3))(x).item() == 12
        assert not ct.is_grad_enabled()
    assert (out.item(), grad.item()) == (8, 12)
    assert not (out.requires_grad or grad.requires_grad or aux[0].requires_grad)


def test_python_control_flow():
    def squares(x):
        while x < 10:
            x = x * x
        return x

    first = ct.grad(squares)
    assert (first(2.0).item(), ct.grad(first)(2.0).item(), first(20.0).item()) == (32, 48, 1)
    assert ct.grad(lambda x: x.sqrt() if x > 0 else x)(-1.0).item() == 1


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (ct.grad(ct.exp, 1), IndexError, "argnums"),
        (lambda x: ct.grad(ct.exp, None), ValueError, "params"),
        (lambda x: ct.grad(ct.exp)(x.long()), TypeError, "int64"),
        (lambda x: ct.grad(ct.exp)("a"), TypeError, "str"),
        (ct.grad(float), TypeError, "returned float"),
        (ct.grad(ct.exp, has_aux=True), TypeError, "aux"),
        (ct.grad(lambda x: 1 // 0), ZeroDivisionError, "by zero"),
    ],
)
def test_mistakes_leave_the_mode_alone(call, error, text):
    with ct.no_grad():
        with pytest.raises(error, match=text):
            call(ct.ones(1))
        assert not ct.is_grad_enabled()
