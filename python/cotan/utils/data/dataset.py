"""Datasets, and ways to join and split them."""

from __future__ import annotations

import bisect
import itertools
import math
import operator
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from cotan._C import Tensor, ops
from cotan._checks import checked_tensor
from cotan._errors import ArgumentError, ShapeError
from cotan._random import Generator
from cotan.utils.data._utils.fetch import rows, samples

__all__ = [
    "ChainDataset",
    "ConcatDataset",
    "Dataset",
    "IterableDataset",
    "StackDataset",
    "Subset",
    "TensorDataset",
    "random_split",
]

_Sample = TypeVar("_Sample", covariant=True)
_Item = TypeVar("_Item")


class Dataset(Generic[_Sample]):
    """Samples by index. A subclass defines `__getitem__`, and usually `__len__`.

    It may also define `__getitems__(indices)`, which gives a batch's samples as a list.
    """

    def __getitem__(self, index: Any) -> _Sample:
        raise NotImplementedError(f"{type(self).__name__} does not define __getitem__()")

    def __add__(self, other: Dataset[Any]) -> Dataset[Any]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[_Sample], Iterable[_Sample]):
    """A stream of samples. A subclass defines `__iter__`.

    Each worker of a loader goes through its own copy, so use `get_worker_info` to share it out.
    """

    def __add__(self, other: Dataset[Any]) -> Dataset[Any]:
        return ChainDataset([self, other])


def _length(dataset: Any) -> int:
    return len(dataset)


def _common_length(caller: str, parts: Iterable[Any]) -> int:
    lengths = [len(part) for part in parts]
    if len(set(lengths)) != 1:
        raise ShapeError(f"{caller}: expected one or more of the same length, not {lengths}")
    return lengths[0]


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Sample `i` is the tuple of each tensor's row `i`."""

    def __init__(self, *tensors: Tensor) -> None:
        _common_length(
            "TensorDataset", (checked_tensor("TensorDataset", "tensors", each) for each in tensors)
        )
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple([tensor[index] for tensor in self.tensors])

    def __len__(self) -> int:
        return len(self.tensors[0])

    def _collated(self, indices: Tensor) -> list[Tensor]:
        return [rows(tensor, indices) for tensor in self.tensors]


class StackDataset(Dataset[Any]):
    """Sample `i` has each dataset's sample `i`: as a tuple, or as a dict if they are named."""

    def __init__(self, *args: Dataset[Any], **kwargs: Dataset[Any]) -> None:
        if args and kwargs:
            raise ArgumentError("StackDataset: give all of the datasets names, or none")
        self._length = _common_length("StackDataset", args or kwargs.values())
        self.datasets = args or kwargs

    def __getitem__(self, index: Any) -> Any:
        if isinstance(self.datasets, dict):
            return {name: dataset[index] for name, dataset in self.datasets.items()}
        return tuple(dataset[index] for dataset in self.datasets)

    def __len__(self) -> int:
        return self._length


class ConcatDataset(Dataset[_Sample]):
    """The samples of several datasets, one after another."""

    def __init__(self, datasets: Iterable[Dataset[_Sample]]) -> None:
        self.datasets = list(datasets)
        if not self.datasets:
            raise ArgumentError("ConcatDataset: there are no datasets")
        if any(isinstance(dataset, IterableDataset) for dataset in self.datasets):
            raise TypeError("ConcatDataset: an IterableDataset has no indices; use ChainDataset")
        self.cumulative_sizes = list(itertools.accumulate(map(_length, self.datasets)))

    def __getitem__(self, index: Any) -> _Sample:
        position = operator.index(index)
        if not -len(self) <= position < len(self):
            raise IndexError(f"ConcatDataset: there is no sample {position} among {len(self)}")
        position %= len(self)
        part = bisect.bisect_right(self.cumulative_sizes, position)
        return self.datasets[part][position - (self.cumulative_sizes[part - 1] if part else 0)]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class ChainDataset(IterableDataset[Any]):
    """The samples of several streams, one after another."""

    def __init__(self, datasets: Iterable[Dataset[Any]]) -> None:
        self.datasets = datasets

    def __iter__(self) -> Iterator[Any]:
        for dataset in self.datasets:
            if not isinstance(dataset, IterableDataset):
                raise TypeError(f"ChainDataset: {type(dataset).__name__} is no IterableDataset")
            yield from dataset

    def __len__(self) -> int:
        return sum(map(_length, self.datasets))


class Subset(Dataset[_Sample]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[_Sample], indices: Sequence[int]) -> None:
        self.dataset = dataset
        self.indices = indices

    def __getitem__(self, index: Any) -> _Sample:
        return self.dataset[self._inner(index) if isinstance(index, list) else self.indices[index]]

    def __getitems__(self, indices: list[int]) -> list[_Sample]:
        if type(self).__getitem__ is not Subset.__getitem__:  # such as one that adds a transform
            return [self[index] for index in indices]
        return samples(self.dataset, self._inner(indices))

    def __len__(self) -> int:
        return len(self.indices)

    def _inner(self, indices: Iterable[int]) -> list[int]:
        own = self.indices
        return [own[index] for index in indices]


def _shares(fractions: Sequence[float], total: int) -> list[int]:
    if not all(0 <= fraction <= 1 for fraction in fractions):
        raise ArgumentError(f"random_split: the fractions {fractions} are not all from 0 to 1")
    counts = [math.floor(total * fraction) for fraction in fractions]
    for turn in range(total - sum(counts)):
        counts[turn % len(counts)] += 1
    if 0 in counts:
        warnings.warn(f"random_split: part {counts.index(0)} is empty", stacklevel=3)
    return counts


def random_split(
    dataset: Dataset[_Item], lengths: Sequence[float], generator: Generator | None = None
) -> list[Subset[_Item]]:
    """Deals the samples out at random. `lengths` are counts, or fractions that add up to 1."""
    total = _length(dataset)
    counts: Sequence[Any] = _shares(lengths, total) if math.isclose(sum(lengths), 1) else lengths
    if sum(counts) != total or any(count < 0 for count in counts):
        raise ArgumentError(
            f"random_split: the lengths {list(lengths)} add up neither to 1 nor to the dataset's "
            f"{total}"
        )
    order = ops.randperm(total, generator=generator, device="cpu").tolist()
    ends = itertools.accumulate(counts)
    return [Subset(dataset, order[end - count : end]) for count, end in zip(counts, ends)]
