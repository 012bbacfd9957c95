"""grad_norm, and clipping."""

import math

import numpy as np
import pytest

import cotan as ct
from cotan import nn
from cotan.nn.utils import clip_grad_norm_, clip_grad_value_
from cotan.testing import assert_close


def holding(dtype=ct.float32, **gradients):
    """A module with a parameter for each of these gradients."""
    module = nn.Module()
    for name, values in gradients.items():
        grad = None if values is None else ct.tensor(values, dtype=dtype)
        param = nn.Parameter(ct.ones(1) if grad is None else ct.ones_like(grad))
        param.grad = grad
        setattr(module, name, param)
    return module


@pytest.mark.parametrize(
    ("norm_type", "label"),
    [(1, "1.0"), (2, "2.0"), (3.14, "3.14"), (0.5, "0.5"), ("inf", "inf"), (math.inf, "inf")],
)
def test_each_norm_and_the_total(mode, norm_type, label):
    module = holding(vector=[2, -6, 1.5], unused=None)
    module.inner = holding(column=[[-7], [3]])
    parts = {"/vector": [2, 6, 1.5], "/inner.column": [7, 3], "_total": [2, 6, 1.5, 7, 3]}
    norms = mode(ct.grad_norm)(module, norm_type)
    assert norms == {
        f"grad_{label}_norm{key}": round(float(np.linalg.norm(values, float(label))), 4)
        for key, values in parts.items()
    }
    assert {type(norm) for norm in norms.values()} == {float}


def test_the_total_comes_from_unrounded_norms():
    module = holding(ct.float64, a=[0.4], b=[0.4])
    norms = ct.grad_norm(module, 1, group_separator=":", digits=0)
    assert norms == {"grad_1.0_norm:a": 0, "grad_1.0_norm:b": 0, "grad_1.0_norm_total": 1}
    assert ct.grad_norm(module, digits=None)["grad_2.0_norm_total"] == pytest.approx(0.32**0.5)


def test_odd_sets_of_gradients():
    assert ct.grad_norm(holding(a=None)) == {}
    norms = ct.grad_norm(holding(empty=[], full=[2]), "inf")
    assert list(norms.values()) == [0, 2, 2]
    tied = holding(a=[3, 4])
    tied.b = tied.a
    assert ct.grad_norm(tied) == {"grad_2.0_norm/a": 5, "grad_2.0_norm_total": 5}


@pytest.mark.parametrize("order", [1, 2, 3, "inf"])
def test_nan_reaches_the_total(order):
    *_, total = ct.grad_norm(holding(a=[1], b=[math.nan, 1], c=[2]), order).values()
    assert math.isnan(total)


@pytest.mark.parametrize("norm_type", [0, -1, -math.inf, math.nan, "two", None, True])
def test_a_bad_order_is_refused_before_the_module_is_read(norm_type):
    with pytest.raises(ValueError, match="`norm_type` must be a positive number or 'inf'"):
        ct.grad_norm(object(), norm_type)


@pytest.mark.parametrize("order", [1, 2, 3.5, "inf"])
@pytest.mark.parametrize("limit", [0, 1.5, 100])
def test_clipping_scales_all_gradients_alike(mode, order, limit):
    module = holding(a=[3, -4], unused=None, b=[[12]])
    norm = np.linalg.norm([3, 4, 12], float(order))
    total = mode(lambda: clip_grad_norm_(module.parameters(), limit, order))()
    assert_close(total, np.float32(norm))
    scale = min(1, limit / (norm + 1e-6))
    assert_close(module.a.grad, np.float32([3 * scale, -4 * scale]))
    assert_close(module.b.grad, np.float32([[12 * scale]]))
    assert module.unused.grad is None


@pytest.mark.parametrize(
    ("dtype", "size", "result"),
    [
        (ct.float16, 6e4, ct.float32),
        (ct.float32, 1e30, ct.float32),
        (ct.float64, 1e300, ct.float64),
    ],
)
def test_clipping_gradients_whose_squares_overflow(mode, dtype, size, result):
    param = holding(dtype, a=[size, size]).a
    assert_close(mode(clip_grad_norm_)(param, 1), ct.tensor(size * 2**0.5, dtype=result))
    assert_close(param.grad, ct.full((2,), 0.5**0.5, dtype=dtype))


def test_clipping_counts_a_repeated_parameter_once():
    param = holding(a=[3, 4]).a
    assert clip_grad_norm_([param, param], 1).item() == 5
    assert_close(param.grad, ct.tensor([0.6, 0.8]))
    assert clip_grad_norm_([], 1).item() == 0


def test_failed_clipping_changes_nothing():
    module = holding(a=[3], b=[math.inf])
    with pytest.raises(ValueError, match="max_norm"):
        clip_grad_norm_(module.a, -1)
    with pytest.raises(RuntimeError, match="non-finite"):
        clip_grad_norm_(module.parameters(), 1, error_if_nonfinite=True)
    with pytest.raises(ValueError, match="clip_value"):
        clip_grad_value_(module.parameters(), -1)
    assert module.a.grad.item() == 3


def test_clipping_by_value():
    module = holding(a=[-3, 0.5, 4], unused=None)
    clip_grad_value_(module.parameters(), 2)
    assert module.a.grad.tolist() == [-2, 0.5, 2]
