"""Cotan: a deep-learning training framework in C, with PyTorch's names.

Import it as ``import cotan as ct``.
"""

# Each private module lists its public names in __all__.
# ruff: noqa: F403

import math as _math
import typing as _typing

from cotan import _C, _conversions, _copying  # noqa: F401  (the last two add Tensor's methods)
from cotan import autograd as autograd
from cotan._C import Tensor as Tensor
from cotan._C import assign as assign
from cotan._C import available_isas as available_isas
from cotan._C import empty_cache as empty_cache
from cotan._C import get_default_dtype as get_default_dtype
from cotan._C import get_isa as get_isa
from cotan._C import get_num_threads as get_num_threads
from cotan._C import is_grad_enabled as is_grad_enabled
from cotan._C import memory_reserved as memory_reserved
from cotan._C import promote_types as promote_types
from cotan._C import result_type as result_type
from cotan._C import set_cache_limit as set_cache_limit
from cotan._C import set_default_dtype as set_default_dtype
from cotan._C import set_isa as set_isa
from cotan._C import set_num_threads as set_num_threads
from cotan._C import set_print_file as set_print_file
from cotan._functions import *
from cotan._lazy import lazy_attribute as _lazy_attribute
from cotan.autograd import enable_grad as enable_grad
from cotan.autograd import inference_mode as inference_mode
from cotan.autograd import no_grad as no_grad
from cotan.autograd import set_grad_enabled as set_grad_enabled

# isort: split
# These come second, since some replace an op by a function that takes more forms.
from cotan._assembly import *
from cotan._creation import *
from cotan._dtypes import *
from cotan._effects import *
from cotan._einsum import *
from cotan._errors import *
from cotan._exchange import *
from cotan._formats import *
from cotan._legacy import *
from cotan._norms import *
from cotan._old_linalg import *
from cotan._overloads import *
from cotan._placement import *
from cotan._random import *
from cotan._real import *
from cotan._size import *
from cotan._statistics import *
from cotan._storage import *
from cotan._tensor import *
from cotan._transforms import *

__version__ = _C.version

e = _math.e
inf = _math.inf
nan = _math.nan
pi = _math.pi
newaxis = None

if _typing.TYPE_CHECKING:
    from cotan import compiler as compiler
    from cotan import distributed as distributed
    from cotan import func as func
    from cotan import linalg as linalg
    from cotan import nn as nn
    from cotan import optim as optim
    from cotan import serialization as serialization
    from cotan import sparse as sparse
    from cotan import special as special
    from cotan import static as static
    from cotan import testing as testing
    from cotan import training as training
    from cotan import utils as utils
    from cotan._compile.explicit import cond as cond
    from cotan._compile.explicit import while_loop as while_loop
    from cotan._compile.function import compile as compile
    from cotan._compile.function import set_mode as set_mode
    from cotan._grad_norm import grad_norm as grad_norm
    from cotan._model import Model as Model
    from cotan._program.loaded import Program as Program
    from cotan._program.loaded import load_program as load_program
    from cotan.func import vmap as vmap
    from cotan.serialization import load as load
    from cotan.serialization import save as save
    from cotan.sparse import sparse_coo_tensor as sparse_coo_tensor
    from cotan.sparse import spmm as spmm
else:
    # Submodules load on first use, to keep the import quick, and so do these names of theirs.
    _LAZY_NAMES = {
        name: module
        for module, names in {
            "_assertions": "_assert _assert_async",
            "_compile.explicit": "cond while_loop",
            "_compile.function": "compile set_mode",
            "_grad_norm": "grad_norm",
            "_model": "Model",
            "_program.loaded": "Program load_program",
            "nn.functional": "conv1d conv2d conv3d max_pool1d max_pool2d max_pool3d",
            "_switches": (
                "are_deterministic_algorithms_enabled get_float32_matmul_precision "
                "get_num_interop_threads is_deterministic_algorithms_warn_only_enabled "
                "set_float32_matmul_precision set_flush_denormal set_num_interop_threads "
                "use_deterministic_algorithms"
            ),
            "amp": "GradScaler autocast",
            "amp.autocast_mode": (
                "get_autocast_cpu_dtype get_autocast_dtype get_autocast_gpu_dtype "
                "is_autocast_cpu_enabled is_autocast_enabled"
            ),
            "autograd.anomaly_mode": "is_anomaly_enabled",
            "func": "vmap",
            "serialization": "load save",
            "sparse": "sparse_coo_tensor spmm",
        }.items()
        for name in names.split()
    }
    # Those that `import *` gives. Others, such as `random`, would hide Python's own.
    _MAIN_MODULES = ("compiler", "linalg", "nn", "optim", "special", "static", "testing")
    _COMPLEX_NAMES = ("cdouble", "cfloat", "chalf", "complex32", "complex64", "complex128")

    __all__ = [name for name in (*dir(), *_MAIN_MODULES, *_LAZY_NAMES) if name[0] != "_"]

    def __getattr__(name):
        if name.startswith("_foreach_"):
            return _lazy_attribute(__name__, name, {name: "_foreach"})
        if name.endswith("_") and name[:-1] in _C.function_names and hasattr(_C.ops, name):
            return getattr(_C.ops, name)  # the in-place form, such as index_put_
        if name in _COMPLEX_NAMES:
            raise AttributeError(
                f"module 'cotan' has no attribute {name!r}: Cotan lacks complex dtypes"
            )
        return _lazy_attribute(__name__, name, _LAZY_NAMES)

    def __dir__():
        from pkgutil import iter_modules

        modules = (module.name for module in iter_modules(__path__) if module.name[0] != "_")  # noqa: F405
        return sorted({*__all__, *globals(), *modules})
