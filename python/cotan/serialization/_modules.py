"""A module's attributes in a file: as PyTorch has them, and not as `Module` keeps them."""

from __future__ import annotations

import sys
from typing import Any

MEMBER_LISTS = ("_parameters", "_buffers", "_modules")


def is_module(value: object) -> bool:
    defining = sys.modules.get("cotan.nn.modules.module")  # there is none before it is imported
    return defining is not None and isinstance(value, defining.Module)


def state_for_file(attributes: dict[str, Any]) -> dict[str, Any]:
    """Each member appears once, in the list of its kind."""
    state = dict(attributes)
    for kind in MEMBER_LISTS:
        state[kind] = state.pop(f"_own{kind}", {})
        for name in state[kind]:
            state.pop(name, None)
    return state


def state_from_file(module: Any, state: dict[str, Any]) -> dict[str, Any]:
    """The reverse. What the file lacks is as in a new module."""
    from cotan.nn import Module

    Module.__init__(module)
    attributes = {**vars(module), **state}
    for kind in MEMBER_LISTS:
        members = attributes[f"_own{kind}"] = dict(attributes.pop(kind, {}).items())
        attributes.update(members)
    return attributes
