"""The changes that a traced function makes to Python objects from outside.

Tracing makes them, so that the function reads what it wrote, and then undoes them. Each run of the
graph makes them again, with real tensors. If no tensor takes part in any of them, then a count or
a log that the function does not read is only made once.
"""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from cotan import _C
from cotan._compile.values import ANY, MISSING, is_array

if TYPE_CHECKING:
    from cotan._compile.reads import Slot


class Access:
    """How to reach one sort of place: an attribute, or an item of a dict or of a list."""

    def __init__(
        self,
        load: int,
        get: Callable[[Any, Any], Any],
        set: Callable[[Any, Any, Any], None],
        delete: Callable[[Any, Any], None],
    ) -> None:
        self.load, self.get, self.set, self.delete = load, get, set, delete

    def put(self, owner: Any, key: Any, value: Any) -> None:
        if value is MISSING:
            self.delete(owner, key)
        else:
            self.set(owner, key, value)


class Change:
    """A call of `function(owner, *args)`.

    After the trace, `is_observed` says whether it matters even without a tensor in it.
    """

    def __init__(
        self,
        owner: Slot,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        is_observed: Callable[[], bool],
    ) -> None:
        self.owner, self.function, self.args, self.is_observed = owner, function, args, is_observed


class Writes:
    def __init__(self) -> None:
        self.changes: list[Change] = []
        self._undoing: list[Callable[[], Any]] = []
        self._originals: dict[int, Any] = {}
        self._before: dict[tuple[int, bool, Any], Any] = {}  # ANY where it was overwritten
        self.rearranged: set[int] = set()  # containers whose items no longer have their places

    def original(self, slot: Slot) -> Any:
        """A container as it was when the call began."""
        return self._originals.get(slot.index, slot.value)

    def value_before(self, slot: Slot, how: int, key: Any, now: Any) -> Any:
        """What a place held when the call began, or ANY if that makes no difference."""
        return self._before.get(place_key(slot, how, key), now) if self._before else now

    def _keep_original(self, slot: Slot) -> None:
        if slot.index not in self._originals:
            self._originals[slot.index] = copy.copy(slot.value)

    def _put(self, slot: Slot, owner: Any, access: Access, key: Any, value: Any) -> Any:
        if access.load != _C.LOAD_ATTRIBUTE:
            self._keep_original(slot)
        old = access.get(owner, key)
        access.put(owner, key, value)
        self._undoing.append(lambda: access.put(owner, key, old))
        return old

    def store(self, slot: Slot, owner: Any, access: Access, key: Any, value: Any) -> None:
        """Sets a place, or with MISSING deletes it."""
        self._put(slot, owner, access, key, value)
        self._before[place_key(slot, access.load, key)] = ANY
        self.changes.append(Change(slot, access.put, (key, value), lambda: True))

    def count(
        self,
        slot: Slot,
        owner: Any,
        access: Access,
        key: Any,
        update: tuple[Callable[[Any, Any], Any], Any],
        is_observed: Callable[[], bool],
    ) -> None:
        """Does `owner.key += step` or the like, which needs no guard on the old number."""
        function, step = update
        old = self._put(slot, owner, access, key, function(access.get(owner, key), step))
        self._before.setdefault(place_key(slot, access.load, key), old)

        def again(owner: Any, key: Any, step: Any) -> None:
            access.set(owner, key, function(access.get(owner, key), step))

        self.changes.append(Change(slot, again, (key, step), is_observed))

    def call(self, slot: Slot, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Calls a method that changes a list, a dict, a set or an array."""
        owner = slot.value
        self._keep_original(slot)
        if slot.index not in self.rearranged:
            self.rearranged.add(slot.index)
            earlier = copy.copy(owner)
            self._undoing.append(lambda: refill(owner, earlier))
        result = getattr(owner, name)(*args, **kwargs)

        def again(owner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            getattr(owner, name)(*args, **kwargs)

        self.changes.append(Change(slot, again, (args, kwargs), lambda: slot.is_read))
        return result

    def undo_later(self, action: Callable[[], Any]) -> None:
        self._undoing.append(action)

    def undo(self) -> None:
        while self._undoing:
            self._undoing.pop()()


def place_key(slot: Slot, how: int, key: Any) -> tuple[int, bool, Any]:
    return slot.index, how in (_C.LOAD_ATTRIBUTE, _C.LOAD_OWN_ATTRIBUTE), key


def refill(container: Any, earlier: Any) -> None:
    if is_array(container):
        operator.setitem(container, ..., earlier)
        return
    container.clear()
    (container.update if isinstance(container, dict | set) else container.extend)(earlier)
