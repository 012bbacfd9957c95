"""All that rewritten code calls."""

from __future__ import annotations

import importlib
from typing import Any

_HOMES = {
    "calls": "callee",
    "effects": "formatted joined",
    "frame": "Frame",
    "operators": "and_ binary both chain choose compare either handling in_place iterate "
    "known_truth made managing not_ or_ raising read trying unary use use_if_bound",
    "outside": "importing",
    "patterns": "KnownKind KnownTruth",
    "places": "attribute free_variable global_variable item",
    "substitutes": "AssertionError BaseException defined parent",
    "targets": "Attributes Cells Globals Items",
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(name)
    value = getattr(importlib.import_module(f"cotan._compile.{_HOME_OF[name]}"), name)
    globals()[name] = value
    return value
