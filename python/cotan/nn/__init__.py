"""Layers, losses and containers, and the `Module` that models derive from."""

# ruff: noqa: F403

import typing as _typing

from cotan.nn import attention as attention
from cotan.nn import common_types as common_types
from cotan.nn import functional as functional
from cotan.nn import init as init
from cotan.nn import modules as modules
from cotan.nn import parallel as parallel
from cotan.nn import utils as utils
from cotan.nn.modules import *
from cotan.nn.parallel import DataParallel as DataParallel
from cotan.nn.parameter import *

if not _typing.TYPE_CHECKING:
    __all__ = [name for name in dir() if name[0] != "_"]
