"""Reading one batch from a dataset."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from cotan import _C, _dtypes
from cotan._C import Tensor


def samples(dataset: Any, indices: Any) -> list[Any]:
    if read_many := getattr(dataset, "__getitems__", None):
        return read_many(indices)  # type: ignore[no-any-return]
    return [dataset[index] for index in indices]


def rows(tensor: Tensor, indices: Tensor) -> Tensor:
    """What stacking `tensor[i]` for each index gives."""
    return tensor[indices].contiguous()


def _trusted(dataset: Any, method: str) -> Any:
    """A method that stands in for `__getitem__`, unless a subclass has changed how it reads."""
    for kind in type(dataset).__mro__:
        if method in vars(kind):
            return getattr(dataset, method)
        if "__getitem__" in vars(kind) or "__getitems__" in vars(kind):
            break
    return None


def _index_vector(indices: Any) -> Tensor | None:
    try:
        vector = _C.from_nested(indices)
    except (TypeError, ValueError):  # a sampler may give keys of any kind
        return None
    return vector if vector.dtype is _dtypes.int64 and vector.ndim == 1 else None


def in_one_step(dataset: Any) -> Callable[[Any], Any] | None:
    """A quicker way to what `default_collate` makes of some indices' samples, if there is one.

    A dataset offers it as `_collated(vector)`. Either may give None to decline a batch.
    """
    if outer_to_inner := _trusted(dataset, "_inner"):
        inner = in_one_step(dataset.dataset)
        return inner and (lambda indices: inner(outer_to_inner(indices)))
    is_tensor = type(dataset) is Tensor
    collated = functools.partial(rows, dataset) if is_tensor else _trusted(dataset, "_collated")
    if collated is None:
        return None

    def read(indices: Any) -> Any:
        vector = _index_vector(indices)
        return None if vector is None else collated(vector)

    return read
