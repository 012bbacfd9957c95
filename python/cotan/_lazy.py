"""Loading the parts of a package on first use, which keeps its import quick."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Mapping
from typing import Any


def lazy_attribute(package: str, name: str, homes: Mapping[str, str] | None = None) -> Any:
    """For a package's ``__getattr__``: a submodule, or a name whose submodule ``homes`` gives."""
    from importlib.util import find_spec

    if homes and name in homes:
        value = getattr(importlib.import_module(f"{package}.{homes[name]}"), name)
        setattr(sys.modules[package], name, value)
        return value
    if name.isidentifier() and not name.startswith("__") and find_spec(f"{package}.{name}"):
        return importlib.import_module(f"{package}.{name}")
    raise AttributeError(f"module {package!r} has no attribute {name!r}")
