"""The bytes behind a path or an open file."""

from __future__ import annotations

import contextlib
import io
import os
from collections.abc import Callable, Iterator
from typing import IO, Any, TypeAlias

File: TypeAlias = str | bytes | os.PathLike[Any] | IO[bytes]


def is_path(file: object) -> bool:
    return isinstance(file, str | bytes | os.PathLike)


def check_binary(caller: str, file: object, method: str) -> None:
    """Refuses what is neither a path nor a binary file with this method."""
    if isinstance(file, io.TextIOBase):
        raise TypeError(f"{caller}: the file is open as text; open it with mode '{method[0]}b'")
    if not is_path(file) and not hasattr(file, method):
        raise TypeError(f"{caller}: expected a path or an open file, not {type(file).__name__}")


def label(file: Any) -> str:
    """What to call the file in a message."""
    name = file if is_path(file) else getattr(file, "name", None)
    return repr(os.fsdecode(name)) if is_path(name) else "the open file"  # type: ignore[arg-type]


class Source:
    """A file that can seek, from its position to its end."""

    def __init__(self, file: IO[bytes], descriptor: int | None = None) -> None:
        self.file = file
        self.start = file.tell()
        file.seek(0, os.SEEK_END)
        self.size = max(0, file.tell() - self.start)
        reader: int | Callable[[int, int], bytes] = self.read if descriptor is None else descriptor
        self.for_library = (reader, self.size)
        self._descriptor = descriptor
        self._as_opened = self._stamp()

    def _stamp(self) -> tuple[int, int] | None:
        if self._descriptor is None:
            return None
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns

    def has_changed(self) -> bool:
        """Whether a file that was opened by its path has been written since."""
        return self._stamp() != self._as_opened

    def read(self, position: int, count: int) -> bytes:
        self.file.seek(self.start + position)
        return self.file.read(count)


@contextlib.contextmanager
def opened(file: Any) -> Iterator[Source]:
    """A pipe or another stream that cannot seek is read whole first."""
    with open(file, "rb") if is_path(file) else contextlib.nullcontext(file) as stream:
        if getattr(stream, "seekable", lambda: hasattr(stream, "seek"))():
            # A caller's file may be a wrapper, such as gzip's, whose descriptor has other bytes.
            yield Source(stream, stream.fileno() if is_path(file) else None)
        else:
            yield Source(io.BytesIO(stream.read()))


def writer(file: IO[bytes]) -> Callable[[bytes], None]:
    """A function that writes all that it is given, which an unbuffered file need not."""

    def write(data: bytes) -> None:
        while data:
            done: int | None = file.write(data)
            if done is None and isinstance(file, io.RawIOBase):
                raise BlockingIOError("save: the file would block; give one that waits")
            data = b"" if done is None else data[done:]

    return write
