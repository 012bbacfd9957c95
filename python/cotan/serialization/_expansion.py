"""A bound on the work that a few bytes of a file can ask for, by naming one value many times."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from cotan._C import Tensor
from cotan.serialization._nodes import LoadError, deeper

MAX_EXTRA_ITEMS = 1 << 22
_FEW_ITEMS = 64


class Expansion:
    """Counts the items that are copied or hashed, beyond those that the file holds."""

    def __init__(self) -> None:
        self._left = MAX_EXTRA_ITEMS
        self._seen: dict[int, Any] = {}
        self._tuple_sizes: dict[int, int] = {}

    def count(self, values: Iterable[Any]) -> None:
        """Call it before the values are hashed, or handed to what may go through them."""
        for value in values:
            if isinstance(value, Tensor) and value.numel() == 0:
                continue  # an empty array's, whose axes may be of any length
            size = self._length(value) if isinstance(value, str | dict) else self._size(value, 0)
            if isinstance(value, list | dict):
                size += sum(self._size(item, 0) for item in value)
            self._left -= max(0, size - _FEW_ITEMS)
            if self._left < 0:
                raise LoadError(
                    f"the file asks for over {MAX_EXTRA_ITEMS} more items than it holds, which is "
                    "the limit"
                )

    def _length(self, value: Any) -> int:
        if id(value) not in self._seen:  # the file holds these items once
            self._seen[id(value)] = value
            self._left += len(value)
        return len(value)

    def _size(self, value: Any, depth: int) -> int:
        if isinstance(value, tuple):
            if id(value) not in self._tuple_sizes:
                parts = sum(self._size(item, deeper(depth)) for item in value)
                self._tuple_sizes[id(value)] = self._length(value) + parts
            return self._tuple_sizes[id(value)]
        if isinstance(value, range):
            return max(0, (value.stop - value.start) // value.step)
        if isinstance(value, Tensor):
            stored = value.untyped_storage().nbytes() // value.itemsize
            return max(0, max((value.numel(), *value.shape[:1])) - stored)
        return self._length(value) if isinstance(value, bytes | bytearray | list) else 0
