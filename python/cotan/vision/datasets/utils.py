"""Fetching files. One that is cut short or has the wrong checksum is never left in place."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from cotan.vision.datasets.vision import Root

if TYPE_CHECKING:
    from _typeshed import SupportsRead

__all__ = ["check_integrity", "download_url"]

_TIMEOUT_SECONDS = 30


def check_integrity(fpath: Root, md5: str | None = None) -> bool:
    """Whether the file is there, with this checksum if one is given."""
    if md5 is None or not os.path.isfile(fpath):
        return os.path.isfile(fpath)
    with open(fpath, "rb") as file:
        return (
            hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest() == md5
        )


@contextlib.contextmanager
def _written_whole(path: Path) -> Iterator[Path]:
    """A file that takes the place of `path` once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _store(source: SupportsRead[bytes], path: Path, md5: str | None = None) -> None:
    with _written_whole(path) as draft:
        with draft.open("wb") as file:
            shutil.copyfileobj(source, file)
        if not check_integrity(draft, md5):
            raise OSError(f"the file is incomplete or wrong: its MD5 checksum is not {md5}")


def _download(urls: Sequence[str], path: Path, md5: str | None) -> None:
    """Takes the file from the first of `urls` that has it, unless it is there already."""
    import http.client
    import urllib.request

    from tqdm import tqdm

    if check_integrity(path, md5):
        return
    failures = []
    for url in urls:
        try:
            with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
                size = getattr(response, "length", None)
                with tqdm.wrapattr(response, "read", size, desc=path.name, disable=None) as source:
                    _store(source, path, md5)
            return
        except (OSError, http.client.HTTPException) as error:
            failures.append(f"\n  {url}: {error}")
    raise RuntimeError(f"cannot download {path}; you can put it there yourself{''.join(failures)}")


def download_url(url: str, root: Root, filename: str | None = None, md5: str | None = None) -> None:
    """Fetches a file into the folder ``root``, unless it is there with that checksum."""
    _download([url], Path(root).expanduser() / (filename or os.path.basename(url)), md5)


def _not_found(path: Path) -> RuntimeError:
    return RuntimeError(f"Dataset not found: there is no {path}. Pass download=True to fetch it.")


def _damaged(path: Path, problem: object) -> RuntimeError:
    return RuntimeError(f"cannot read {path}: {problem}. Delete it, and pass download=True.")
