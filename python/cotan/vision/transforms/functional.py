"""The transforms as functions, with nothing random about them."""

# ruff: noqa: F403

from cotan.vision.transforms._color import *
from cotan.vision.transforms._conversion import *
from cotan.vision.transforms._geometry import *
