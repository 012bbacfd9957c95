"""Telling a file's kind by its content, and reporting what is wrong with it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from cotan import _errors
from cotan.serialization import _decode, _source
from cotan.serialization._nodes import Contents, LoadError
from cotan.serialization._source import File, Source

_OLD_PYTORCH_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_PICKLE_STARTS = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))

# What the library raises for a file's faults.
_FAULTS = (_errors.ArgumentError, _errors.DTypeError, _errors.ShapeError, NotImplementedError)


def _read(source: Source) -> Contents:
    if source.size == 0 and source.start > 0:
        raise LoadError("the file's position is at its end; rewind it with seek(0)")
    start = source.read(0, 32)
    # The length of a header may begin with any bytes, those of the other kinds too.
    if start[4:8] == bytes(4) and start[8:9] in (b"{", b" "):
        return _decode.read(source)
    if start.startswith(b"PK\3\4"):
        from cotan.serialization import _pytorch

        return _pytorch.read(source)
    if start.startswith(_PICKLE_STARTS) and _OLD_PYTORCH_MAGIC in start:
        raise LoadError(
            "the file has PyTorch's old format, from before version 1.6, which is no zip archive; "
            "load it in PyTorch and save it again"
        )
    if start.startswith(_PICKLE_STARTS) and start[2:4] != bytes(2):
        raise LoadError("the file is a plain pickle, not a checkpoint; if you trust it, use pickle")
    return _decode.read(source)


@contextlib.contextmanager
def contents(caller: str, file: File) -> Iterator[Contents]:
    """The file's nodes, whose tensors can be read until the block ends."""
    _source.check_binary(caller, file, "read")
    if isinstance(file, bytes) and b"\0" in file:
        raise ValueError(f"{caller}: these bytes are no path; give a file's content in io.BytesIO")
    with _source.opened(file) as source:
        try:
            yield _read(source)
            if source.has_changed():
                raise LoadError("the file was changed while it was being read")
        except (LoadError, *_FAULTS) as error:
            raise LoadError(f"cannot read {_source.label(file)}: {error}") from error.__cause__
