"""l2_normalize and functional.normalize."""

import numpy as np
import pytest

import cotan as ct
from cotan.nn import functional
from cotan.testing import assert_close, check_op

FLOATS = ["float64", "float32", "float16", "bfloat16"]
CASES = [((3, 4, 2, 5), 1), ((4, 3, 7, 9), 0), ((4, 2, 3, 7), -1)]


def sample(shape, dtype=np.float64):
    return np.random.default_rng(5).random(shape, dtype)


def with_eps_inside(x, axis, epsilon):
    length = np.sqrt(np.square(x).sum(axis, keepdims=True) + epsilon)
    return x / length, length


@pytest.mark.parametrize(("shape", "axis"), CASES)
@pytest.mark.parametrize("epsilon", [1e-8, 0.5])
def test_l2_normalize_and_its_norm(shape, axis, epsilon):
    def fn(x, **options):
        return ct.l2_normalize(x, return_norm=True, **options)

    options = {"axis": axis, "epsilon": epsilon}
    check_op(fn, with_eps_inside, [sample(shape)], kwargs=options, dtypes=FLOATS)


@pytest.mark.parametrize(
    ("shape", "axis", "p", "epsilon"),
    [(*case, 2, 1e-8) for case in CASES] + [((5, 3), 1, p, 0.9) for p in (1, 2, 3, np.inf)],
)
def test_normalize(shape, axis, p, epsilon):
    check_op(
        lambda x: functional.normalize(x, p, axis=axis, epsilon=epsilon),
        lambda x: x / np.maximum(np.linalg.norm(x, p, axis, keepdims=True), epsilon),
        [sample(shape)],
        dtypes=FLOATS,
    )


def test_the_two_place_eps_differently():
    x = ct.tensor([[3e-7, 4e-7]], dtype=ct.float64)
    assert_close(functional.normalize(x), np.array([[0.6, 0.8]]))
    assert_close(ct.l2_normalize(x), np.array([[0.3, 0.4]]) / 1.25**0.5)


@pytest.mark.parametrize(("shape", "axis"), [((8, 1024, 14, 14), 2), ((2048, 2048), 1)])
def test_large_inputs_without_gradients(mode, shape, axis):
    x = sample(shape)
    expected = with_eps_inside(x, axis, 1e-8)
    with ct.no_grad():
        found = mode(ct.l2_normalize)(ct.from_numpy(x), axis, 1e-8, return_norm=True)
        assert_close(found, expected, rtol=1e-13, atol=0)
        assert_close(mode(functional.normalize)(ct.from_numpy(x), dim=axis), expected[0])


@pytest.mark.parametrize("function", [ct.l2_normalize, functional.normalize])
@pytest.mark.parametrize("dtype", [ct.int64, ct.uint8, ct.bool])
def test_integers_are_refused(mode, function, dtype):
    with pytest.raises(TypeError, match="normalize"):
        mode(function)(ct.ones(3, 3, dtype=dtype))
