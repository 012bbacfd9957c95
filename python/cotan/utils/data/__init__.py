"""Datasets, samplers, and the loader that makes batches of them."""

# Each file lists its public names in __all__.
# ruff: noqa: F403

import typing as _typing

from cotan.utils.data.dataloader import *
from cotan.utils.data.dataset import *
from cotan.utils.data.distributed import *
from cotan.utils.data.sampler import *

if not _typing.TYPE_CHECKING:
    __all__ = [*dataloader.__all__, *dataset.__all__, *distributed.__all__, *sampler.__all__]  # noqa: F405, PLE0604
