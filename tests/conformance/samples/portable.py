"""Samples and results as plain data, which neither library is needed to read."""

import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass
class Strided:
    """An input tensor. All of its storage comes along, since some ops look past the view."""

    storage: np.ndarray
    dtype: str
    shape: tuple
    strides: tuple
    offset: int
    requires_grad: bool


@dataclass
class Named:
    """Something that a library has by name, such as a dtype; with `args`, a call of it."""

    path: str
    args: tuple | None = None
    kwargs: dict = field(default_factory=dict)


@dataclass
class Values:
    """A resulting tensor."""

    array: np.ndarray
    dtype: str


@dataclass
class Sample:
    dtype: str
    arguments: Any  # for `calls.run`; None if they hold something of PyTorch's alone
    expected: dict  # what `calls.run` gave
    is_random: bool  # so only the dtypes and shapes of the results can agree


def find(library, path):
    return functools.reduce(getattr, path.split("."), library)


def dtype_name(tensor):
    return str(tensor.dtype).rpartition(".")[2]


def rebuild(container, convert):
    """A list, tuple or dict with converted items. Anything else is returned as it is."""
    if isinstance(container, dict):
        return {key: convert(item) for key, item in container.items()}
    if isinstance(container, list):
        return [convert(item) for item in container]
    if isinstance(container, tuple):
        return tuple(convert(item) for item in container)
    return container


def realize(library, value):
    """Makes fresh objects of a library from portable ones."""
    if isinstance(value, Strided):
        storage = library.tensor(value.storage).to(getattr(library, value.dtype))
        view = storage.as_strided(value.shape, value.strides, value.offset).detach()
        return view.requires_grad_(value.requires_grad)
    if isinstance(value, Named):
        found = find(library, value.path)
        if value.args is None:
            return found
        return found(*realize(library, value.args), **realize(library, value.kwargs))
    return rebuild(value, functools.partial(realize, library))


def as_array(tensor):
    tensor = tensor.detach()
    return np.array((tensor.float() if dtype_name(tensor) == "bfloat16" else tensor).numpy())


def snapshot(library, result):
    if isinstance(result, library.Tensor):
        return Values(as_array(result), dtype_name(result))
    return rebuild(result, functools.partial(snapshot, library))
