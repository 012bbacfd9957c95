"""Python's printing and raising, in the form that a saved program can do without Python."""

from __future__ import annotations

import builtins
import re
import string
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from cotan import _effects
from cotan._C import Tensor, _programs
from cotan._compile import effects
from cotan._compile.numbers import TracedNumber
from cotan._errors import CompileError

_SPEC = re.compile(r">?(\+?0?(?:[1-9]\d?)?(?:d|(?:\.\d\d?)?[efg%])?)")


class Place(NamedTuple):
    """A tensor that is shown as such, or with a `spec` as a number."""

    tensor: Tensor
    spec: str | None


Parts = list[str | Place]


def _refuse(what: str) -> NoReturn:
    raise CompileError(
        f"a saved program cannot {what}; it prints and raises text with tensors and numbers in it, "
        "formatted by f-strings or str.format with specs such as 8.3f"
    )


def _shown(value: Any, function: Callable[[Any], str] = str) -> Parts:
    if type(value) is TracedNumber:
        return [Place(value.tensor, "")]
    if isinstance(value, Tensor):
        return [Place(value.detach().clone(), None)]  # as it is now
    if type(value) is effects.TracedText and function is str:
        parts: Parts | None = value.parts
        return _refuse("use text that was made in this way") if parts is None else parts
    if effects.holds_traced(value):
        _refuse(f"show a {type(value).__name__} that depends on tensors")
    return [function(value)]


def _formatted(value: Any, spec: Any = "") -> Parts:
    if not effects.holds_traced((value, spec)):
        return [format(value, spec)]
    is_number = type(value) is TracedNumber or (isinstance(value, Tensor) and value.dim() == 0)
    if type(spec) is str and not spec and not is_number:
        return _shown(value)
    found = _SPEC.fullmatch(spec) if type(spec) is str and is_number else None
    if found is None:
        _refuse("format this value with this spec")
    return [Place(value.detach().clone() if isinstance(value, Tensor) else value.tensor, found[1])]


def _joined(separator: Any, pieces: list[Parts]) -> Parts:
    between = _shown(separator)
    return [part for n, piece in enumerate(pieces) for part in (*(between if n else ()), *piece)]


def _filled(template: str, *args: Any, **kwargs: Any) -> Parts:
    formatter, parts, automatic = string.Formatter(), Parts(), iter(range(len(args) + 1))
    for literal, field, spec, conversion in formatter.parse(template):
        parts.append(literal)
        if field is None:
            continue
        if not re.fullmatch(r"\w*", field) or conversion or "{" in (spec or ""):
            _refuse("use this field of str.format")
        value = formatter.get_field(field or str(next(automatic)), args, kwargs)[0]
        parts += _formatted(value, spec)
    return parts


def parts_of(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Parts | None:
    """The text that this call makes, or None. That is an error only if the text is used."""
    try:
        if function in (str, repr) and len(args) == 1:
            return _shown(args[0], function)
        if function is format:
            return _formatted(*args)
        if function is str.__add__:
            return _joined("", [_shown(arg) for arg in args])
        if function is str.format and type(args[0]) is str:
            return _filled(*args, **kwargs)
        if function is str.join or function == "".join:
            return _joined(args[0] if len(args) > 1 else "", [_shown(arg) for arg in args[-1]])
    except CompileError:
        pass
    return None


def _emit(parts: Parts, raises: bool) -> None:
    text = "".join(
        part.replace("{", "{{").replace("}", "}}")
        if isinstance(part, str)
        else "{}"
        if part.spec is None
        else f"{{:{part.spec}}}"
        for part in parts
    )
    _programs.trace_text(raises, text, [part.tensor for part in parts if isinstance(part, Place)])


def trace_raise(error: BaseException) -> None:
    message = _joined(", ", [_shown(arg) for arg in error.args])
    _emit([type(error).__name__, ": " if message else "", *message], raises=True)


def trace_effect(name: str, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Stands for `effects.call_when_run`."""
    if name == "check":
        _emit(["a Python number is out of range, or was divided by zero"], raises=True)
    elif name == "warn":
        _emit([f"{args[1].__name__}: ", *_shown(args[0]), "\n"], raises=False)
    elif function in (builtins.print, _effects.print):
        separator, end = kwargs.get("sep"), kwargs.get("end")
        line = _joined(" " if separator is None else separator, [_shown(arg) for arg in args])
        _emit([*line, *_shown("\n" if end is None else end)], raises=False)
    else:
        _refuse("write to a file or a log")
