"""The table of ops that test_ops.py runs: a file per family, and a row per op. See `rows`."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
