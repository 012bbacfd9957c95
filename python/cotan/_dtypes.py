"""The types of a tensor's elements, and their limits."""

from __future__ import annotations

import builtins
import sys
from typing import Any, TypeAlias

from cotan._errors import DTypeError

__all__ = [
    "bfloat16",
    "bool",
    "can_cast",
    "double",
    "dtype",
    "finfo",
    "float",
    "float16",
    "float32",
    "float64",
    "half",
    "iinfo",
    "int",
    "int8",
    "int16",
    "int32",
    "int64",
    "long",
    "short",
    "uint8",
]


class dtype:
    """The type of a tensor's elements. Its instances are ``cotan.float32`` and the like."""

    __module__ = "cotan"
    __slots__ = ("is_floating_point", "is_signed", "itemsize", "name")

    name: str
    itemsize: builtins.int
    is_floating_point: builtins.bool
    is_signed: builtins.bool
    is_complex = False

    def __new__(cls, name: DTypeLike) -> dtype:
        return as_dtype(name)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("a dtype cannot be changed")

    def __repr__(self) -> str:
        return f"cotan.{self.name}"

    def __reduce__(self) -> str:
        return self.name


DTypeLike: TypeAlias = dtype | str | type[Any]

_BY_NAME: dict[str, dtype] = {}


def _define(itemsize: builtins.int, name: str, *aliases: str) -> dtype:
    made = object.__new__(dtype)
    object.__setattr__(made, "name", name)
    object.__setattr__(made, "itemsize", itemsize)
    object.__setattr__(made, "is_floating_point", "float" in name)
    object.__setattr__(made, "is_signed", name not in ("bool", "uint8"))
    _BY_NAME.update(dict.fromkeys((name, *aliases), made))
    return made


bool = _define(1, "bool")
uint8 = _define(1, "uint8")
int8 = _define(1, "int8")
int16 = short = _define(2, "int16", "short")
int32 = int = _define(4, "int32")
int64 = long = _define(8, "int64", "long")
float16 = half = _define(2, "float16", "half")
bfloat16 = _define(2, "bfloat16")
float32 = float = _define(4, "float32")
float64 = double = _define(8, "float64", "double")

_BY_TYPE: dict[type, dtype] = {builtins.bool: bool, builtins.int: int64, builtins.float: float64}


def find_dtype(given: object) -> dtype | None:
    """The dtype that a name, a Python type, or a NumPy type or dtype stands for."""
    if isinstance(given, dtype):
        return given
    if isinstance(given, str):
        return _BY_NAME.get(given)
    if isinstance(given, type) and given in _BY_TYPE:
        return _BY_TYPE[given]
    numpy = sys.modules.get("numpy")
    if numpy and (
        isinstance(given, numpy.dtype)
        or (isinstance(given, type) and issubclass(given, numpy.generic))
    ):
        return _BY_NAME.get(numpy.dtype(given).name)
    return None


def as_dtype(given: object) -> dtype:
    """Like ``find_dtype``, but it raises for anything else."""
    found = find_dtype(given)
    if found is None:
        raise DTypeError(f"{given!r} is not a dtype of Cotan's")
    return found


def can_cast(from_: DTypeLike, to: DTypeLike) -> builtins.bool:
    """Whether a result may go into a tensor of another dtype: not from float to integer to bool."""
    source, target = (
        (each.is_floating_point, each is not bool) for each in map(as_dtype, (from_, to))
    )
    return source <= target


# The bits of the fraction, and the greatest exponent.
_FLOAT_FORMATS = {float16: (10, 15), bfloat16: (7, 127), float32: (23, 127), float64: (52, 1023)}


class finfo:
    """The limits of a float dtype, by default of the default one."""

    __module__ = "cotan"

    def __init__(self, type: DTypeLike | None = None) -> None:
        from cotan._C import get_default_dtype  # that module needs this one first

        chosen = get_default_dtype() if type is None else as_dtype(type)
        if not chosen.is_floating_point:
            raise DTypeError(f"finfo: {chosen.name} is no float dtype; use iinfo")
        fraction_bits, exponent = _FLOAT_FORMATS[chosen]
        self.dtype = chosen.name
        self.bits = 8 * chosen.itemsize
        self.eps = 2.0**-fraction_bits
        self.max = (2 - self.eps) * 2.0**exponent
        self.min = -self.max
        self.tiny = self.smallest_normal = 2.0 ** (1 - exponent)
        self.resolution = builtins.float(f"1e-{len(str(2**fraction_bits)) - 1}")

    def __repr__(self) -> str:
        return f"finfo(eps={self.eps:g}, max={self.max:g}, tiny={self.tiny:g}, dtype={self.dtype})"


class iinfo:
    """The limits of an integer dtype."""

    __module__ = "cotan"

    def __init__(self, type: DTypeLike) -> None:
        chosen = as_dtype(type)
        if chosen.is_floating_point or chosen is bool:
            raise DTypeError(f"iinfo: {chosen.name} is no integer dtype")
        self.dtype = chosen.name
        self.bits = 8 * chosen.itemsize
        self.max = (1 << (self.bits - chosen.is_signed)) - 1
        self.min = -self.max - 1 if chosen.is_signed else 0

    def __repr__(self) -> str:
        return f"iinfo(min={self.min}, max={self.max}, dtype={self.dtype})"
