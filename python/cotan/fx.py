"""What libraries call in case they are traced by PyTorch's FX, which Cotan lacks."""

from __future__ import annotations

from typing import TypeVar

__all__ = ["wrap"]

_Value = TypeVar("_Value")


def wrap(fn_or_name: _Value) -> _Value:
    """Returns its argument."""
    return fn_or_name
