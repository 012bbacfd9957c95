"""Comparing values, with a message that says where they differ."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import cotan as ct
from cotan import Tensor
from cotan.testing._arrays import Array, dtype_from, dtype_name, to_array

# rtol and atol. Integers and bools must be equal.
_TOLERANCES = {
    ct.float64: (1e-7, 1e-7),
    ct.float32: (1.3e-6, 1e-5),
    ct.float16: (1e-3, 1e-5),
    ct.bfloat16: (1.6e-2, 1e-5),
}


def difference(
    actual: Array,
    expected: Array,
    rtol: float,
    atol: float | Array,
    equal_nan: bool = True,
    among: Array | None = None,
) -> str | None:
    """Describes the elements with |actual - expected| > atol + rtol * |expected|, if there are any.

    The shapes are the same. Only the elements that the mask `among` marks are compared.
    """
    wrong = actual != expected
    if among is not None:
        wrong &= among
    if not wrong.any():
        return None
    with np.errstate(all="ignore"):
        if actual.dtype.kind in "iu" and expected.dtype.kind in "iu":
            # Converting first would round large integers to equal floats.
            high, low = np.maximum(actual, expected), np.minimum(actual, expected)
            error = (high.astype(np.uint64) - low.astype(np.uint64)).astype(np.float64)
        else:
            error = np.abs(actual.astype(np.float64) - expected)
        allowed = atol + rtol * np.abs(expected.astype(np.float64))
        wrong &= ~(np.isfinite(error) & (error <= allowed))
        if equal_nan:
            wrong &= ~(np.isnan(actual) & np.isnan(expected))
        if not wrong.any():
            return None
        excess = np.where(wrong, np.where(np.isfinite(error), error - allowed, np.inf), -np.inf)
    worst = np.unravel_index(np.argmax(excess), excess.shape)
    compared = wrong.size if among is None else np.count_nonzero(among)
    return (
        f"{np.count_nonzero(wrong)} of {compared} elements differ; the worst is at "
        f"{[int(index) for index in worst]}: got {actual[worst]}, expected {expected[worst]} "
        f"(off by {error[worst]:.3g}, where {allowed[worst]:.3g} is allowed)"
    )


def _is_sequence(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def _pairs(actual: Any, expected: Any, path: str) -> Iterator[tuple[str, Any, Any]]:
    """The leaves of two nests side by side, each after the subscripts that lead to it."""
    keys: Sequence[Any]
    where = f"item {path}: " if path else ""
    if isinstance(actual, Mapping) and isinstance(expected, Mapping):
        if actual.keys() != expected.keys():
            raise AssertionError(f"{where}got the keys {list(actual)}, expected {list(expected)}")
        keys = list(expected)
    elif _is_sequence(actual) and _is_sequence(expected):
        if len(actual) != len(expected):
            raise AssertionError(f"{where}got {len(actual)} items, expected {len(expected)}")
        keys = range(len(expected))
    else:
        yield where, actual, expected
        return
    for key in keys:
        yield from _pairs(actual[key], expected[key], f"{path}[{key!r}]")


def _values_and_dtype(value: Any) -> tuple[Array, ct.dtype]:
    if isinstance(value, Tensor):
        return to_array(value), value.dtype
    if not isinstance(value, np.ndarray | np.generic | int | float):
        raise TypeError(f"assert_close: cannot compare a {type(value).__name__} here")
    values = np.asarray(value)
    return values, dtype_from(values.dtype)


def assert_close(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Asserts that the shapes are equal, and that |actual - expected| <= atol + rtol * |expected|.

    Args:
        actual, expected: tensors, NumPy arrays or numbers, or sequences or mappings of those.
        rtol, atol: both or neither. The defaults are PyTorch's for the coarser of the two dtypes,
            and 0 for integers.
        equal_nan: whether NaN equals NaN.
        check_device, check_dtype, check_stride: whether those must be equal too. A Python number
            has none of them.
        msg: a message to raise instead, or a function that makes one from the usual message.
    """
    if (rtol is None) != (atol is None):
        raise ValueError("assert_close: give both rtol and atol, or neither")

    def compare(got: Any, wanted: Any) -> str | None:
        if got is None or wanted is None:
            return None if got is wanted else f"got {got}, expected {wanted}"
        (values, dtype), (wanted_values, wanted_dtype) = map(_values_and_dtype, (got, wanted))
        if values.shape != wanted_values.shape:
            return f"got the shape {list(values.shape)}, expected {list(wanted_values.shape)}"
        have_dtypes = hasattr(got, "dtype") and hasattr(wanted, "dtype")
        if check_dtype and have_dtypes and dtype != wanted_dtype:
            return f"got the dtype {dtype_name(dtype)}, expected {dtype_name(wanted_dtype)}"
        if isinstance(got, Tensor) and isinstance(wanted, Tensor):
            if check_device and got.device != wanted.device:
                return f"got the device {got.device}, expected {wanted.device}"
            if check_stride and got.stride() != wanted.stride():
                return f"got the strides {got.stride()}, expected {wanted.stride()}"
        if rtol is not None and atol is not None:
            return difference(values, wanted_values, rtol, atol, equal_nan)
        coarser = max(_TOLERANCES.get(each, (0.0, 0.0)) for each in (dtype, wanted_dtype))
        return difference(values, wanted_values, *coarser, equal_nan)

    try:
        for where, got, wanted in _pairs(actual, expected, ""):
            if problem := compare(got, wanted):
                raise AssertionError(where + problem)
    except AssertionError as error:
        if msg is None:
            raise
        raise AssertionError(msg(str(error)) if callable(msg) else msg) from None
