"""Saving and loading tensors, checkpoints and whole modules. docs/files.md gives the format."""

from __future__ import annotations

import functools
import pickle as _python_pickle
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from cotan import _C
from cotan._C import Tensor
from cotan._errors import CompileError
from cotan._placement import DeviceLike, resolved
from cotan.serialization import _build, _encode, _reading, _safetensors, _source
from cotan.serialization._allowed import (
    add_safe_globals,
    clear_safe_globals,
    get_safe_globals,
    safe_globals,
)
from cotan.serialization._nodes import LoadError, Stored
from cotan.serialization._source import File

__all__ = [
    "LoadError",
    "add_safe_globals",
    "clear_safe_globals",
    "get_safe_globals",
    "get_unsafe_globals_in_checkpoint",
    "load",
    "safe_globals",
    "save",
]

_MapLocation: TypeAlias = DeviceLike | Mapping[str, str] | Callable[[Tensor, str], Any] | None


def _check_call(caller: str, pickle_module: object) -> None:
    if _C.is_tracing():
        raise CompileError(f"{caller}: a graph cannot use files; do that outside the function")
    if pickle_module not in (None, _python_pickle):
        raise NotImplementedError(f"{caller}: pickle_module is not implemented")


def save(
    obj: object,
    f: File,
    pickle_module: object = None,
    pickle_protocol: int = 2,
    _use_new_zipfile_serialization: bool = True,
) -> None:
    """Writes tensors, plain values, containers of them or a whole module as a safetensors file.

    `f` is a path or a binary file. A path gets the new file whole, or keeps its old one. The other
    arguments choose among PyTorch's formats, and have no effect.
    """
    _check_call("save", pickle_module)
    _source.check_binary("save", f, "write")
    _safetensors.write(f, *_encode.encode(obj))


def _if_present(location: str) -> str:
    try:
        return str(resolved("load", location))
    except RuntimeError:
        return "cpu"


def _reader(map_location: _MapLocation) -> Callable[[Stored], Tensor]:
    home = functools.cache(_if_present)
    if isinstance(map_location, Mapping):
        targets = {str(old): str(resolved("load", new)) for old, new in map_location.items()}
        return lambda stored: stored.read(targets.get(stored.location) or home(stored.location))
    if map_location is None:
        return lambda stored: stored.read(home(stored.location))
    if not callable(map_location):
        target = str(resolved("load", map_location))
        return lambda stored: stored.read(target)

    def read(stored: Stored) -> Tensor:
        tensor = stored.read()
        moved = map_location(tensor, stored.location)
        return moved if isinstance(moved, Tensor) else tensor.to(device=home(stored.location))

    return read


def load(
    f: File,
    map_location: _MapLocation = None,
    pickle_module: object = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    encoding: str | None = None,
) -> Any:
    """Reads what `save` wrote, any safetensors file, or a zip checkpoint of PyTorch's.

    It runs no code from the file, whatever `weights_only` is: it rebuilds plain values, Cotan's
    classes and those allowed by `safe_globals`. Tensors go where `map_location` says, or to the
    device that they were saved from, or to the CPU if this machine lacks that. They get memory of
    their own whatever `mmap` is.
    """
    _check_call("load", pickle_module)
    read = _reader(map_location)
    with _reading.contents("load", f) as contents:
        return _build.build(contents.root, read)


def get_unsafe_globals_in_checkpoint(f: File) -> list[str]:
    """The names in a file that `load` would refuse."""
    with _reading.contents("get_unsafe_globals_in_checkpoint", f) as contents:
        return [name for name, found in _build.look_up_names(contents.root).items() if not found]
