"""The part of torchvision that small programs use: data sets, transforms, ResNets and grids."""

import importlib.util as _util

if _util.find_spec("PIL") is None:
    raise ModuleNotFoundError("cotan.vision needs Pillow: pip install 'cotan[vision]'", name="PIL")

from cotan.vision import datasets as datasets
from cotan.vision import io as io
from cotan.vision import models as models
from cotan.vision import transforms as transforms
from cotan.vision import utils as utils
