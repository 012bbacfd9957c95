"""Tracing a call for a file."""

from __future__ import annotations

import enum
import json
from collections.abc import Mapping
from typing import Any

from cotan import _C
from cotan._C import Tensor, _programs
from cotan._compile import origins, values
from cotan._compile.function import Call, bound_arguments, definition
from cotan._compile.numbers import TracedNumber
from cotan._compile.reads import Slot
from cotan._compile.trace import Trace
from cotan._compile.writes import Access, Change
from cotan._dtypes import dtype
from cotan._errors import CompileError
from cotan._program.forms import ABSENT, Path, follow, outline, path_name
from cotan._program.names import Labels, unique
from cotan.amp.grad_scaler import GradScaler
from cotan.serialization import _safetensors, _source
from cotan.serialization._source import File

_JSON_KINDS = (type(None), bool, int, float, str)


def _holds_state(value: Any) -> bool:
    return values.is_module(value) or values.is_optimizer(value) or isinstance(value, GradScaler)


def _path(slot: Slot) -> Path | None:
    """None unless it is an argument, or lies in the containers and records of one."""
    if slot.load == _C.LOAD_ARGUMENT:
        return [slot.name]
    source = slot.source
    if source is None or _holds_state(source.value):
        return None
    start, is_item = _path(source), slot.load in (_C.LOAD_ITEM, _C.LOAD_INDEX)
    if start is None or type(slot.key) not in (int, str):
        return None
    return [*start, ["item" if is_item else "attribute", slot.key]]


def _is_held(name: str, argument: Any) -> bool:
    """Whether the program holds this argument, so that its callers leave it out."""
    return name == "self" or _holds_state(argument)


def _is_data(value: Any) -> bool:
    """Whether a caller would expect to pass other numbers in its place."""
    if isinstance(value, Mapping) and not isinstance(value, dict):
        return any(map(_is_data, value.values()))
    return isinstance(value, Tensor) or values.is_array(value)


def _has_fixed_repr(slot: Slot) -> bool:
    return slot.check == _C.CHECK_EQUAL or isinstance(slot.value, dtype | enum.Enum)


def _is_as_before(trace: Trace, slot: Slot) -> bool:
    """Whether the call has used this dict or list, and then put it back as it was."""
    before, now = trace.writes.original(slot), slot.value
    if before is now or len(before) != len(now):
        return False
    if isinstance(now, dict):
        before, now = [*before, *before.values()], [*now, *now.values()]
    return all(map(values.is_same, before, now))


def _carries_over(trace: Trace, change: Change) -> bool:
    """Whether the next call would see this change to a Python object."""
    access = getattr(change.function, "__self__", None)
    if type(change.owner.value) in (dict, list) and _is_as_before(trace, change.owner):
        return False
    if not isinstance(access, Access):
        return change.is_observed()
    key, value = change.args
    if change.owner.has_settings:  # the optimizer's step has read the whole group
        before = trace.writes.original(change.owner).get(key, values.MISSING)
        return not values.is_same(before, value)
    read = trace.reads.loaded(change.owner, access.load, key)
    return read is not None and not values.is_same(read.value, value)


def _changed_place(trace: Trace, change: Change) -> str:
    access = getattr(change.function, "__self__", None)
    read = isinstance(access, Access) and trace.reads.loaded(
        change.owner, access.load, change.args[0]
    )
    return (read or change.owner).describe()


