"""The transforms as objects."""

# ruff: noqa: F403

from cotan.vision.transforms._containers import *
from cotan.vision.transforms._fixed import *
from cotan.vision.transforms._geometry import InterpolationMode as InterpolationMode
from cotan.vision.transforms._random import *
