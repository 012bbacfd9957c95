"""TorchScript's decorators. The code stays Python; ``cotan.compile`` is what makes graphs."""

from typing import Any, TypeVar
from typing import Final as Final

from cotan.jit import annotations as annotations
from cotan.nn import Module

__all__ = [
    "Final",
    "ScriptModule",
    "annotate",
    "annotations",
    "export",
    "ignore",
    "interface",
    "is_scripting",
    "is_tracing",
    "script",
    "script_if_tracing",
    "script_method",
    "trace",
    "unused",
]

_Value = TypeVar("_Value")


class ScriptModule(Module):
    """A ``Module``, for older programs that derive from this one."""


def script(obj: _Value, *args: object, **kwargs: object) -> _Value:
    """Returns the function, module or class as it is."""
    return obj


trace = export = unused = interface = script_method = script
script_if_tracing = _script_if_tracing = _overload_method = script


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