class _SavedCall(Call):
    is_saved = True

    def finish(self, trace: Trace, result: Any) -> list[Tensor]:
        for change in trace.writes.changes:
            if _carries_over(trace, change):
                raise CompileError(
                    f"save: the function changes {_changed_place(trace, change)}, which is "
                    "Python's and not part of a saved program; keep such state in a tensor and "
                    "write to that in place, and step a scheduler outside the function. If only "
                    "the first call does this, make that call before saving"
                )
        self._outputs: dict[str, Tensor] = {}
        self._output_names: set[str] = set()
        self._result_tree = self._describe(result, "")
        return list(self._outputs.values())

    def _describe(self, value: Any, name: str) -> Any:
        if isinstance(value, Tensor) or type(value) is TracedNumber:
            tensor = value if isinstance(value, Tensor) else value.tensor
            self._outputs[unique(name or "output", self._output_names)] = tensor
            return {"tensor" if tensor is value else "number": len(self._outputs) - 1}
        if type(value) in _JSON_KINDS:
            return {"value": value}
        apart = None if values.is_module(value) else values.take_apart(value)
        keys = [*apart[0].keys, *apart[0].names] if apart else []
        if apart is None or any(type(key) not in _JSON_KINDS for key in keys):
            what = f"this {type(value).__name__}"
            if values.is_traced_value(value):
                what = "text, a range or None that depends on a tensor"
            raise CompileError(
                f"save: a saved program cannot return {what}; return tensors and numbers, in "
                "tuples, lists and dicts whose keys are strings or numbers"
            )
        is_sequence = isinstance(value, tuple | list) and not hasattr(value, "_fields")
        prefix = f"{name}." if name else "output." if is_sequence else ""
        names = getattr(value, "_fields", keys)
        parts = [self._describe(part, f"{prefix}{key}") for key, part in zip(names, apart[1])]
        if isinstance(value, tuple | list):
            return {"tuple" if isinstance(value, tuple) else "list": parts}
        return {"dict": list(zip(keys, parts))}

    def _input_paths(self) -> list[Path]:
        reads = self.trace.reads
        inputs = [slot for slot, _ in reads.stand_ins]
        paths = [path for path in map(_path, inputs) if path is not None]
        odd = [slot for slot in inputs if not _path(slot)] + [
            slot
            for slot in self._other_slots()
            if (path := _path(slot)) and path[0] != "self" and _is_data(slot.value)
        ]
        if odd:
            raise CompileError(
                f"save: {odd[0].describe()} cannot be an input of a saved program; pass tensors "
                "directly, or in a dataclass, or in a tuple, list or dict of up to 64 items whose "
                "keys are strings or integers. State belongs in a module, or outside the arguments"
            )
        return paths

    def _check_given_once(self, inputs: list[Path]) -> None:
        """A container that is reached in two ways was traced as one, but a caller may give two."""
        holders = {repr(path[:end]) for path in inputs for end in range(1, len(path))}
        for slot in self.trace.reads.slots:
            first = slot.expected if slot.check == _C.CHECK_SAME_AS else slot
            if (first is slot and not slot.is_pinned) or repr(_path(first)) not in holders:
                continue
            if first is slot:
                raise CompileError(
                    f"save: the function needs {slot.describe()} to be this very object, but a "
                    "program's caller gives another; give a copy as the example"
                )
            is_field = (
                slot.source and isinstance(slot.source.value, tuple) and type(slot.key) is str
            )
            if not (is_field and _path(slot)):
                raise CompileError(
                    f"save: {slot.describe()} is the same object as {first.describe()}; give each "
                    "argument an example of its own"
                )

    def _other_slots(self) -> list[Slot]:
        """Those that are no input. A named tuple's inputs are also reached by their names."""
        reads = self.trace.reads
        given = {slot.index for slot, _ in reads.stand_ins}
        stand_ins = {id(seen) for _, seen in reads.stand_ins}
        return [s for s in reads.slots if s.index not in given and id(s.value) not in stand_ins]

    def names_for_file(self) -> tuple[list[str], list[str], list[tuple[str, Tensor, bool]], str]:
        if self.raised is not None:
            raise self.raised
        slots, inputs = self._other_slots(), self._input_paths()
        self._check_given_once(inputs)
        kept = {path[0] for path in inputs}
        kept |= {name for name, given in zip(self.names, self.given) if not _is_held(name, given)}
        example = dict(zip(self.names, self.given))
        fixed, outlines, absent = [], [], []
        for slot in slots:
            whole = slot.source if slot.check in (_C.CHECK_LENGTH, _C.CHECK_KEYS) else None
            path = _path(whole or slot)
            if not path or path[0] not in kept:
                continue
            # Some guards go where no path can, such as into a closure, or behind a property.
            value = follow(example, path)
            if whole:
                if value is whole.given:
                    outlines.append((path, outline(slot.expected)))
            elif slot.check == _C.CHECK_MISSING:
                if value is ABSENT:
                    absent.append(path)
            elif _has_fixed_repr(slot) and values.is_same(value, slot.value):
                fixed.append((path, repr(value)))
        note = {
            "arguments": [name for name in self.names if name in kept],
            "inputs": inputs,
            "fixed": fixed,
            "outlines": outlines,
            "absent": absent,
            "result": self._result_tree,
        }
        for name, value in bound_arguments(self.function):
            if (bound := self.trace.reads.known.get(id(value))) and not bound.name:
                bound.name = name
        taken: set[str] = set()
        input_names = [unique(path_name(path), taken) for path in inputs]
        return input_names, list(self._outputs), Labels(slots).all, json.dumps(note)


def save(
    function: Any, decompose: bool, file: File, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> None:
    _source.check_binary("save", file, "write")
    call = _SavedCall(function, args, kwargs)
    try:
        tensors, metadata = _programs.export(
            call.attempt, tuple(call.tensors()), decompose, call.names_for_file
        )
    except BaseException as error:
        raise origins.for_user(error, definition(function)) from error.__cause__
    finally:
        call.remove_new_state()
    _safetensors.write(file, tensors, metadata)
