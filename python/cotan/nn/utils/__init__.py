"""Gradient clipping, and other tools that work on a model's parameters."""

# Each file lists its public names in __all__.
# ruff: noqa: F403

import typing as _typing

from cotan.nn.utils import parametrizations as parametrizations
from cotan.nn.utils import parametrize as parametrize
from cotan.nn.utils import rnn as rnn
from cotan.nn.utils.clip_grad import *
from cotan.nn.utils.convert_parameters import *
from cotan.nn.utils.fusion import *
from cotan.nn.utils.init import *

# As in PyTorch, two of these functions hide the modules that they come from.
from cotan.nn.utils.spectral_norm import remove_spectral_norm as remove_spectral_norm
from cotan.nn.utils.spectral_norm import spectral_norm as spectral_norm
from cotan.nn.utils.weight_norm import remove_weight_norm as remove_weight_norm
from cotan.nn.utils.weight_norm import weight_norm as weight_norm

if not _typing.TYPE_CHECKING:
    __all__ = [name for name in dir() if name[0] != "_"]
