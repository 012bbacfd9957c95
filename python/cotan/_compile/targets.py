"""Targets: a rewritten statement assigns to, or deletes, an item of one of these."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from types import ModuleType
from typing import Any

from cotan._C import Tensor
from cotan._compile import operators, places, values
from cotan._compile.origins import is_user_class
from cotan._compile.trace import Trace, current
from cotan._compile.values import MISSING, class_attribute
from cotan._compile.writes import Access


class _Target:
    def __init__(self, owner: Any) -> None:
        self.owner = operators.certain(owner)

    def __getitem__(self, key: Any) -> Any:
        raise NotImplementedError

    def __setitem__(self, key: Any, value: Any) -> None:
        raise NotImplementedError

    def __delitem__(self, key: Any) -> None:
        self[key] = MISSING

    def _place(self, trace: Trace, key: Any) -> tuple[Any, Access, Any] | None:
        """The object, the way and the key by which a store goes straight in."""
        raise NotImplementedError

    def assign(self, key: Any, value: Any) -> Any:
        self[key] = value
        return value

    def update(self, key: Any, name: str, operand: Callable[[], Any]) -> None:
        """`target += operand()`, with "add" for `name`, and the like."""
        trace = current()
        place = self._place(trace, key)
        slot = place and trace.reads.slot_of(place[0])
        old = place[1].get(place[0], place[2]) if place and slot else None
        if not (place and slot and operators.is_number(old)):
            old = self[key]
            self._finish_update(key, old, operators.in_place(name, old, operand()))
            return
        (owner, access, key), step = place, operand()
        if operators.is_number(step) and access.get(owner, key) is old:
            trace.check_may_change(owner)
            is_read = functools.partial(trace.reads.has_loaded, slot, access.load, key)
            was_set = trace.writes.value_before(slot, access.load, key, old) is values.ANY
            update = getattr(operator, name), step
            trace.writes.count(
                slot, owner, access, key, update, lambda: was_set or slot.has_settings or is_read()
            )
        else:
            trace.reads.place(slot, access.load, key, old)
            places.store_at(trace, *place, operators.in_place(name, old, step))

    def _finish_update(self, key: Any, old: Any, new: Any) -> None:
        if new is not old or values.is_plain(new) or self._stores_anyway(key):
            self[key] = new

    def _stores_anyway(self, key: Any) -> bool:
        """Whether storing the object that was read may still do something."""
        return False


class Attributes(_Target):
    def __getitem__(self, name: str) -> Any:
        return places.attribute(self.owner, name)

    def __setitem__(self, name: str, value: Any) -> None:
        places.set_attribute(self.owner, name, value)

    def _stores_anyway(self, name: str) -> bool:
        if isinstance(self.owner, Tensor) and hasattr(Tensor, name):
            return False  # `.data` and `.grad` have been written through
        defined = class_attribute(type(self.owner), name)
        return isinstance(defined, property) or bool(places.special(self.owner, "__setattr__"))

    def _place(self, trace: Trace, name: str) -> tuple[Any, Access, Any] | None:
        if isinstance(self.owner, ModuleType):
            return Globals(vars(self.owner))._place(trace, name)
        if isinstance(self.owner, type):
            return None  # its objects read the attribute by another way
        return None if self._stores_anyway(name) else (self.owner, places.ATTRIBUTE, name)


class Items(_Target):
    def __getitem__(self, key: Any) -> Any:
        return places.item(self.owner, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        places.set_item(self.owner, key, value)

    def _stores_anyway(self, key: Any) -> bool:
        return not isinstance(self.owner, dict | list) or is_user_class(type(self.owner))

    def _place(self, trace: Trace, key: Any) -> tuple[Any, Access, Any] | None:
        slot = trace.reads.known.get(id(self.owner))
        if slot is None or self._stores_anyway(key) or slot.index in trace.writes.rearranged:
            return None
        place = places.item_place(trace, self.owner, key)
        return place and (self.owner, *place)

    def update(self, key: Any, name: str, operand: Callable[[], Any]) -> None:
        owner = self.owner
        if isinstance(owner, Tensor) and (
            places.has_traced_position(key) or id(owner) in current().picked
        ):
            # A view of such a part cannot be changed in place.
            self[key] = operators.in_place(name, self[key].clone(), operand())
        else:
            super().update(key, name, operand)


class Globals(_Target):
    def __getitem__(self, name: str) -> Any:
        return places.global_variable(self.owner, name)

    def __setitem__(self, name: str, value: Any) -> None:
        places.set_global(self.owner, name, value)

    def _place(self, trace: Trace, name: str) -> tuple[Any, Access, Any]:
        trace.reads.constant(self.owner)
        return self.owner, places.ITEM, name


class Cells(_Target):
    """Its owner has the cells by name."""

    def __getitem__(self, name: str) -> Any:
        return places.free_variable(self.owner, name)

    def __setitem__(self, name: str, value: Any) -> None:
        trace = current()
        if (place := self._place(trace, name)) is not None:
            places.store_at(trace, *place, value)
        else:
            trace.note_rebinding(name, self.owner[name])
            values.set_cell(self.owner[name], value)

    def _place(self, trace: Trace, name: str) -> tuple[Any, Access, Any] | None:
        cell = self.owner[name]
        return (cell, places.ATTRIBUTE, "cell_contents") if id(cell) in trace.reads.known else None
