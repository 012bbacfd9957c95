"""Gradients by a tensor that is one of several others, depending on the path taken."""

import pytest

import cotan as ct


def slope(x, y, condition, uses_source):
    chosen = x if condition > 0 else y
    loss = chosen * chosen + (x if uses_source else 0)
    return ct.autograd.grad(loss, chosen)[0]


def arguments(condition):
    x, y = (ct.tensor(value, requires_grad=True) for value in (3.0, 5.0))
    return x, y, ct.tensor(condition)


@pytest.mark.parametrize(("condition", "expected"), [(1, 6), (-1, 10)])
def test_it_has_the_gradient_of_its_own_uses(mode, condition, expected):
    assert mode(slope)(*arguments(condition), False).item() == expected


def test_a_graph_refuses_it_if_a_source_is_also_used_apart():
    assert slope(*arguments(1), True).item() == 7
    with pytest.raises(ct.CompileError, match="clone it first"):
        ct.compile(slope)(*arguments(1), True)
