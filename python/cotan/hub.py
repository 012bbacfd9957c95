"""Downloading weights into the cache that PyTorch uses. Code is never downloaded."""

from __future__ import annotations

import os
import re
from pathlib import Path, PurePosixPath
from typing import Any, NoReturn
from urllib.parse import urlparse

from cotan._download import Checksum, download
from cotan.serialization import load as _load_file

__all__ = ["download_url_to_file", "get_dir", "load", "load_state_dict_from_url", "set_dir"]

HASH_REGEX = re.compile(r"-([a-f0-9]*)\.")  # as in "resnet18-f37072fd.pth"

_chosen_folder: str | None = None


def get_dir() -> str:
    """The cache. By default it is ``hub`` in ``$TORCH_HOME`` or in ``~/.cache/torch``."""
    if _chosen_folder is not None:
        return _chosen_folder
    usual = os.path.join(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "torch")
    return os.path.join(os.path.expanduser(os.environ.get("TORCH_HOME", usual)), "hub")


def set_dir(d: str | os.PathLike[str]) -> None:
    """Chooses the cache's folder."""
    global _chosen_folder  # noqa: PLW0603
    _chosen_folder = os.path.expanduser(d)


def download_url_to_file(
    url: str, dst: str | os.PathLike[str], hash_prefix: str | None = None, progress: bool = True
) -> None:
    """Fetches a file. It replaces ``dst`` if it is whole and its SHA-256 starts as given."""
    checksum = None if hash_prefix is None else Checksum("sha256", hash_prefix)
    download([url], Path(dst).expanduser(), checksum, progress)


def load_state_dict_from_url(
    url: str,
    model_dir: str | os.PathLike[str] | None = None,
    map_location: Any = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = False,
) -> Any:
    """Reads a checkpoint with ``cotan.load``, after fetching it unless it is in ``model_dir``.

    That is ``checkpoints`` in ``get_dir()`` by default. With ``check_hash``, a download's SHA-256
    must start with the digits in its name, if that has the form ``name-digits.ext``.
    """
    name = file_name or PurePosixPath(urlparse(url).path).name
    if not name:
        raise ValueError(f"load_state_dict_from_url: {url!r} names no file; pass file_name=")
    folder = Path(get_dir(), "checkpoints") if model_dir is None else Path(model_dir).expanduser()
    if not (folder / name).exists():
        digits = HASH_REGEX.search(name) if check_hash else None
        download_url_to_file(url, folder / name, digits[1] if digits else None, progress)
    return _load_file(folder / name, map_location, weights_only=weights_only)


def load(*args: object, **kwargs: object) -> NoReturn:
    """Raises ``NotImplementedError``."""
    raise NotImplementedError(
        "Cotan lacks hub.load, which runs a repository's code; import the model's class, and get "
        "its weights with hub.load_state_dict_from_url"
    )
