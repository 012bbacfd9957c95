"""The forms of a saved function's arguments and result, as the JSON in a program's note.

The note has "arguments", their names; "inputs", a path to each tensor; "fixed", pairs of a path and
the repr of the plain value there; and "result", a tree. It may have "outlines", pairs of a path and
the length or the keys of the container there; and "absent", paths where the function found nothing.
A path is an argument's name, and then ["item", key] or ["attribute", name] for each step into it.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence, Sized
from typing import Any

from cotan._C import Tensor
from cotan._errors import ArgumentError
from cotan.serialization._nodes import LoadError

Path = list[Any]

ABSENT: Any = object()


def path_name(path: Path) -> str:
    return ".".join([path[0], *(str(key) for _, key in path[1:])])


def outline(keys: int | Iterable[Any]) -> int | list[str]:
    """A container's length or keys, as a note has them."""
    return keys if isinstance(keys, int) else list(map(repr, keys))


def _outline_of(value: Any, by_keys: bool) -> int | list[str] | None:
    if by_keys:
        return outline(value.keys()) if hasattr(value, "keys") else None
    return len(value) if isinstance(value, Sized) else None


def _in_words(outline: int | list[str] | None) -> str:
    if isinstance(outline, list):
        return f"the keys [{', '.join(map(str, outline))}]"
    return "no container" if outline is None else f"{outline} items"


def follow(arguments: dict[str, Any], path: Path) -> Any:
    try:
        value = arguments[path[0]]
        for how, key in path[1:]:
            value = value[key] if how == "item" else getattr(value, key)
    except (LookupError, AttributeError, TypeError):
        return ABSENT
    return value


def _build(tree: Any, outputs: Sequence[Any]) -> Any:
    match tree:
        case {"tensor": int(position)}:
            return outputs[position]
        case {"number": int(position)}:
            number = outputs[position]
            return number.item() if isinstance(number, Tensor) else number
        case {"value": value}:
            return value
        case {"tuple": list(parts)}:
            return tuple(_build(part, outputs) for part in parts)
        case {"list": list(parts)}:
            return [_build(part, outputs) for part in parts]
        case {"dict": list(pairs)}:
            return {key: _build(part, outputs) for key, part in pairs}
    raise ValueError("no result has this form")


class Form:
    """How a loaded program is called. Without a note, it takes and gives its tensors in a row."""

    def __init__(self, note: bytes | None, input_names: list[str], output_count: int) -> None:
        self._arguments, self._inputs = input_names, [[name] for name in input_names]
        self._fixed: list[tuple[Path, str]] = []
        self._outlines: list[tuple[Path, int | list[str]]] = []
        self._absent: list[Path] = []
        row = [{"tensor": position} for position in range(output_count)]
        self._result: Any = {"tuple": row} if len(row) > 1 else row[0] if row else {"value": None}
        if note is None:
            return
        try:
            found = json.loads(note)
            self._arguments, self._inputs = list(map(str, found["arguments"])), found["inputs"]
            self._fixed = [(path, text) for path, text in found["fixed"]]
            self._outlines = [(path, each) for path, each in found.get("outlines", ())]
            self._absent, self._result = list(found.get("absent", ())), found["result"]
            paired = [path for path, _ in (*self._fixed, *self._outlines)]
            for path in (*self._inputs, *self._absent, *paired):
                path_name(path)
            self.result(range(output_count))
            if len(self._inputs) != len(input_names):
                raise ValueError("the inputs differ in number")
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise LoadError(f"the program is invalid: its note is malformed: {error}") from None

    def inputs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Tensor]:
        arguments = dict(zip(self._arguments, args))
        extra = [name for name in kwargs if name in arguments or name not in self._arguments]
        if extra or len(args) > len(self._arguments):
            given = repr(extra[0]) if extra else f"{len(args)} arguments"
            raise TypeError(f"the program takes ({', '.join(self._arguments)}), but got {given}")
        arguments |= kwargs
        self._check_the_rest(arguments)
        inputs = [follow(arguments, path) for path in self._inputs]
        for path, value in zip(self._inputs, inputs):
            if not isinstance(value, Tensor):
                given = "nothing" if value is ABSENT else type(value).__name__
                raise TypeError(f"the program needs a tensor for {path_name(path)}, not {given}")
        return inputs

    def _check_the_rest(self, arguments: dict[str, Any]) -> None:
        """What is no tensor must be as in the example, unless the whole argument is left out."""
        for path, expected in self._outlines:
            value = follow(arguments, path)
            found = _outline_of(value, isinstance(expected, list))
            if path[0] in arguments and found != expected:
                raise ArgumentError(
                    f"the program was saved for {_in_words(expected)} in {path_name(path)}, not "
                    f"{_in_words(found)}"
                )
        for path, text in self._fixed:
            value = follow(arguments, path)
            given = "nothing" if value is ABSENT else repr(value)
            if path[0] in arguments and given != text:
                raise ArgumentError(
                    f"the program was saved for {path_name(path)} = {text}, not {given}; pass a "
                    "value that changes as a tensor"
                )
        for path in self._absent:
            if follow(arguments, path) is not ABSENT:
                raise ArgumentError(f"the program was saved without {path_name(path)}")

    def result(self, outputs: Sequence[Any]) -> Any:
        return _build(self._result, outputs)
