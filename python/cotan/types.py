"""Names for annotations."""

from __future__ import annotations

import builtins
import os
from collections.abc import Sequence
from typing import IO, TypeAlias

import cotan

__all__ = ["Device", "FileLike", "Number", "Storage"]

Number: TypeAlias = int | float | bool
Device: TypeAlias = cotan.device | str | int | None
FileLike: TypeAlias = str | os.PathLike[str] | IO[bytes]
Storage: TypeAlias = cotan.UntypedStorage | cotan.TypedStorage

# Libraries import these from PyTorch too, although they are private there.
_bool = builtins.bool
_int = builtins.int
_float = builtins.float
_dtype = cotan.dtype
_device = cotan.device
_layout = cotan.layout
_size: TypeAlias = cotan.Size | list[int] | tuple[int, ...]
_Number = (int, float, bool)
_TensorOrTensors: TypeAlias = cotan.Tensor | Sequence[cotan.Tensor]
