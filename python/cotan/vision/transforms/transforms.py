"""The transforms as objects."""

# ruff: noqa: F403

import typing as _typing

from cotan.vision.transforms._containers import *
from cotan.vision.transforms._fixed import *
from cotan.vision.transforms._geometry import InterpolationMode as InterpolationMode
from cotan.vision.transforms._random import *

if not _typing.TYPE_CHECKING:
    __all__ = [name for name in dir() if name[0] != "_"]
