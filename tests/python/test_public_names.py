"""What the public modules hand out."""

import importlib
import pkgutil
import types

import pytest

import cotan

MODULES = [
    module.name
    for module in pkgutil.walk_packages(cotan.__path__, "cotan.")
    if "._" not in module.name
]


@pytest.mark.parametrize("name", MODULES)
def test_a_star_import_gives_none_of_what_the_module_imports_for_itself(name):
    module, given = importlib.import_module(name), {}
    exec(f"from {name} import *", given)
    del given["__builtins__"]
    foreign = [
        key
        for key, value in given.items()
        if isinstance(value, types.ModuleType) and not value.__name__.startswith("cotan.")
    ]
    assert foreign == (["reducer"] if name == "cotan.multiprocessing" else [])  # as Python's
    assert hasattr(module, "__all__") or given.keys().isdisjoint({"Callable", "TypeVar"})
