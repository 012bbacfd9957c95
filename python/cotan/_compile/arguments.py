"""The tensors inside a call's tuples, lists, dicts and dataclasses.

They become arguments of the graph, as those given directly are, so a batch may be any slice of the
data. While tracing, their containers hold stand-ins. Other tensors there are captured when read.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from cotan import _C
from cotan._C import Tensor
from cotan._compile import values
from cotan._compile.reads import Slot
from cotan._compile.trace import Trace

_MOST_PARTS = 64  # a longer container is more likely a log or a data set than a batch


class Nest:
    """A container, and those of its parts that are tensors or hold some."""

    def __init__(self, value: Any, seen: set[int]) -> None:
        self.value = value
        self._parts: list[tuple[int, Any, Tensor | Nest]] = []
        if id(value) in seen:
            return
        seen.add(id(value))
        for how, key, part in _places(value):
            if type(part) is Tensor:
                self._parts.append((how, key, part))
            elif (inner := Nest(part, seen))._parts:
                self._parts.append((how, key, inner))

    def tensors(self) -> Iterator[Tensor]:
        for _, _, part in self._parts:
            yield from part.tensors() if isinstance(part, Nest) else (part,)

    def enter(self, trace: Trace, slot: Slot, stand_ins: Iterator[Tensor]) -> Any:
        """The container as the function is to see it, until the trace's changes are undone."""
        value, reads = self.value, trace.reads
        items = list(value) if isinstance(value, tuple) else value
        for how, key, part in self._parts:
            if isinstance(part, Nest):
                real = part.value
                seen = part.enter(trace, reads.load(slot, how, key, real), stand_ins)
            else:
                real, seen = part, next(stand_ins)
                reads.add_stand_in(slot, how, key, real, seen)
            put = object.__setattr__ if how == _C.LOAD_ATTRIBUTE else type(items).__setitem__
            put(items, key, seen)
            trace.writes.undo_later(functools.partial(put, items, key, real))
        if self._parts and isinstance(value, tuple):
            slot.value = tuple.__new__(type(value), items)
            reads.known[id(slot.value)] = slot
            return slot.value
        return value


def _places(value: Any) -> list[tuple[int, Any, Any]]:
    if type(value) in (list, dict) or (isinstance(value, tuple) and not hasattr(value, "__dict__")):
        if len(value) > _MOST_PARTS:
            return []
        if isinstance(value, dict):
            return [(_C.LOAD_ITEM, key, v) for key, v in value.items() if values.is_plain(key)]
        return [(_C.LOAD_INDEX, index, part) for index, part in enumerate(value)]
    is_data = hasattr(type(value), "__dataclass_fields__") or type(value) is SimpleNamespace
    if not is_data or values.is_module(value):
        return []
    return [(_C.LOAD_ATTRIBUTE, name, part) for name, part in values.attributes_of(value).items()]
