"""The part of torchvision that small programs use: data sets, transforms, ResNets and grids."""

import importlib.util as _util

if _util.find_spec("PIL") is None:
    raise ModuleNotFoundError("cotan.vision needs Pillow: pip install 'cotan[vision]'", name="PIL")

from cotan.vision import datasets, io, models, transforms, utils

__all__ = ["datasets", "io", "models", "transforms", "utils"]
