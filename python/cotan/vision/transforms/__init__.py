"""Transforms of one image: Pillow's, or a tensor that ends in [channels, height, width]."""

from cotan.vision.transforms import functional as functional
from cotan.vision.transforms import transforms as transforms
from cotan.vision.transforms.transforms import *  # noqa: F403
