"""The transforms as functions, with nothing random about them."""

# ruff: noqa: F403

import typing as _typing

from cotan.vision.transforms._color import *
from cotan.vision.transforms._conversion import *
from cotan.vision.transforms._geometry import *

if not _typing.TYPE_CHECKING:
    __all__ = [name for name in dir() if name[0] != "_"]
