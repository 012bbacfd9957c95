"""What a loader does for each batch, in its own process or in a worker."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from cotan._C import Tensor
from cotan.utils.data._utils import collate, fetch
from cotan.utils.data.dataset import IterableDataset

Fetch = Callable[[Any], Any]


class _StreamReader:
    """Its argument is the size of a batch, or None for a sample by itself."""

    def __init__(self, job: Job) -> None:
        self._job, self._samples = job, iter(job.dataset)
        self._has_ended = False  # some iterators start again if they are asked after their end

    def __call__(self, size: int | None) -> Any:
        wanted = size or 1
        samples = [] if self._has_ended else list(itertools.islice(self._samples, wanted))
        self._has_ended = len(samples) < wanted
        if not samples or (self._has_ended and self._job.drop_last):
            raise StopIteration
        return self._job.collate_fn(samples if size else samples[0])


class Job(NamedTuple):
    dataset: Any
    collate_fn: Callable[[Any], Any]
    is_batched: bool
    drop_last: bool
    worker_init_fn: Callable[[int], object] | None

    def begin_epoch(self) -> Fetch:
        """A function from what the sampler gives to a batch. StopIteration ends a stream."""
        dataset, collate_fn = self.dataset, self.collate_fn
        if isinstance(dataset, IterableDataset):
            return _StreamReader(self)
        if not self.is_batched:
            return lambda index: collate_fn(dataset[index])
        stacks = collate.default_collate_fn_map.get(Tensor) is collate._stack
        in_one_step = (
            collate_fn is collate.default_collate and stacks and fetch.in_one_step(dataset)
        )

        def read(indices: Any) -> Any:
            batch = in_one_step(indices) if in_one_step else None
            return collate_fn(fetch.samples(dataset, indices)) if batch is None else batch

        return read
