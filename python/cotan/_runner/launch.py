"""Running a script or a module as `__main__`, the way that Python does."""

from __future__ import annotations

import builtins
import importlib.util
import os
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType, TracebackType
from typing import Any, NamedTuple

from cotan._runner import mapping

_HERE = os.path.dirname(__file__) + os.sep
_RANK_VARIABLES = {
    "RANK": {"PMI_RANK", "OMPI_COMM_WORLD_RANK"},
    "WORLD_SIZE": {"PMI_SIZE", "OMPI_COMM_WORLD_SIZE"},
    "LOCAL_RANK": {"MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK"},
    "LOCAL_WORLD_SIZE": {"MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE"},
}


class NotRunnable(Exception):
    """There is no such program."""


class Program(NamedTuple):
    module: ModuleType  # the new `__main__`, still empty
    name: str  # for sys.argv[0]


def _search_first(folder: str) -> None:
    """Puts the folder where Python put the one that it chose for the `cotan` command."""
    if not sys.flags.safe_path:
        sys.path[0] = folder


def find_script(path: str) -> Program:
    mapping.install()
    file = os.path.abspath(os.path.join(path, "__main__.py") if os.path.isdir(path) else path)
    try:
        os.stat(file)
    except OSError as error:
        raise NotRunnable(f"can't open file {file!r}: {error.strerror}") from None
    _search_first(os.path.dirname(os.path.realpath(file)))
    module = ModuleType("__main__")
    vars(module).update(__file__=file, __cached__=None)
    module.__loader__ = SourceFileLoader("__main__", file)
    return Program(module, path)


def find_module(name: str) -> Program:
    mapping.install()  # finding a module imports its package
    _search_first(os.getcwd())
    try:
        spec = importlib.util.find_spec(name) if name and name[0] != "." else None
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        spec = None
    if spec is None or not hasattr(spec.loader, "get_code"):
        raise NotRunnable(f"no module named {name!r}")
    if spec.submodule_search_locations is not None:
        return find_module(f"{name}.__main__")
    module = importlib.util.module_from_spec(spec)
    module.__name__ = "__main__"
    return Program(module, spec.origin or name)


def _name_ranks() -> None:
    """Sets what `torchrun` would, from what the `mpiexec` of MPICH or of Open MPI has set."""
    for name, sources in _RANK_VARIABLES.items():
        for source in sources & os.environ.keys():
            os.environ.setdefault(name, os.environ[source])


def run(program: Program, args: list[str]) -> None:
    _name_ranks()
    module = program.module
    vars(module).update(__builtins__=builtins, __annotations__={})
    sys.modules["__main__"] = module
    sys.argv[:] = [program.name, *args]
    loader: Any = module.__loader__
    try:
        if module.__spec__ is None:  # a script, for which Python keeps no bytecode
            code = loader.source_to_code(loader.get_data(loader.path), loader.path)
        else:
            code = loader.get_code(module.__spec__.name)
        exec(code, vars(module))
    except BaseException as error:
        # Python still handles the exception, so that its exit status is the usual one.
        _report_with(_without_runner(error.__traceback__))
        raise


def _report_with(traceback: TracebackType | None) -> None:
    report = sys.excepthook
    sys.excepthook = lambda kind, error, _: report(kind, error.with_traceback(traceback), traceback)


def _without_runner(entry: TracebackType | None) -> TracebackType | None:
    entries = []
    while entry:
        if not entry.tb_frame.f_code.co_filename.startswith((_HERE, "<frozen importlib")):
            entries.append(entry)
        entry = entry.tb_next
    for kept in reversed(entries):
        entry = TracebackType(entry, kept.tb_frame, kept.tb_lasti, kept.tb_lineno)
    return entry
