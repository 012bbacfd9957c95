"""Samplers, which give the order of a dataset's indices.

A random one draws from its generator when `iter` is called, and never later. So an epoch's order
follows from the generator's state at that moment, however far ahead a loader reads.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, SupportsIndex, TypeVar

import cotan as ct
from cotan._errors import ArgumentError, ShapeError
from cotan._random import Generator

__all__ = [
    "BatchSampler",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "SubsetRandomSampler",
    "WeightedRandomSampler",
]

_Index = TypeVar("_Index", covariant=True)

_DRAWS_AT_ONCE = 4096


def _count(caller: str, name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, SupportsIndex) or int(value) < least:
        raise ArgumentError(
            f"{caller}: {name} must be an integer of {least} or more, not {value!r}"
        )
    return int(value)


def _flag(caller: str, name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise ArgumentError(f"{caller}: {name} must be a bool, not {value!r}")
    return value


def _draw_seed(generator: Generator | None) -> int:
    return int(ct.randint(2**62, (), generator=generator, device="cpu"))


def _drawn_as_needed(
    draw: Callable[[Generator], ct.Tensor], count: int, generator: Generator | None
) -> Iterator[int]:
    """Scripts ask for billions of samples in order to have an endless stream."""
    own = Generator().manual_seed(_draw_seed(generator))
    runs = (draw(own).tolist() for _ in itertools.repeat(None))
    return itertools.islice(itertools.chain.from_iterable(runs), count)


def _grouped(items: Iterator[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    while (group := list(itertools.islice(items, size))) and (len(group) == size or not drop_last):
        yield group


class Sampler(Generic[_Index]):
    """The base class. A subclass defines `__iter__`, and usually `__len__`."""

    def __init__(self, data_source: Sized | None = None) -> None:
        """Older programs pass `data_source`, which is not used."""

    def __iter__(self) -> Iterator[_Index]:
        raise NotImplementedError(f"{type(self).__name__} does not define __iter__()")


class SequentialSampler(Sampler[int]):
    """The indices in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self.data_source)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """`num_samples` indices at random, by default as many as the dataset has.

    Without `replacement`, none comes again before all have come.
    """

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source = data_source
        self.replacement = _flag("RandomSampler", "replacement", replacement)
        self._num_samples = num_samples
        self.generator = generator
        self._population()
        _count("RandomSampler", "num_samples", self.num_samples)

    @property
    def num_samples(self) -> int:
        """The number of indices in an epoch."""
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def _population(self) -> int:
        if not len(self.data_source):
            raise ArgumentError("RandomSampler: the dataset is empty, so num_samples=0")
        return len(self.data_source)

    def __iter__(self) -> Iterator[int]:
        population = self._population()

        def draw(own: Generator) -> ct.Tensor:
            if self.replacement:
                return ct.randint(population, (_DRAWS_AT_ONCE,), generator=own, device="cpu")
            return ct.randperm(population, generator=own, device="cpu")

        return _drawn_as_needed(draw, self.num_samples, self.generator)

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """The given indices, in random order."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices = indices
        self.generator = generator

    def __iter__(self) -> Iterator[int]:
        order = ct.randperm(len(self.indices), generator=self.generator, device="cpu").tolist()
        return (self.indices[position] for position in order)

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` indices, each with a probability in proportion to its weight."""

    def __init__(
        self,
        weights: Sequence[float] | ct.Tensor,
        num_samples: int,
        replacement: bool = True,
        generator: Generator | None = None,
    ) -> None:
        self.weights = ct.as_tensor(weights, ct.float64, device="cpu")
        if self.weights.ndim != 1:
            raise ShapeError(
                f"WeightedRandomSampler: weights must be a vector, not {list(self.weights.shape)}"
            )
        self.num_samples = _count("WeightedRandomSampler", "num_samples", num_samples)
        self.replacement = _flag("WeightedRandomSampler", "replacement", replacement)
        self.generator = generator

    def __iter__(self) -> Iterator[int]:
        drawn = ct.multinomial(
            self.weights, self.num_samples, self.replacement, generator=self.generator
        )
        indices: list[int] = drawn.tolist()
        return iter(indices)

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[int]]):
    """Another sampler's indices in lists of `batch_size`. `drop_last` leaves out a shorter one."""

    def __init__(self, sampler: Iterable[int], batch_size: int, drop_last: bool) -> None:
        self.sampler = sampler
        self.batch_size = _count("BatchSampler", "batch_size", batch_size)
        self.drop_last = _flag("BatchSampler", "drop_last", drop_last)

    def __iter__(self) -> Iterator[list[int]]:
        return _grouped(iter(self.sampler), self.batch_size, self.drop_last)

    def __len__(self) -> int:
        full, rest = divmod(len(self.sampler), self.batch_size)  # type: ignore[arg-type]
        return full + (rest > 0 and not self.drop_last)
