"""The forms of data that a `Model` takes, as batches of tensors."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

import cotan as ct
from cotan import _C, Tensor
from cotan._nested import leaves, map_leaves
from cotan.nn import Module
from cotan.training._ranks import Ranks

_DEFAULT_BATCH_SIZE = 32


def require_count(caller: str, name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{caller}: {name} must be an integer, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{caller}: {name} must be at least {least}, not {value}")
    return int(value)


def _is_array(value: Any) -> bool:
    return isinstance(value, Tensor) or hasattr(value, "__array__")


def _is_column(value: Any) -> bool:
    """An array, or a list of numbers or of such lists."""
    first = value
    while isinstance(first, list) and first:
        first = first[0]
    return _is_array(value) or (first is not value and isinstance(first, numbers.Real))


def as_tensors(nest: Any, net: Module) -> Any:
    """Makes tensors of arrays. Those of float64, NumPy's default, follow the net's parameters."""

    def convert(leaf: Any) -> Any:
        if isinstance(leaf, Tensor) or not _is_array(leaf):
            return leaf
        tensor = ct.as_tensor(leaf.__array__(), device="cpu")
        if tensor.dtype is not ct.float64:
            return tensor
        floats = (param.dtype for param in net.parameters() if param.is_floating_point())
        return tensor.to(next(floats, ct.float64))

    return map_leaves(convert, nest)


def beside(net: Module, nest: Any) -> Any:
    """`as_tensors`, on the device of the net's first parameter or buffer."""
    nest = as_tensors(nest, net)
    if len(_C.devices.opened()) == 1:
        return nest
    first = next(itertools.chain(net.parameters(), net.buffers()), None)
    if first is None:
        return nest
    return map_leaves(lambda x: x.to(first.device) if isinstance(x, Tensor) else x, nest)


def size_of(batch: tuple[Any, ...]) -> int:
    """The length of the target, or failing that of an input."""
    tensors = leaves(batch[::-1], Tensor)
    return next((len(tensor) for tensor in tensors if tensor.dim()), 1)


class _Columns:
    """Batches of the rows of tensors."""

    def __init__(self, caller: str, columns: Any, batch_size: int, shuffle: bool) -> None:
        if len({column.shape[:1] for column in columns}) > 1 or columns[0].dim() == 0:
            shapes = " and ".join(str(list(column.shape)) for column in columns)
            raise ct.ShapeError(f"{caller}: the tensors must be equally long, but are {shapes}")
        self.columns = [column.detach() for column in columns]
        self.batch_size, self.shuffle = batch_size, shuffle

    def __len__(self) -> int:
        return len(range(0, len(self.columns[0]), self.batch_size))

    def __iter__(self) -> Iterator[list[Tensor]]:
        count = len(self.columns[0])
        order = (ct.randperm if self.shuffle else ct.arange)(count, device="cpu")
        for start in range(0, count, self.batch_size):
            rows = order[start : start + self.batch_size]
            yield [column.index_select(0, rows.to(column.device)) for column in self.columns]


def _batched(caller: str, data: Any, net: Module, batch_size: int | None, shuffle: bool) -> Any:
    """`data` in batches, or None unless it is a collection of samples."""
    size = _DEFAULT_BATCH_SIZE if batch_size is None else batch_size
    size = require_count(caller, "batch_size", size)
    if isinstance(data, tuple | list):
        if not data or not all(map(_is_column, data)):
            return None
        import numpy as np

        arrays = [np.array(column) if isinstance(column, list) else column for column in data]
        return _Columns(caller, as_tensors(arrays, net), size, shuffle)
    from cotan.utils.data import DataLoader, Dataset, IterableDataset

    only_indexes = hasattr(data, "__getitem__") and not isinstance(data, Iterable)
    if isinstance(data, Dataset) or only_indexes:
        return DataLoader(data, size, shuffle=shuffle and not isinstance(data, IterableDataset))
    return None


class Batches:
    """Gives tuples of the inputs and then the target, anew for each epoch."""

    def __init__(
        self, caller: str, data: Any, net: Module, batch_size: int | None, shuffle: bool = False
    ) -> None:
        if _is_array(data) or isinstance(data, str | bytes | Mapping):
            raise self._wrong_form(caller, data)
        made = _batched(caller, data, net, batch_size, shuffle)
        if made is None and not isinstance(data, Iterable):
            raise self._wrong_form(caller, data)
        self._caller, self._net = caller, net
        self.came_in_batches = made is None
        self.source = data if made is None else made
        if self.count() == 0 and Ranks(net).size == 1:  # else another rank may have some
            raise ValueError(f"{caller}: the data has no samples")
        self.is_repeatable = not isinstance(self.source, Iterator)

    @staticmethod
    def _wrong_form(caller: str, data: Any) -> TypeError:
        return TypeError(
            f"{caller}: the data must be a tuple (inputs, targets) of tensors or arrays, "
            f"a Dataset, or batches of such tuples as from a DataLoader, not {type(data).__name__}"
        )

    def refuse_settings(self, **settings: Any) -> None:
        """Fails if any is given although the data came in batches, where it would be ignored."""
        for name, value in settings.items():
            if self.came_in_batches and value is not None:
                raise ValueError(
                    f"{self._caller}: the data is in batches, so {name} cannot apply; "
                    "if it is a list of samples, put it in a DataLoader"
                )

    def count(self) -> int | None:
        """The number of batches, if it is known."""
        try:
            return len(self.source) if isinstance(self.source, Sized) else None
        except TypeError:  # a loader over a stream
            return None

    def parts(self) -> list[Any]:
        """The source, with whatever of a loader's it has that may shuffle."""
        parts = [self.source]
        for part in parts:
            found = (getattr(part, name, None) for name in ("dataset", "batch_sampler", "sampler"))
            parts += [each for each in found if each is not None and id(each) not in map(id, parts)]
        return parts

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        for batch in self.source:
            if not isinstance(batch, tuple | list) or len(batch) < 2:
                kind = type(batch).__name__
                found = f"a {kind} of {len(batch)}" if isinstance(batch, tuple | list) else kind
                raise TypeError(
                    f"{self._caller}: a batch must be a tuple of the inputs and then the target, "
                    f"not {found}"
                )
            yield tuple(beside(self._net, batch))


class Means:
    """The means of some values over batches, each of which counts by its size."""

    def __init__(self, names: Iterable[str]) -> None:
        self.sums = dict.fromkeys(names, 0.0)
        self.samples = 0

    def add(self, values: Iterable[float], samples: int) -> None:
        for name, value in zip(self.sums, values):
            self.sums[name] += value * samples
        self.samples += samples

    def result(self, caller: str) -> dict[str, float]:
        if not self.samples:
            raise ValueError(f"{caller}: the data has no samples")
        return {name: total / self.samples for name, total in self.sums.items()}
