"""NumPy's values, made from their bytes. NumPy's own unpickling trusts the file."""

from __future__ import annotations

from typing import Any

from cotan._C import Tensor


def dtype(code: str) -> Any:
    import numpy as np

    if not isinstance(code, str):
        raise TypeError("a NumPy dtype is named by text")
    return np.dtype(code)


def array(data: Any, element: Any, shape: Any, is_column_major: bool = False) -> Any:
    """`data` is bytes, a tensor, or for an array of objects a list."""
    import numpy as np

    if element.hasobject:
        return np.fromiter(data, object, len(data)).reshape(shape)
    raw = (
        data.numpy(force=True).reshape(-1)
        if isinstance(data, Tensor)
        else bytearray(memoryview(data))
    )
    return np.frombuffer(raw, element).reshape(shape, order="F" if is_column_major else "C")


def scalar(element: Any, data: bytes) -> Any:
    return array(data, element, ())[()] if element.itemsize else element.type()
