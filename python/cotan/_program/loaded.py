"""Programs that have been loaded."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

from cotan import _C, _placement
from cotan._C import Tensor, _programs
from cotan._dtypes import dtype
from cotan._errors import ArgumentError, CompileError, ShapeError
from cotan._placement import DeviceLike
from cotan._program.forms import Form
from cotan.serialization import _reading, _safetensors, _source
from cotan.serialization._nodes import Contents, LoadError, Recipe, Stored, quoted
from cotan.serialization._source import File

TEXT_KEY = "cotan.program"

_INPUTS, _OUTPUTS, _STATE, _RATES = range(4)


class Entry(NamedTuple):
    name: str
    dtype: dtype
    shape: tuple[int, ...]


class Mismatches(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class Program:
    """What `load_program` gives. Call it as you would the function that was saved.

    It holds its own state, and its results have no history. A call that fails changes nothing.
    """

    __module__ = "cotan"

    def __init__(self, contents: Contents, device: _placement.device) -> None:
        self.device = device
        entries = dict(contents.root.pairs) if isinstance(contents.root, Recipe) else {}
        self._own = _programs.open(
            contents.metadata, functools.partial(_read, entries), str(device)
        )
        self._text = contents.metadata[TEXT_KEY]
        self.inputs, self.outputs, self.state, rates = (
            [Entry(*entry) for entry in self._own.entries(which)]
            for which in (_INPUTS, _OUTPUTS, _STATE, _RATES)
        )
        self._rates = [rate.name for rate in rates]
        self._form = Form(self._own.note(), [e.name for e in self.inputs], len(self.outputs))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._form.result(self._own.run(self._form.inputs(args, kwargs)))

    def state_dict(self) -> dict[str, Tensor]:
        """Copies of the weights, the buffers, and the optimizer's and random state."""
        return {entry.name: self._own.get_state(entry.name) for entry in self.state}

    def load_state_dict(self, state_dict: Mapping[str, Tensor], strict: bool = True) -> Mismatches:
        """Copies values into the state: all of them, or after an error none."""
        shapes = {entry.name: entry.shape for entry in self.state}
        odd = Mismatches(
            [name for name in shapes if name not in state_dict],
            [name for name in state_dict if name not in shapes],
        )
        if strict and any(odd):
            raise ArgumentError(
                f"load_state_dict: missing keys {odd.missing_keys}, unexpected keys "
                f"{odd.unexpected_keys}; strict=False loads the rest"
            )
        values = {name: value for name, value in state_dict.items() if name in shapes}
        for name, value in values.items():
            if not isinstance(value, Tensor):
                raise TypeError(f"load_state_dict: {name!r} is {type(value).__name__}, no tensor")
            if value.shape != shapes[name]:
                raise ShapeError(
                    f"load_state_dict: {name!r} is {list(shapes[name])}, but the value is "
                    f"{list(value.shape)}"
                )
        for name, value in values.items():
            self._own.set_state(name, value)
        return odd

    def learning_rates(self) -> dict[str, float]:
        """That of each group of each optimizer, by name."""
        return {name: self._own.get_lr(name) for name in self._rates}

    def set_lr(self, lr: float, name: str | None = None) -> None:
        """Sets the learning rate of this name, or else all of them."""
        self._own.set_lr(name, lr)

    def set_limits(self, trips: int | None = None, memory: int | None = None) -> None:
        """Has a call raise if it needs more loop trips, or more bytes beside the state."""
        if any(limit is not None and limit < 1 for limit in (trips, memory)):
            raise ArgumentError("set_limits: a limit must be positive, or None")
        self._own.set_limits(trips or 0, memory or 0)

    def cancel(self) -> None:
        """From any thread: has this call raise at its next loop trip, or else the next call."""
        self._own.cancel()

    def save(self, f: File) -> None:
        """Writes the program with its present state."""
        _source.check_binary("save", f, "write")
        self._own.save(functools.partial(_safetensors.write, f))

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(e.name for e in each) for each in (self.inputs, self.outputs))
        return f"<program ({inputs}) -> ({outputs}) on {self.device}>"


def _read(entries: dict[Any, Any], name: str) -> Tensor:
    stored = entries.get(name)
    if not isinstance(stored, Stored):
        raise LoadError(f"the file is damaged: it has no tensor named {quoted(name)}")
    return stored.read()


def load_program(f: File, device: DeviceLike | None = None) -> Program:
    """Reads and verifies what a compiled function's `save` wrote, and compiles it for `device`.

    That is the default device unless one is given. It runs no Python code from the file.
    """
    if _C.is_tracing():
        raise CompileError("load_program: a graph cannot use files; do that outside the function")
    where = _placement.get_default_device() if device is None else device
    where = _placement.resolved("load_program", where)
    with _reading.contents("load_program", f) as contents:
        try:
            return Program(contents, where)
        except UnicodeDecodeError:
            raise LoadError("the program is invalid: a name is not UTF-8") from None
