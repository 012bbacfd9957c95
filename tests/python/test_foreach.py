"""The `_foreach_` functions, which optimizers written for PyTorch call."""

import pytest

import cotan as ct


def tensors(*lists):
    return [ct.tensor(values, dtype=ct.float64) for values in lists]


def values(results):
    return [each.tolist() for each in results]


def test_an_operand_is_one_value_or_one_for_each_tensor():
    xs = tensors([1, 2], [3])
    assert values(ct._foreach_mul(xs, 2)) == [[2, 4], [6]]
    assert values(ct._foreach_mul(xs, [2, 10])) == [[2, 4], [30]]
    assert values(ct._foreach_add(xs, tensors([1, 1], [2]), alpha=-2)) == [[-1, 0], [-1]]
    assert values(ct._foreach_pow(2, xs)) == [[2, 4], [8]]
    assert values(ct._foreach_norm(tensors([3, -4], [2]), ord=1)) == [7, 2]
    assert values(xs) == [[1, 2], [3]]


@pytest.mark.parametrize("prepare", [lambda f: f, ct.compile], ids=["eager", "compiled"])
def test_in_place_forms(prepare):
    @prepare
    def update(xs, ys):
        ct._foreach_addcmul_(xs, ys, ys, [1, -1])
        ct._foreach_maximum_(xs, 0)
        ct._foreach_lerp_(xs, ys, 0.5)

    xs = tensors([1, 2], [3])
    update(xs, tensors([1, 2], [4]))
    assert values(xs) == [[1.5, 4], [2]]


def test_lists_of_different_lengths_change_nothing():
    xs = tensors([1], [2])
    with pytest.raises(ValueError, match="_foreach_add_: the lists must be equally long"):
        ct._foreach_add_(xs, tensors([1]))
    assert values(xs) == [[1], [2]]
    assert not hasattr(ct, "_foreach_matmul")
