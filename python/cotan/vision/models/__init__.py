"""Networks for images, with torchvision's names for their weights. None comes trained."""

import typing as _typing

from cotan.vision.models import resnet as resnet
from cotan.vision.models.resnet import *  # noqa: F403

if not _typing.TYPE_CHECKING:
    __all__ = [name for name in dir() if name[0] != "_"]
