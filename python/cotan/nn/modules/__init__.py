"""The layers, one file per family. `cotan.nn` exports them all."""

# Each file lists its public names in __all__.
# ruff: noqa: F403

import typing as _typing

from cotan.nn.modules.activation import *
from cotan.nn.modules.batchnorm import *
from cotan.nn.modules.channelshuffle import *
from cotan.nn.modules.container import *
from cotan.nn.modules.conv import *
from cotan.nn.modules.distance import *
from cotan.nn.modules.dropout import *
from cotan.nn.modules.flatten import *
from cotan.nn.modules.fold import *
from cotan.nn.modules.instancenorm import *
from cotan.nn.modules.linear import *
from cotan.nn.modules.loss import *
from cotan.nn.modules.module import *
from cotan.nn.modules.normalization import *
from cotan.nn.modules.padding import *
from cotan.nn.modules.pixelshuffle import *
from cotan.nn.modules.pooling import *
from cotan.nn.modules.rnn import *
from cotan.nn.modules.sparse import *
from cotan.nn.modules.transformer import *
from cotan.nn.modules.upsampling import *

if not _typing.TYPE_CHECKING:
    __all__ = [name for name in dir() if name[0].isupper()]
