"""Turning a list of samples into a batch."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence, Sequence
from typing import Any, TypeAlias

from cotan import _C, _dtypes
from cotan._C import Tensor, ops
from cotan._creation import as_tensor
from cotan._errors import ShapeError

__all__ = ["collate", "default_collate", "default_collate_fn_map", "default_convert"]

_Table: TypeAlias = dict[type | tuple[type, ...], Callable[..., Any]]


def _stack(batch: Sequence[Any], *, collate_fn_map: _Table | None = None) -> Tensor:
    return ops.stack(batch)


def _floats(batch: Sequence[Any], *, collate_fn_map: _Table | None = None) -> Tensor:
    return _C.from_nested(batch, _dtypes.float64)


def _integers(batch: Sequence[Any], *, collate_fn_map: _Table | None = None) -> Tensor:
    return _C.from_nested(batch)


def _unchanged(batch: Sequence[Any], *, collate_fn_map: _Table | None = None) -> Sequence[Any]:
    return batch


# What `default_collate` does with each type. Programs add their own.
default_collate_fn_map: _Table = {
    Tensor: _stack,
    float: _floats,
    int: _integers,
    str: _unchanged,
    bytes: _unchanged,
}


def _is_numeric_array(value: Any) -> bool:
    numpy = sys.modules.get("numpy")  # there is no array before it is imported
    is_array = numpy is not None and isinstance(value, numpy.ndarray | numpy.generic)
    return is_array and value.dtype.kind in "biufc"


def _arrays(batch: Sequence[Any]) -> Tensor:
    import numpy as np

    if len({np.shape(array) for array in batch}) > 1:
        shapes = list(dict.fromkeys(np.shape(array) for array in batch))
        raise ShapeError(
            f"default_collate: the samples have the shapes {shapes[0]} and {shapes[1]}"
        )
    return as_tensor(np.array(batch, order="C"))


def _mapping_like(model: Mapping[Any, Any], values: dict[Any, Any]) -> Any:
    if type(model) is dict:
        return values
    if isinstance(model, MutableMapping):
        twin = copy.copy(model)  # it may have attributes, or a constructor that takes no dict
        twin.update(values)
        return twin
    return _of_same_type(model, values)


def _sequence_like(model: Sequence[Any], items: list[Any]) -> Any:
    if isinstance(model, tuple):
        return type(model)(*items) if hasattr(model, "_fields") else items
    if type(model) is not list and isinstance(model, MutableSequence):
        twin = copy.copy(model)
        for position, item in enumerate(items):
            twin[position] = item
        return twin
    return _of_same_type(model, items)


def _of_same_type(model: Any, plain: Any) -> Any:
    try:
        return type(model)(plain)
    except TypeError:  # a range, for one
        return plain


def collate(batch: Sequence[Any], *, collate_fn_map: _Table | None = None) -> Any:
    """Like `default_collate`, with a table of what to do for each type."""
    first, table = batch[0], collate_fn_map or {}
    function = table.get(type(first))
    if function is not None:
        return function(batch, collate_fn_map=collate_fn_map)
    for kind, function in table.items():
        if isinstance(first, kind):
            return function(batch, collate_fn_map=collate_fn_map)
    if type(first) is tuple or (isinstance(first, Sequence) and not isinstance(first, str)):
        if len(lengths := set(map(len, batch))) > 1:
            raise ShapeError(
                f"default_collate: the samples have from {min(lengths)} to {max(lengths)} items; "
                "pad them in a collate_fn"
            )
        columns = [collate(column, collate_fn_map=collate_fn_map) for column in zip(*batch)]
        return _sequence_like(first, columns)
    if isinstance(first, Mapping):
        values = {
            key: collate([sample[key] for sample in batch], collate_fn_map=collate_fn_map)
            for key in first
        }
        return _mapping_like(first, values)
    if _is_numeric_array(first):
        return _arrays(batch)
    raise TypeError(
        "default_collate: a sample must consist of tensors, numeric arrays, numbers, strings, "
        f"dicts and lists, but it has a {type(first).__name__}; give the loader a collate_fn"
    )


def default_collate(batch: Sequence[Any]) -> Any:
    """One sample's structure, with each tensor, array or number stacked along a new first axis.

    Python's floats give float64, a plain tuple gives a list, and strings stay as they are.
    """
    return collate(batch, collate_fn_map=default_collate_fn_map)


def default_convert(data: Any) -> Any:
    """A sample with its NumPy arrays as tensors, for a loader that makes no batches."""
    if _is_numeric_array(data):
        return as_tensor(data)
    if isinstance(data, Mapping):
        return _mapping_like(data, {key: default_convert(item) for key, item in data.items()})
    if isinstance(data, Sequence) and not isinstance(data, str | bytes):
        return _sequence_like(data, [default_convert(item) for item in data])
    return data
