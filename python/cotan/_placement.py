"""Where a tensor lives."""

from __future__ import annotations

from _thread import _local
from typing import TYPE_CHECKING, TypeAlias

from cotan._C import devices
from cotan._errors import ArgumentError
from cotan._formats import strided

if TYPE_CHECKING:
    from os import PathLike

    from cotan._C import Tensor

__all__ = ["device", "get_default_device", "load_plugin", "set_default_device"]


class device:
    """Names a device, as in ``device("cpu")`` or ``device("cuda", 1)``. A number names a CUDA one.

    In a ``with`` block, it is the default device.
    """

    __module__ = "cotan"
    __slots__ = ("index", "type")

    type: str
    index: int | None

    def __init__(self, type: str | device | int, index: int | None = None) -> None:
        if type.__class__ is int:
            type = f"cuda:{type}"
        if not isinstance(type, str | device):
            raise TypeError(f"a device is named by a string, not by {type!r}")
        kind, colon, number = str(type).partition(":")
        if not kind.isalpha() or (colon and (index is not None or not number.isdecimal())):
            raise ArgumentError(f"device: {type!r} is not a name such as 'cpu' or 'cpu:0'")
        if index is not None and index < 0:
            raise ArgumentError(f"device: the index must not be negative, but it is {index}")
        self.type = kind
        self.index = int(number) if colon else index

    def __eq__(self, other: object) -> bool:
        return isinstance(other, device) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        index = "" if self.index is None else f", index={self.index}"
        return f"device(type={self.type!r}{index})"

    def __reduce__(self) -> tuple[object, ...]:
        return device, (str(self),)

    def __enter__(self) -> device:
        outer = get_default_device()
        set_default_device(self)
        _thread.outer_defaults.append(outer)
        return self

    def __exit__(self, *exception: object) -> None:
        set_default_device(_thread.outer_defaults.pop())


DeviceLike: TypeAlias = device | str | int

CPU: device = device("cpu")


class _Thread(_local):
    def __init__(self) -> None:
        self.outer_defaults: list[device] = []
        self.indices: dict[str, int] = {}  # by kind, for a name that has no index


_thread = _Thread()
_ids: dict[tuple[str, int], int] = {}


def is_cpu(where: object) -> bool:
    """Whether ``where`` is the CPU's device or its plain name."""
    if isinstance(where, device):
        return where.type == "cpu"
    return isinstance(where, str) and where == "cpu"


def current_index(kind: str) -> int:
    """The index that this thread means by the name of a kind alone."""
    return _thread.indices.get(kind, 0)


def set_current_index(kind: str, index: int) -> None:
    _thread.indices[kind] = index


def device_id(name: str, where: object) -> int:
    """The library's id for a device, which this opens. ``name`` is the caller's, for messages."""
    if is_cpu(where):
        return 0
    named = where if isinstance(where, device) else device(where)  # type: ignore[arg-type]
    key = named.type, current_index(named.type) if named.index is None else named.index
    if key not in _ids:
        if named.type not in devices.kinds():
            _, reason = devices.count(named.type)
            raise NotImplementedError(f"{name}: device='{named}' is not available: {reason}")
        _ids[key] = 0 if named.type == "cpu" else devices.open("{}:{}".format(*key))
    return _ids[key]


def locate(name: str, where: object, storage: object = None) -> int | None:
    """The id for a ``device=``, if one is given. It refuses a ``layout=`` that Cotan lacks."""
    if storage is not None and storage is not strided:
        raise NotImplementedError(f"{name}: layout={storage!r} is not implemented")
    return None if where is None else device_id(name, where)


def resolved(name: str, where: object) -> device:
    """The device as a tensor that is there gives it."""
    found = device_id(name, where)
    return devices.opened()[found]


def moved(name: str, tensor: Tensor, where: object) -> Tensor:
    """The tensor itself if ``where`` is None or its device, and else a copy that is there."""
    return tensor if where is None else devices.move(tensor, device_id(name, where))


def cuda_device(where: DeviceLike | None) -> device:
    """What the argument of a ``cuda`` method names."""
    named = device("cuda" if where is None else where)
    if named.type != "cuda":
        raise ArgumentError(f"cuda: '{named}' is not a CUDA device; use to()")
    return named


def get_default_device() -> device:
    """Where this thread makes the tensors for which no device is named."""
    return devices.get_default()


def set_default_device(device: DeviceLike | None) -> None:
    """Sets where this thread makes the tensors for which no device is named. None is the CPU."""
    devices.set_default(locate("set_default_device", device) or 0)


def load_plugin(path: str | PathLike[str]) -> str:
    """Runs a shared library that adds a kind of device, and returns the name of that kind."""
    return devices.load_plugin(path)
