"""Checking the arguments of the functions that are written in Python."""

from __future__ import annotations

from cotan._C import Tensor


def checked_tensor(function: str, parameter: str, given: object) -> Tensor:
    """Returns ``given``, or raises the error that an op raises for what is no tensor."""
    if isinstance(given, Tensor):
        return given
    raise TypeError(f"{function}(): '{parameter}' must be a Tensor, not {type(given).__name__}")
