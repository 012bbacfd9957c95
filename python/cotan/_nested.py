"""Tensors inside nested tuples, lists and dicts."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    """Returns `nest` with `function` applied to everything that is not a tuple, list or dict."""
    if isinstance(nest, dict):
        import copy  # here, to keep `import cotan` quick

        mapped = copy.copy(nest)  # an OrderedDict or another subclass keeps its class
        for key, item in nest.items():
            mapped[key] = map_leaves(function, item)
        return mapped
    if isinstance(nest, list):
        return [map_leaves(function, item) for item in nest]
    if isinstance(nest, tuple):
        items = [map_leaves(function, item) for item in nest]
        return getattr(nest, "_make", tuple)(items)  # a named tuple keeps its class
    return function(nest)


def leaves(nest: Any, kind: type | tuple[type, ...] = object) -> list[Any]:
    """The leaves of `nest` that are instances of `kind`, in order."""
    if not isinstance(nest, dict | list | tuple):
        return [nest] if isinstance(nest, kind) else []
    items = nest.values() if isinstance(nest, dict) else nest
    return [leaf for item in items for leaf in leaves(item, kind)]


def with_leaves(nest: Any, kind: type | tuple[type, ...], replacements: Iterable[Any]) -> Any:
    """Returns `nest` with `replacements` in the places of `leaves(nest, kind)`."""
    remaining = iter(replacements)
    return map_leaves(lambda leaf: next(remaining) if isinstance(leaf, kind) else leaf, nest)
