"""Fetching files. One that is cut short or has the wrong checksum is never left in place."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from cotan._C import _files

if TYPE_CHECKING:
    from _typeshed import SupportsRead

_TIMEOUT_SECONDS = 30
_CHUNK_BYTES = 1 << 18


class Checksum(NamedTuple):
    algorithm: str
    start: str  # of the digest, in hexadecimal

    def fits(self, path: str | os.PathLike[str]) -> bool:
        with open(path, "rb") as file:
            digest = hashlib.file_digest(
                file, lambda: hashlib.new(self.algorithm, usedforsecurity=False)
            )
        return digest.hexdigest().startswith(self.start)


def store(
    source: SupportsRead[bytes],
    path: Path,
    checksum: Checksum | None = None,
    size: int | None = None,
) -> None:
    """Writes a file, which takes the place of `path` once it is known to be whole."""

    def checked_chunks() -> Iterator[bytes]:
        digest = hashlib.new(checksum.algorithm, usedforsecurity=False) if checksum else None
        arrived = 0
        while chunk := source.read(_CHUNK_BYTES):
            arrived += len(chunk)
            if digest:
                digest.update(chunk)
            yield chunk
        if size not in (None, arrived):
            raise OSError(f"the file is incomplete: {arrived} of {size} bytes arrived")
        if checksum and digest and not digest.hexdigest().startswith(checksum.start):
            raise OSError(
                f"the file is incomplete or wrong: its {checksum.algorithm.upper()} checksum does "
                f"not match {checksum.start}"
            )

    path.parent.mkdir(parents=True, exist_ok=True)
    _files.replace(os.fspath(path), checked_chunks())


def download(
    urls: Sequence[str], path: Path, checksum: Checksum | None, progress: bool = True
) -> None:
    """Takes the file from the first of `urls` that has it."""
    import http.client
    import urllib.request

    from tqdm import tqdm

    failures, hidden = [], None if progress else True  # None shows the bar on a terminal only
    for url in urls:
        try:
            with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
                size = getattr(response, "length", None)
                with tqdm.wrapattr(response, "read", size, desc=path.name, disable=hidden) as body:
                    store(body, path, checksum, size)
            return
        except (OSError, http.client.HTTPException) as error:
            failures.append(f"\n  {url}: {error}")
    raise RuntimeError(f"cannot download {path}; you can put it there yourself{''.join(failures)}")
