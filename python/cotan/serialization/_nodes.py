"""What a file says, before any of it is acted on.

Both readers give a graph of these nodes, lists, tuples and plain values. Making that graph imports
nothing and reads no tensor, and only `_build` turns it into objects.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from cotan._C import Tensor

MAX_DEPTH = 150
_MAX_NAME_LENGTH = 1000


class LoadError(pickle.UnpicklingError, ValueError, RuntimeError):
    """A file is damaged, is of another kind, or names a class that is not allowed."""

    __module__ = "cotan.serialization"


class Name:
    """A class, a function or a constant, by its dotted name."""

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise LoadError("the file is damaged: a class's name is not text")
        if len(text) > _MAX_NAME_LENGTH:
            raise LoadError(f"the file is damaged: {quoted(text)} is too long for a class's name")
        self.text = text


class Stored:
    """A tensor that has not been read yet. `dtype` may name one that Cotan lacks.

    `read` takes the name of a device, which by default is the CPU.
    """

    def __init__(self, dtype: str, shape: tuple[int, ...], read: Callable[..., Tensor]) -> None:
        self.dtype, self.shape, self.read = dtype, shape, read
        self.location = "cpu"  # the device that it was saved from


class Recipe:
    """An object in the terms of Python's `__reduce__`. With `is_new`, no `__init__` runs."""

    def __init__(self, maker: str, *args: Any, is_new: bool = False) -> None:
        self.maker, self.args, self.is_new = Name(maker), list(args), is_new
        self.keywords: list[tuple[Any, Any]] = []
        self.items: list[Any] = []
        self.pairs: list[tuple[Any, Any]] = []
        self.state: Any = None


class Contents(NamedTuple):
    """All that is in a file."""

    root: Any
    kind: str
    metadata: dict[str, str]


def walk(root: Any) -> Iterator[Any]:
    """Each node once."""
    pending, seen = [root], {}
    while pending:
        node = pending.pop()
        if not isinstance(node, Name | Stored | Recipe | list | tuple) or id(node) in seen:
            continue
        seen[id(node)] = node
        yield node
        if isinstance(node, Recipe):
            pending += vars(node).values()
        elif isinstance(node, list | tuple):
            pending += node


def deeper(depth: int) -> int:
    """The depth of a node's parts."""
    if depth >= MAX_DEPTH:
        raise LoadError(f"the file nests objects more than {MAX_DEPTH} deep, which is the limit")
    return depth + 1


def quoted(text: object) -> str:
    """A file's text for a message: shortened, and with control characters escaped."""
    shown = repr(text)
    return shown if len(shown) <= 200 else f"{shown[:200]}..."
