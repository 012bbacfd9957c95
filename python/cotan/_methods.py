"""Adding methods that are written in Python to Tensor, which is a class of the binding."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from cotan._C import Tensor

_Function = TypeVar("_Function", bound=Callable[..., Any])


def tensor_method(function: _Function) -> _Function:
    """Also makes the function a method of Tensor, under its own name."""
    setattr(Tensor, function.__name__, function)
    return function


def tensor_property(function: _Function) -> _Function:
    """Also makes the function a read-only property of Tensor, under its own name."""
    setattr(Tensor, function.__name__, property(function))
    return function
