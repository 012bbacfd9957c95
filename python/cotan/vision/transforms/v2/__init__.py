"""The newer spellings of the transforms. Each still takes one image, and no labels or boxes."""

# ruff: noqa: F403

from cotan.nn import Identity as Identity
from cotan.vision.transforms.transforms import *
from cotan.vision.transforms.v2 import functional as functional
from cotan.vision.transforms.v2._converters import *
