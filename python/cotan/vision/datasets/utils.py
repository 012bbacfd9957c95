"""Fetching and checking the files of data sets."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from cotan._download import Checksum, download
from cotan.vision.datasets.vision import Root

__all__ = ["check_integrity", "download_url"]


def check_integrity(fpath: Root, md5: str | None = None) -> bool:
    """Whether the file is there, with this checksum if one is given."""
    return os.path.isfile(fpath) and (md5 is None or Checksum("md5", md5).fits(fpath))


def _download(urls: Sequence[str], path: Path, md5: str | None) -> None:
    """Takes the file from the first of `urls` that has it, unless it is there already."""
    if not check_integrity(path, md5):
        download(urls, path, None if md5 is None else Checksum("md5", md5))


def download_url(url: str, root: Root, filename: str | None = None, md5: str | None = None) -> None:
    """Fetches a file into the folder ``root``, unless it is there with that checksum."""
    _download([url], Path(root).expanduser() / (filename or os.path.basename(url)), md5)


def _not_found(path: Path) -> RuntimeError:
    return RuntimeError(f"Dataset not found: there is no {path}. Pass download=True to fetch it.")


def _damaged(path: Path, problem: object) -> RuntimeError:
    return RuntimeError(f"cannot read {path}: {problem}. Delete it, and pass download=True.")
