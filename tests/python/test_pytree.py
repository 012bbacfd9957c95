import pytest

from cotan.utils import _pytree as pytree


def test_a_nest_comes_apart_and_goes_together_again():
    tree = {"b": [1, (2, None)], "a": "text"}
    leaves, spec = pytree.tree_flatten(tree)
    assert leaves == [1, 2, None, "text"]
    assert pytree.tree_unflatten("wxyz", spec) == {"b": ["w", ("x", "y")], "a": "z"}
    assert pytree.tree_map_only(int, abs, [-1, {"k": (-2, -0.5)}]) == [1, {"k": (2, -0.5)}]
    with pytest.raises(ValueError, match="1 leaves for 4 places"):
        pytree.tree_unflatten([0], spec)
