"""Data loading and other utilities. Each submodule loads on first use."""

import importlib as _importlib
import importlib.util as _importlib_util
import typing as _typing

if _typing.TYPE_CHECKING:
    from cotan.utils import data as data
else:

    def __getattr__(name):
        inner = f"{__name__}.{name}"
        if name.isidentifier() and not name.startswith("__") and _importlib_util.find_spec(inner):
            return _importlib.import_module(inner)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
