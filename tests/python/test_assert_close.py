"""assert_close."""

import numpy as np
import pytest

import cotan as ct
from cotan.testing import assert_close


@pytest.mark.parametrize(
    ("dtype", "near", "far"),
    [
        (ct.float64, 1e-7, 1e-6),
        (ct.float32, 5e-6, 5e-5),
        (ct.float16, 2**-10, 2**-8),
        (ct.bfloat16, 2**-6, 2**-5),
        (ct.int32, 0, 1),
    ],
)
def test_default_tolerances(dtype, near, far):
    one = ct.ones(2, dtype=dtype)
    assert_close(one + near, one)
    with pytest.raises(AssertionError, match="2 of 2 elements differ"):
        assert_close(one + far, one)


def test_the_relative_tolerance_is_a_share_of_the_expected_value():
    assert_close(1.0, 2.0, rtol=0.5, atol=0)
    with pytest.raises(AssertionError):
        assert_close(2.0, 1.0, rtol=0.5, atol=0)
    with pytest.raises(ValueError, match="both"):
        assert_close(1.0, 1.0, rtol=0.5)


@pytest.mark.parametrize(
    ("actual", "expected", "message"),
    [
        (ct.ones(2), ct.ones(1), "shape"),
        (ct.ones(2), np.ones(2), "dtype float32, expected float64"),
        (ct.tensor(np.nan), np.nan, "got nan"),
        (ct.tensor(1.0), np.inf, "expected inf"),
        (ct.tensor(-np.inf), np.inf, "got -inf"),
        (ct.tensor([True]), ct.tensor([False]), "got True"),
        (ct.tensor(2**62), 2**62 + 1, "off by 1,"),
        (None, ct.ones(1), "got None"),
        ([1, 2], [1], "2 items"),
        ({"a": 1}, {"b": 1}, "keys"),
        ({"a": [1, ct.ones(1)]}, {"a": [1, ct.zeros(1)]}, r"item \['a'\]\[1\]"),
    ],
)
def test_differences(actual, expected, message):
    with pytest.raises(AssertionError, match=message):
        assert_close(actual, expected)


def test_options():
    assert_close(ct.tensor([np.nan, np.inf]), ct.tensor([np.nan, np.inf]), equal_nan=True)
    assert_close(ct.ones(2), np.ones(2), check_dtype=False)
    with pytest.raises(AssertionError, match="strides"):
        assert_close(ct.ones(2, 2).T, ct.ones(2, 2), check_stride=True)
    with pytest.raises(AssertionError, match=r"^mine$"):
        assert_close(1, 2, msg="mine")
    with pytest.raises(AssertionError, match=r"^mine: 1 of 1"):
        assert_close(1, 2, msg=lambda text: f"mine: {text}")
    with pytest.raises(TypeError, match="str"):
        assert_close("a", "a")
