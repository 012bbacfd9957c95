"""The Python values that a traced function reads from outside, and the guards on them.

Each is a slot: a way to load the value from an argument, a constant or an earlier slot, and a check
on it. Containers and records are checked by type, and then only in the parts that are read, so a
log that is only appended to causes no new trace, and neither does a fresh dict of new tensors.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import (
    Callable,
    ItemsView,
    Iterator,
    KeysView,
    Mapping,
    MappingView,
    ValuesView,
)
from types import CellType, FunctionType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any

from cotan import _C
from cotan._C import Tensor
from cotan._compile import values
from cotan._compile.origins import is_user_class, is_user_function
from cotan._compile.values import MISSING, SCALARS, is_module, is_optimizer, is_plain, is_record
from cotan._compile.writes import place_key
from cotan._errors import CompileError

if TYPE_CHECKING:
    from cotan._compile.trace import Trace

_MEMBERS = ("_own_parameters", "_own_buffers", "_own_modules")
_FOUND_ANEW = (FunctionType, MethodType, functools.partial, CellType)
SEQUENCES = (tuple, list, collections.deque)


class Slot:
    """One step of the guards. `value` is what it loaded in this trace."""

    def __init__(self, index: int, load: int, source: Slot | None, key: Any, value: Any) -> None:
        self.index, self.load, self.source, self.key, self.value = index, load, source, key, value
        self.given = value  # stays, where `value` becomes a tuple of stand-ins
        self.check = _C.CHECK_ANYTHING
        self.expected: Any = None
        self.name = ""  # for messages, where the key does not say enough
        self.from_argument: bool = load == _C.LOAD_ARGUMENT or bool(source and source.from_argument)
        self.is_settled = False  # only a change to a module can change it
        self.has_settings = False  # it is an optimizer's group, whose numbers each call reads
        self.has_length = self.has_contents = self.is_used = self.is_read = False

    @property
    def is_pinned(self) -> bool:
        return self.check == _C.CHECK_IS

    def describe(self) -> str:
        if self.name or self.source is None:
            return self.name or getattr(self.value, "__name__", type(self.value).__name__)
        source = self.source.describe()
        if self.load in (_C.LOAD_ITEM, _C.LOAD_INDEX):
            return f"{source}[{self.key!r}]" if is_plain(self.key) else f"{source}[...]"
        return source if self.load == _C.LOAD_AGAIN else f"{source}.{self.key}"


class Reads:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self.slots: list[Slot] = []
        self.known: dict[int, Slot] = {}  # by the id of a value that is not plain
        self._places: dict[tuple[int, bool, Any], Slot] = {}
        self.stand_ins: list[tuple[Slot, Tensor]] = []
        self.outdated: dict[int, Any] = {}  # by id: what a scheduler will change after the run

    # ---- Making slots ----

    def _new(self, load: int, source: Slot | None, key: Any, value: Any) -> Slot:
        slot = Slot(len(self.slots), load, source, key, value)
        self.slots.append(slot)
        return slot

    def _expect(self, slot: Slot) -> Slot:
        value = slot.value
        if value is MISSING:
            slot.check = _C.CHECK_MISSING
        elif is_plain(value):
            slot.check, slot.expected = _C.CHECK_EQUAL, value
        elif (earlier := self.known.get(id(value))) is not None:
            slot.check, slot.expected = _C.CHECK_SAME_AS, earlier
        elif not self._trace.has_made(value):
            self.known[id(value)] = slot
            if isinstance(value, Tensor):
                _C.capture(value)
                slot.check, slot.expected = _C.CHECK_TENSOR, value
            elif _may_be_another(value, slot.from_argument):
                slot.check, slot.expected = _C.CHECK_TYPE, type(value)
            else:
                slot.check, slot.expected = _C.CHECK_IS, value
        return slot

    def add_argument(self, position: int, given: Any) -> Slot:
        return self._expect(self._new(_C.LOAD_ARGUMENT, None, position, given))

    def add_stand_in(self, source: Slot | None, how: int, key: Any, given: Any, seen: Any) -> Slot:
        """For a tensor that is an argument of the graph, which has guards of its own for it."""
        slot = self._new(how, source, key, given)
        slot.check, slot.expected = _C.CHECK_TYPE, type(given)
        if source is not None:
            self._places[place_key(source, how, key)] = slot
        self.known.setdefault(id(seen), slot)
        self.stand_ins.append((slot, seen))
        return slot

    def constant(self, value: Any) -> Slot:
        """The slot of an object that is always this very one."""
        slot = self.known.get(id(value))
        if slot is None:
            slot = self.known[id(value)] = self._new(_C.LOAD_CONSTANT, None, value, value)
        if isinstance(value, Tensor):
            _C.capture(slot.value)
        slot.check, slot.expected = _C.CHECK_IS, slot.given
        return slot

    def pin(self, value: Any) -> Any:
        """Guards an object whose identity matters. Gives the real one for a stand-in."""
        if isinstance(value, Tensor):
            self._trace.check_identity(value)
        if id(value) in self.known:
            return self.constant(value).value
        if type(value) is tuple and not is_plain(value):
            return tuple(map(self.pin, value))
        return value

    def slot_of(self, value: Any) -> Slot | None:
        """None if the trace has made the value, or if it holds nothing that could be guarded."""
        slot = self.known.get(id(value))
        if slot is not None or id(value) in self._trace.births:
            return slot
        # It came by way of a library, which is guarded for it.
        lasts = isinstance(value, type | ModuleType | FunctionType) or is_module(value)
        if lasts or is_optimizer(value) or (is_record(value) and not isinstance(value, tuple)):
            return self.constant(value)
        return None

    def load(self, source: Slot, how: int, key: Any, value: Any, settled: bool = False) -> Slot:
        """Guards one attribute or item, which had `value` when the call began."""
        slot = self._places.get(place_key(source, how, key))
        if slot is None:
            if not source.is_read and is_module(source.value):
                # In another class the load might run a property, such as a parametrization's.
                self.require(source, _C.CHECK_TYPE, type(source.value), settled=True)
            slot = self._expect(self._new(how, source, key, value))
            slot.is_settled = settled
            self._places[place_key(source, how, key)] = slot
        slot.is_settled &= settled
        source.is_read = True
        return slot

    def loaded(self, source: Slot, how: int, key: Any) -> Slot | None:
        return self._places.get(place_key(source, how, key))

    def has_loaded(self, source: Slot, how: int, key: Any) -> bool:
        return place_key(source, how, key) in self._places

    def place(
        self, source: Slot, how: int, key: Any, now: Any, settled: bool = False
    ) -> Slot | None:
        """As `load`, for a place that holds `now`, which the trace may have put there."""
        if self.outdated and key != "params" and not is_optimizer(source.value):
            self.check_current(source.value)
        before = self._trace.writes.value_before(source, how, key, now)
        return None if before is values.ANY else self.load(source, how, key, before, settled)

    def check_current(self, value: Any) -> None:
        if id(value) in self.outdated:
            raise CompileError(
                "this reads what a scheduler's step has changed, but a compiled function takes "
                "that step after its graph has run; step the scheduler last, or between calls"
            )

    def method(self, source: Slot, name: str, function: Any, settled: bool = False) -> None:
        if not self.has_loaded(source, _C.LOAD_ATTRIBUTE, name):
            slot = self.load(source, _C.LOAD_ATTRIBUTE, name, None, settled)
            slot.check, slot.expected = _C.CHECK_METHOD, function

    def part(self, whole: Any, name: str) -> Any:
        """An attribute that never changes, such as the object of a bound method."""
        value, slot = getattr(whole, name), self.known.get(id(whole))
        if slot is not None and not slot.is_pinned:
            self.load(slot, _C.LOAD_ATTRIBUTE, name, value)
        elif slot is not None and not is_plain(value):
            self.constant(value)
        return value

    def require(self, source: Slot, check: int, expected: Any, settled: bool = False) -> None:
        slot = self._new(_C.LOAD_AGAIN, source, None, None)
        slot.check, slot.expected, slot.is_settled = check, expected, settled
        source.is_read = True
        source.has_settings |= check == _C.CHECK_SETTINGS

    # ---- Guarding what a library will read ----

    def length(self, slot: Slot) -> None:
        if not slot.has_length:
            slot.has_length = True
            self.require(slot, _C.CHECK_LENGTH, len(self._trace.writes.original(slot)))

    def contents(self, slot: Slot, settled: bool = False) -> None:
        """Guards the items of a container, but not what is in those."""
        self.check_current(slot.value)
        if slot.has_contents:
            return
        slot.has_contents = True
        original = self._trace.writes.original(slot)
        if isinstance(original, dict):
            self.require(slot, _C.CHECK_KEYS, tuple(original), settled)
            for key, item in dict.items(original):
                if not is_plain(key):
                    self.constant(key)
                self.load(slot, _C.LOAD_ITEM, key, item, settled)
        elif isinstance(original, SEQUENCES):
            self.length(slot)
            for index, item in enumerate(original):
                self.load(slot, _C.LOAD_INDEX, index, item)
        elif snapshot := _snapshot_function(original):
            then = snapshot(original)
            self.require(slot, _C.CHECK_PASSES, lambda now: bool(snapshot(now) == then))
            for member in _members_of(original):
                if not is_plain(member):
                    self.constant(member)

    def members(self, module: Any, recurse: bool) -> None:
        """Guards which parameters, buffers and submodules a module has."""
        slot = self.slot_of(module)
        if slot is not None and slot.is_used:
            return
        if slot is not None:
            slot.is_used = recurse
            for kind in _MEMBERS:
                listed = vars(module).get(kind)
                if listed is not None:
                    self.contents(self.load(slot, _C.LOAD_ATTRIBUTE, kind, listed, True), True)
        for child in vars(module).get("_own_modules", {}).values() if recurse else ():
            if child is not None:
                self.members(child, recurse)

    def use(self, value: Any) -> None:
        """Guards all of a value that code will read where the trace cannot follow."""
        if type(value) in SCALARS or isinstance(value, Tensor):
            return
        if id(value) in self.known and isinstance(value, Iterator):
            raise CompileError(
                "an iterator from outside the compiled function would advance only while tracing; "
                "take its items outside, and pass them in"
            )
        self._use(value, set())

    def _use(self, value: Any, seen: set[int]) -> None:
        if type(value) in SCALARS or isinstance(value, Tensor | type | ModuleType):
            return
        if id(value) in seen or values.is_traced_value(value):
            return
        seen.add(id(value))
        self.check_current(value)
        slot = self.slot_of(value)
        if slot is not None and slot.is_used:
            return
        parts: list[Any] = []
        if is_module(value):
            self.members(value, recurse=True)
        elif is_record(value) or is_optimizer(value):
            parts += self._attributes(slot, value)
        if slot is not None:
            slot.is_used = True
            if type(value) is not FunctionType:  # whose contents `guard_function` guards
                self.contents(slot)
        if isinstance(value, dict):
            parts += dict.values(value)
        elif isinstance(value, SEQUENCES):
            parts += value
        else:
            parts += _members_of(value)
        for part in parts:
            self._use(part, seen)
        if is_user_class(type(value)) or is_user_function(value):
            from cotan._compile import bytecode

            bytecode.guard_unseen_calls(self._trace, value)

    def _attributes(self, slot: Slot | None, record: Any) -> list[Any]:
        attributes = values.attributes_of(record)
        if slot is not None:
            for name, part in attributes.items():
                self.place(slot, _C.LOAD_ATTRIBUTE, name, part)
        return list(attributes.values())

    # ---- The result ----

    def keep_apart(self, slot: Slot) -> None:
        """Guards that a changed object is none of the others, as it was not in this trace."""
        for other in list(self.known.values()):
            alike = other is not slot and type(other.value) is type(slot.value)
            if alike and not (other.is_pinned and slot.is_pinned):
                apart = self._new(_C.LOAD_AGAIN, slot, None, None)
                apart.check, apart.expected = _C.CHECK_OTHER_THAN, other

    def guards(self) -> _C.Guards:
        return _C.Guards([_step(slot) for slot in self.slots])


def _step(slot: Slot) -> tuple[int, int, Any, int, Any, bool]:
    check, expected, settled = slot.check, slot.expected, slot.is_settled
    if check == _C.CHECK_SAME_AS and expected.is_pinned:
        check, expected = _C.CHECK_IS, expected.given
    elif check in (_C.CHECK_SAME_AS, _C.CHECK_OTHER_THAN):
        expected, settled = expected.index, settled and expected.is_settled
    source = slot.key if slot.load == _C.LOAD_ARGUMENT else slot.source.index if slot.source else 0
    is_cell = slot.load == _C.LOAD_ATTRIBUTE and slot.source and type(slot.source.value) is CellType
    return _C.LOAD_CELL if is_cell else slot.load, source, slot.key, check, expected, settled


def _may_be_another(value: Any, from_argument: bool) -> bool:
    """Whether another object of its type will do, if the parts that are read are alike."""
    if isinstance(value, (*SEQUENCES, dict, set, frozenset, bytearray)) or values.is_array(value):
        return True
    if isinstance(value, _FOUND_ANEW):
        return from_argument and (type(value) is not FunctionType or is_user_function(value))
    return is_record(value) and not is_module(value) and not is_optimizer(value)


def _members_of(value: Any) -> list[Any]:
    """What a set, a view of a dict or a library's own mapping holds."""
    if is_user_class(type(value)):
        return []
    if isinstance(value, ItemsView):
        return [member for _, member in value]
    if isinstance(value, Mapping):
        return list(value.values())
    return list(value) if isinstance(value, set | frozenset | KeysView | ValuesView) else []


def _fingerprint(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_fingerprint, value))
    return (type(value), value) if is_plain(value) else id(value)


def _snapshot_function(value: Any) -> Callable[[Any], Any] | None:
    """How to take down the contents of a container that has no steps for its items."""
    if values.is_array(value):
        return lambda array: (array.dtype, array.shape, array.strides, array.tobytes())
    if isinstance(value, set | frozenset | MappingView):
        return lambda members: list(map(_fingerprint, members))
    if isinstance(value, bytearray | memoryview) or type(value).__name__ == "array":
        return bytes
    if isinstance(value, Mapping) and not is_user_class(type(value)):
        return lambda items: list(map(_fingerprint, items.items()))
    return None
