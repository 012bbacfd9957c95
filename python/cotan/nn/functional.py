"""The layers and losses as functions."""

# Each file lists its public names in __all__.
# ruff: noqa: F403

import typing as _typing

from cotan.nn._functional.registered import *

# isort: split
# These come second, since some replace an op by a function that takes more forms.
from cotan.nn._functional.activation import *
from cotan.nn._functional.attention import *
from cotan.nn._functional.conv import *
from cotan.nn._functional.dropout import *
from cotan.nn._functional.loss import *
from cotan.nn._functional.margin import *
from cotan.nn._functional.normalization import *
from cotan.nn._functional.pooling import *
from cotan.nn._functional.resampling import *
from cotan.nn._functional.sparse import *

if not _typing.TYPE_CHECKING:
    __all__ = [name for name in dir() if name[0] != "_"]
