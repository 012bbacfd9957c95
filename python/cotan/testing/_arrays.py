"""Between tensors and NumPy arrays, in every dtype. NumPy lacks bfloat16."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

import cotan as ct
from cotan import Tensor

Array = NDArray[Any]


def dtype_name(dtype: ct.dtype) -> str:
    """The name without the package's, such as "float32"."""
    return str(dtype).rpartition(".")[2]


def dtype_from(dtype: Any) -> ct.dtype:
    """A dtype of Cotan's, from one, from its name, or from NumPy's."""
    if isinstance(dtype, ct.dtype):
        return dtype
    found = getattr(ct, dtype if isinstance(dtype, str) else np.dtype(dtype).name, None)
    if not isinstance(found, ct.dtype):
        raise TypeError(f"Cotan has no dtype {dtype!r}")
    return found


def to_array(tensor: Tensor) -> Array:
    """The tensor's values. Those of bfloat16 come as float32."""
    tensor = tensor.detach().cpu()
    values: Array = (tensor.float() if tensor.dtype == ct.bfloat16 else tensor).numpy()
    return values


def rounded(values: Array, dtype: ct.dtype) -> Array:
    """A dense copy of `values` as `dtype` holds them. Floats come as float64."""
    with np.errstate(all="ignore"):
        if dtype == ct.bfloat16:
            # Eight significant bits, in the range of float32.
            _, exponent = np.frexp(values := values.astype(np.float64))
            unit = np.ldexp(1.0, np.maximum(exponent, -125) - 8)
            values = np.asarray(np.rint(values / unit) * unit).astype(np.float32)
        elif values.dtype.kind == "f" and dtype == ct.uint8:
            values = values.astype(np.int64).astype(np.uint8)  # so that negative ones wrap
        else:
            values = values.astype(dtype_name(dtype))
    return np.array(values, np.float64 if dtype.is_floating_point else None, order="C")


def to_tensor(values: Array, dtype: ct.dtype, like: Array, device: ct.device) -> Tensor:
    """A new tensor with the strides of `like`. Among floats, the gaps that they leave hold NaN."""
    strides = [abs(stride) // like.itemsize for stride in like.strides]
    span = 1 + sum(stride * (size - 1) for stride, size in zip(strides, like.shape))
    gap = np.nan if dtype.is_floating_point else 1
    start = 0 if like.flags.c_contiguous else 1  # as a slice is seldom aligned
    memory = np.full(start + span if values.size else 0, gap, values.dtype)
    as_strided(memory[start:], like.shape, [stride * memory.itemsize for stride in strides])[
        ...
    ] = values
    return (
        ct.as_tensor(memory, device="cpu")
        .to(dtype)
        .to(device)
        .as_strided(like.shape, strides, start)
        .detach()
    )
