"""The functions on nested tuples, lists and dicts that programs import from PyTorch's module."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from cotan._C import traced
from cotan._nested import leaves, map_leaves, with_leaves


@dataclass(frozen=True)
class TreeSpec:
    """The shape of a nest: the nest itself, with None for each leaf."""

    skeleton: Any

    @property
    def num_leaves(self) -> int:
        return len(leaves(self.skeleton))


def tree_leaves(tree: Any) -> list[Any]:
    return leaves(tree)


def tree_flatten(tree: Any) -> tuple[list[Any], TreeSpec]:
    return leaves(tree), TreeSpec(map_leaves(lambda _: None, tree))


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> Any:
    values = list(leaves)
    if len(values) != treespec.num_leaves:
        raise ValueError(f"tree_unflatten: {len(values)} leaves for {treespec.num_leaves} places")
    return with_leaves(treespec.skeleton, object, values)


def tree_map(func: Callable[[Any], Any], tree: Any) -> Any:
    return map_leaves(traced(func), tree)


def tree_map_only(kind: type | tuple[type, ...], func: Callable[[Any], Any], tree: Any) -> Any:
    return with_leaves(tree, kind, map(traced(func), leaves(tree, kind)))
