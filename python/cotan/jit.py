"""TorchScript's decorators. The code stays Python; ``cotan.compile`` is what makes graphs."""

from __future__ import annotations

from typing import Any, TypeVar
from typing import Final as Final

_Value = TypeVar("_Value")


def script(obj: _Value, *args: object, **kwargs: object) -> _Value:
    """Returns the function, module or class as it is."""
    return obj


export = unused = script_if_tracing = script_method = script


def ignore(drop: Any = False, **kwargs: object) -> Any:
    """A decorator, with or without arguments, that returns the function as it is."""
    return drop if callable(drop) else script


def annotate(the_type: object, the_value: _Value) -> _Value:
    """Returns the value."""
    return the_value


def is_scripting() -> bool:
    """False."""
    return False


is_tracing = is_scripting
