"""The forms of joining and cutting that are spelled in Python, and scatter_reduce at its kinks."""

import numpy as np
import pytest

import cotan as ct

CUBE = np.arange(48.0).reshape(2, 4, 6)


def lists(pieces):
    return [piece.tolist() for piece in pieces]


@pytest.mark.parametrize("cuts", [2, (1, 3)])
@pytest.mark.parametrize("name", ["hsplit", "vsplit", "dsplit"])
def test_splits_are_numpys(name, cuts):
    assert lists(getattr(ct, name)(ct.tensor(CUBE), cuts)) == lists(getattr(np, name)(CUBE, cuts))
    with pytest.raises(ct.ShapeError, match="5 equal parts"):
        getattr(ct, name)(ct.tensor(CUBE), 5)


@pytest.mark.parametrize("cuts", [4, [1, 5]])
def test_tensor_split_takes_numbers_and_tensors(cuts):
    for given in (cuts, ct.tensor(cuts)):
        assert lists(ct.tensor(CUBE).tensor_split(given, 2)) == lists(np.array_split(CUBE, cuts, 2))


def test_tensors_come_one_by_one_or_in_a_list():
    a, b = ct.arange(2), ct.arange(3)
    for grids in (ct.meshgrid(a, b, indexing="xy"), ct.meshgrid([a, b], indexing="xy")):
        assert lists(grids) == lists(np.meshgrid(range(2), range(3)))
    assert ct.atleast_3d(a).shape == (1, 2, 1)
    assert [x.shape for x in (*ct.atleast_2d(a, b), *ct.atleast_2d([a]))] == [
        (1, 2),
        (1, 3),
        (1, 2),
    ]


def test_broadcast_shapes():
    for shapes in [(), ((2, 1), 3), ((0,), (4, 1), ())]:
        assert ct.broadcast_shapes(*shapes) == np.broadcast_shapes(*shapes)
    with pytest.raises(ct.ShapeError, match="broadcast"):
        ct.broadcast_shapes((2,), (3,))


@pytest.mark.parametrize(
    ("reduce", "values", "slopes"),
    [
        ("prod", [2, 0, 3], [0, 6, 0]),
        ("prod", [0, 0, 3], [0, 0, 0]),
        ("amax", [3, 1, 3], [0.5, 0, 0.5]),
    ],
)
def test_scatter_reduce_at_zeros_and_ties(reduce, values, slopes):
    source = ct.tensor(values, dtype=ct.float32, requires_grad=True)
    ct.ones(1).scatter_reduce(0, ct.zeros(3).long(), source, reduce).backward()
    assert source.grad.tolist() == slopes


def test_scatter_can_add_and_multiply():
    x, places = ct.full((3,), 2.0), ct.tensor([0, 0, 2])
    assert x.scatter(0, places, 3.0, reduce="add").tolist() == [8, 2, 5]
    assert x.scatter_(0, places, 3.0, reduce="multiply").tolist() == [18, 2, 6]
