"""The newer spellings of the transforms. Each still takes one image, and no labels or boxes."""

# ruff: noqa: F403

import typing as _typing

from cotan.nn import Identity as Identity
from cotan.vision.transforms.transforms import *
from cotan.vision.transforms.v2 import functional as functional
from cotan.vision.transforms.v2._converters import *

if not _typing.TYPE_CHECKING:
    __all__ = [name for name in dir() if name[0] != "_"]
