"""Tracing a call for a file."""

from __future__ import annotations

import json
from typing import Any

from cotan import _C
from cotan._C import Tensor, _programs
from cotan._compile import origins, values
from cotan._compile.function import Call, definition
from cotan._compile.numbers import TracedNumber
from cotan._compile.reads import Slot
from cotan._compile.trace import Trace
from cotan._compile.writes import Access, Change
from cotan._dtypes import dtype
from cotan._errors import CompileError
from cotan._program.forms import Path, path_name
from cotan._program.names import Labels, unique
from cotan.serialization import _safetensors, _source
from cotan.serialization._source import File

_JSON_KINDS = (type(None), bool, int, float, str)


def _path(slot: Slot) -> Path | None:
    """None unless it is an argument, or lies in the containers and records of one."""
    if slot.load == _C.LOAD_ARGUMENT:
        return [slot.name]
    source = slot.source
    if source is None or values.is_module(source.value) or values.is_optimizer(source.value):
        return None
    start, is_item = _path(source), slot.load in (_C.LOAD_ITEM, _C.LOAD_INDEX)
    if start is None or type(slot.key) not in (int, str):
        return None
    return [*start, ["item" if is_item else "attribute", slot.key]]


def _is_held(name: str, argument: Any) -> bool:
    """Whether the program holds this argument, so that its callers leave it out."""
    return name == "self" or values.is_module(argument) or values.is_optimizer(argument)


def _carries_over(trace: Trace, change: Change) -> bool:
    """Whether the next call would see this change to a Python object."""
    access = getattr(change.function, "__self__", None)
    if not isinstance(access, Access):
        return change.is_observed()
    key, value = change.args
    read = trace.reads.loaded(change.owner, access.load, key)
    return read is not None and not values.is_same(read.value, value)


class _SavedCall(Call):
    is_saved = True

    def finish(self, trace: Trace, result: Any) -> list[Tensor]:
        for change in trace.writes.changes:
            if _carries_over(trace, change):
                raise CompileError(
                    f"save: the function changes {change.owner.describe()}, which is Python's and "
                    "not part of a saved program; keep such state in a tensor and write to that in "
                    "place, and step a scheduler outside the function. If only the first call does "
                    "this, make that call before saving"
                )
        self._outputs: dict[str, Tensor] = {}
        self._result_tree = self._describe(result, "")
        return list(self._outputs.values())

    def _describe(self, value: Any, name: str) -> Any:
        if isinstance(value, Tensor) or type(value) is TracedNumber:
            tensor = value if isinstance(value, Tensor) else value.tensor
            self._outputs[unique(name or "output", set(self._outputs))] = tensor
            return {"tensor" if tensor is value else "number": len(self._outputs) - 1}
        if type(value) in _JSON_KINDS:
            return {"value": value}
        apart = None if values.is_module(value) else values.take_apart(value)
        keys = [*apart[0].keys, *apart[0].names] if apart else []
        if apart is None or any(type(key) not in _JSON_KINDS for key in keys):
            raise CompileError(
                f"save: a saved program cannot return this {type(value).__name__}; return tensors "
                "and numbers, in tuples, lists and dicts"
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
        listed = [
            slot
            for slot in reads.slots
            if type(slot.value) is Tensor and slot not in inputs and _path(slot)
            if slot.source and isinstance(slot.source.value, tuple | list | dict)
        ]
        if listed or len(paths) < len(inputs):
            odd = listed[0] if listed else next(slot for slot in inputs if not _path(slot))
            raise CompileError(
                f"save: {odd.describe()} cannot be an input of a saved program; pass it directly, "
                "or in a tuple, list or dict of up to 64 items whose keys are strings or integers"
            )
        return paths

    def names_for_file(self) -> tuple[list[str], list[str], list[tuple[str, Tensor, bool]], str]:
        if self.raised is not None:
            raise self.raised
        slots, inputs = self.trace.reads.slots, self._input_paths()
        kept = {path[0] for path in inputs}
        kept |= {name for name, given in zip(self.names, self.given) if not _is_held(name, given)}
        checked = [
            (_path(slot), slot)
            for slot in slots
            if slot.check == _C.CHECK_EQUAL or isinstance(slot.value, dtype)
        ]
        note = {
            "arguments": [name for name in self.names if name in kept],
            "inputs": inputs,
            "fixed": [
                (path, repr(slot.value)) for path, slot in checked if path and path[0] in kept
            ],
            "result": self._result_tree,
        }
        taken: set[str] = set()
        input_names = [unique(path_name(path), taken) for path in inputs]
        given = {slot.index for slot, _ in self.trace.reads.stand_ins}
        labels = Labels([slot for slot in slots if slot.index not in given])
        return input_names, list(self._outputs), labels.all, json.dumps(note)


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
