"""Telling the user's code from libraries, and pointing errors at it."""

from __future__ import annotations

import functools
import linecache
import os
import sys
from collections.abc import Callable
from types import FrameType, FunctionType, TracebackType
from typing import TypeGuard

from cotan._errors import CompileError

_COMPILER = os.path.dirname(__file__) + os.sep
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD = os.path.dirname(linecache.__file__) + os.sep
_NUMPY = f"-packages{os.sep}numpy{os.sep}"
# Cotan's own code that is traced like the user's, since it calls that, keeps state in Python
# objects, or has conditions on tensors.
_DRIVERS = tuple(
    _PACKAGE + path.replace("/", os.sep)
    for path in (
        "_assertions.py",
        "_model.py",
        "amp/grad_scaler.py",
        "distributions/",
        "func/_modules.py",
        "nn/_hooked_call.py",
        "nn/utils/_weight_norms.py",
        "nn/utils/parametrize.py",
        "nn/utils/spectral_norm.py",
        "nn/utils/weight_norm.py",
        "optim/swa_utils.py",
        "testing/",
        "training/_steps.py",
        "utils/data/dataset.py",
        "vision/transforms/_containers.py",
        "vision/transforms/_random.py",
    )
)


class Location:
    def __init__(self, file: str, line: int, function: str) -> None:
        self.file, self.line, self.function = file, line, function


@functools.cache
def is_library_file(file: str) -> bool:
    """Whether this is Python's, NumPy's or Cotan's, whose functions run as they are."""
    if file.startswith(_PACKAGE):
        return not file.startswith(_DRIVERS)
    if file.startswith(_STANDARD) and "-packages" not in file:
        return True
    return file.startswith("<frozen ") or _NUMPY in file


def is_user_function(value: object) -> TypeGuard[FunctionType]:
    return type(value) is FunctionType and not is_library_file(value.__code__.co_filename)


def is_cotan_function(function: FunctionType) -> bool:
    return function.__code__.co_filename.startswith(_PACKAGE)


@functools.lru_cache(4096)
def _is_user_class(cls: type) -> bool:
    module = str(cls.__module__)
    package = module.partition(".")[0]
    if package not in sys.stdlib_module_names and package not in ("numpy", "cotan"):
        return True
    file = getattr(sys.modules.get(module), "__file__", None)
    return file is not None and file.endswith(".py") and not is_library_file(file)


is_user_class: Callable[[type], bool] = _is_user_class


def _is_users(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return not (is_library_file(file) or file.startswith(_PACKAGE))


def running_location() -> Location | None:
    """The innermost line of the user's that is running."""
    frame: FrameType | None = sys._getframe(1)
    while frame and not _is_users(frame):
        frame = frame.f_back
    if frame is None:
        return None
    return Location(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


def raising_location(error: BaseException) -> Location | None:
    """The innermost line of the user's that the error has passed."""
    found, entry = None, error.__traceback__
    while entry:
        if _is_users(entry.tb_frame):
            code = entry.tb_frame.f_code
            found = Location(code.co_filename, entry.tb_lineno, code.co_name)
        entry = entry.tb_next
    return found


class Located(str):
    """A message that says where already."""


def located(message: str, where: Location | None) -> str:
    if where is None or isinstance(message, Located):
        return message
    source = linecache.getline(where.file, where.line).strip()
    shown = f"\n  line {where.line}: {source}" if source else f" (line {where.line})"
    return Located(f"{where.file}:{where.line}: in {where.function}: {message}{shown}")


def located_here(message: str) -> str:
    return located(message, running_location())


def refusal_for(error: Exception, message: str) -> CompileError:
    """A CompileError at the line that raised `error`. `message` has a place for that."""
    described = message.format(f"{type(error).__name__}: {error}")
    refusal = CompileError(located(described, raising_location(error)))
    refusal.__cause__ = error
    return refusal


def for_user(error: BaseException, fallback: Location | None) -> BaseException:
    """What to raise when tracing has failed with `error`."""
    if isinstance(error, TypeError | AttributeError) and "Traced" in str(error):
        error = refusal_for(
            error,
            "this needs a plain Python value, but it depends on a tensor ({}); use tensor ops, or "
            "move it out of the compiled function",
        )
    elif isinstance(error, RecursionError):
        error = refusal_for(error, "tracing needs a few frames for each call ({}); write a loop")
    elif type(error) is RuntimeError and "memory is read-only" in str(error):
        error = refusal_for(error, "a graph cannot write to NumPy's memory ({})")
    if isinstance(error, CompileError) and len(error.args) == 1:
        error.args = (located(error.args[0], raising_location(error) or fallback),)
    for link in error, error.__cause__:
        if link is not None:
            link.__traceback__ = _without_compiler(link.__traceback__)
    return error


def _without_compiler(entry: TracebackType | None) -> TracebackType | None:
    entries = []
    while entry:
        if entry.tb_next is None or not entry.tb_frame.f_code.co_filename.startswith(_COMPILER):
            entries.append(entry)
        entry = entry.tb_next
    for kept in reversed(entries):
        entry = TracebackType(entry, kept.tb_frame, kept.tb_lasti, kept.tb_lineno)
    return entry
