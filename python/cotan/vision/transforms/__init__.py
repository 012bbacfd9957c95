"""Transforms of one image: Pillow's, or a tensor that ends in [channels, height, width]."""

import typing as _typing

from cotan.vision.transforms import functional as functional
from cotan.vision.transforms import transforms as transforms
from cotan.vision.transforms.transforms import *  # noqa: F403

if not _typing.TYPE_CHECKING:
    __all__ = [name for name in dir() if name[0] != "_"]
