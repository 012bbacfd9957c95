"""Tensors as text."""

import math

import pytest

import cotan as ct


@pytest.fixture(autouse=True)
def default_options():
    yield
    ct.set_printoptions(profile="default")


@pytest.mark.parametrize(
    ("tensor", "text"),
    [
        (ct.tensor(3), "tensor(3)"),
        (ct.tensor([1.0, 2.0]), "tensor([1., 2.])"),
        (ct.tensor([0.5, -math.inf]), "tensor([0.5000,   -inf])"),
        (ct.tensor([1e-7, 1.0]), "tensor([1.0000e-07, 1.0000e+00])"),
        (ct.tensor([True, False]), "tensor([ True, False])"),
        (ct.tensor([[1, 20], [3, 4]]), "tensor([[ 1, 20],\n        [ 3,  4]])"),
        (ct.ones(1, dtype=ct.float64), "tensor([1.], dtype=cotan.float64)"),
        (ct.ones(1, requires_grad=True), "tensor([1.], requires_grad=True)"),
        (ct.zeros(0, 3), "tensor([], size=(0, 3))"),
        (ct.arange(2000), "tensor([   0,    1,    2,  ..., 1997, 1998, 1999])"),
    ],
)
def test_repr(tensor, text):
    assert repr(tensor) == str(tensor) == text


def test_a_result_names_its_history():
    result = ct.ones(1, requires_grad=True) * 2
    assert repr(result) == f"tensor([2.], grad_fn={result.grad_fn!r})"


def test_options_add_up():
    ct.set_printoptions(precision=1)
    ct.set_printoptions(threshold=3, edgeitems=1)
    assert repr(ct.linspace(0, 1.5, 4)) == "tensor([0.0,  ..., 1.5])"
    ct.set_printoptions(sci_mode=True)
    assert repr(ct.tensor(0.5)) == "tensor(5.0e-01)"
    with pytest.raises(ValueError, match="profile"):
        ct.set_printoptions(profile="long")


def test_a_long_text_is_whole():
    ct.set_printoptions(threshold=math.inf, linewidth=60)
    text = repr(ct.arange(5000))
    assert [int(word) for word in text[8:-2].split(",")] == list(range(5000))
    assert max(map(len, text.splitlines())) <= 60


def test_other_objects():
    assert (repr(ct.long), str(ct.device("cpu", 0))) == ("cotan.int64", "cpu:0")
    assert repr(ct.device("cpu")) == "device(type='cpu')"
