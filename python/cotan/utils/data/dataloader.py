"""The loader, which goes through a dataset in batches."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from cotan import _C
from cotan._errors import ArgumentError, CompileError
from cotan._random import Generator
from cotan.utils.data._utils.collate import default_collate, default_convert
from cotan.utils.data._utils.job import Job
from cotan.utils.data._utils.worker import get_worker_info
from cotan.utils.data.dataset import Dataset, IterableDataset
from cotan.utils.data.sampler import (
    BatchSampler,
    RandomSampler,
    SequentialSampler,
    _count,
    _draw_seed,
)

if TYPE_CHECKING:
    from cotan.utils.data._utils.pool import Pool, Worker

__all__ = ["DataLoader", "default_collate", "default_convert", "get_worker_info"]

_Sample = TypeVar("_Sample", covariant=True)

# Others were derived from these, and would not follow a change.
_FIXED = ("batch_sampler", "batch_size", "dataset", "drop_last", "persistent_workers", "sampler")


def _refuse_with(setting: str, **others: object) -> None:
    for name, is_given in others.items():
        if is_given:
            raise ArgumentError(f"DataLoader: {name} cannot be used with {setting}")


class DataLoader(Generic[_Sample]):
    """An iterable over a dataset's batches. Each `iter` starts an epoch.

    Args:
        dataset: anything with `__getitem__` and `__len__`, or an `IterableDataset`.
        batch_size: None gives the samples one by one, with no axis added.
        shuffle: gives each epoch a new random order.
        sampler: gives the indices, in place of `shuffle`.
        batch_sampler: gives each batch's indices, in place of the three above and `drop_last`.
        num_workers: processes that make batches ahead of time. With 0, the caller's does.
        collate_fn: makes a batch of a list of samples; by default `default_collate`.
        drop_last: leaves out a last batch that is short.
        timeout: the seconds to wait for a worker's batch, or 0 for no limit.
        worker_init_fn: called once in each worker, with its number, after seeding.
        multiprocessing_context: a context of `multiprocessing`, or its name.
        generator: gives the order and the workers' seeds; by default the global one.
        prefetch_factor: how many batches each worker makes ahead; by default 2.
        persistent_workers: keeps the workers from one epoch to the next.

    `pin_memory`, `pin_memory_device` and `in_order` are hints about speed, and have no effect.
    """

    def __init__(
        self,
        dataset: Dataset[_Sample],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        self.num_workers = _count("DataLoader", "num_workers", num_workers, least=0)
        if not timeout >= 0:
            raise ArgumentError(f"DataLoader: timeout must be 0 or more, not {timeout}")
        if num_workers == 0:
            _refuse_with(
                "num_workers=0",
                prefetch_factor=prefetch_factor is not None,
                persistent_workers=persistent_workers,
                multiprocessing_context=multiprocessing_context,
            )
        else:
            prefetch_factor = 2 if prefetch_factor is None else prefetch_factor
            _count("DataLoader", "prefetch_factor", prefetch_factor)
        if isinstance(multiprocessing_context, str):
            import multiprocessing

            multiprocessing_context = multiprocessing.get_context(multiprocessing_context)
        self.dataset, self.generator = dataset, generator
        self._set_samplers(batch_size, shuffle, sampler, batch_sampler, drop_last)
        usual_collate = default_convert if self.batch_sampler is None else default_collate
        self.collate_fn: Callable[[Any], Any] = usual_collate if collate_fn is None else collate_fn
        self.timeout, self.worker_init_fn = timeout, worker_init_fn
        self.multiprocessing_context = multiprocessing_context
        self.prefetch_factor, self.persistent_workers = prefetch_factor, persistent_workers
        self.pin_memory, self.pin_memory_device = pin_memory, pin_memory_device
        self.in_order = in_order
        self._idle_pool: Pool | None = None

    def _set_samplers(
        self, batch_size: int | None, shuffle: bool | None, sampler: Any, batches: Any, drop: bool
    ) -> None:
        dataset: Any = self.dataset
        given = {"shuffle": shuffle, "sampler": sampler is not None}
        if isinstance(dataset, IterableDataset):
            _refuse_with("an IterableDataset", **given, batch_sampler=batches is not None)
            sampler = itertools.repeat(None)
        elif sampler is not None:
            _refuse_with("a sampler", shuffle=shuffle)
        elif shuffle:
            sampler = RandomSampler(dataset, generator=self.generator)
        else:
            sampler = SequentialSampler(dataset)
        if batches is not None:
            _refuse_with("a batch_sampler", **given, batch_size=batch_size != 1, drop_last=drop)
            batch_size = None
        elif batch_size is None:
            _refuse_with("batch_size=None", drop_last=drop)
        else:
            batch_size = _count("DataLoader", "batch_size", batch_size)
            batches = BatchSampler(sampler, batch_size, drop)
        self.batch_size, self.drop_last = batch_size, drop
        self.sampler, self.batch_sampler = sampler, batches

    def __setattr__(self, name: str, value: object) -> None:
        if name in _FIXED and "_idle_pool" in vars(self):
            raise ArgumentError(f"DataLoader: {name} cannot be changed; make another loader")
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_idle_pool": None}

    def __len__(self) -> int:
        """The number of batches. For a stream it is an estimate from the dataset's length."""
        sized: Any = self.sampler if self.batch_sampler is None else self.batch_sampler
        if isinstance(self.dataset, IterableDataset):
            sized = self.dataset
            sized = BatchSampler(sized, self.batch_size or 1, self.drop_last)
        return len(sized)

    def __iter__(self) -> Iterator[Any]:
        if _C.is_tracing():
            raise CompileError("a graph cannot load data; pass each batch in as an argument")
        is_batched = self.batch_sampler is not None
        job = Job(self.dataset, self.collate_fn, is_batched, self.drop_last, self.worker_init_fn)
        base_seed = _draw_seed(self.generator)  # even if unused, so num_workers changes no order
        if isinstance(self.dataset, IterableDataset):
            requests: Iterator[Any] = itertools.repeat(self.batch_size)
        else:
            requests = iter(self.batch_sampler if is_batched else self.sampler)
        if self.num_workers == 0:
            return _EpochInProcess(self, job, requests)
        return _EpochInWorkers(self, job, requests, base_seed)


class _Epoch:
    def __init__(self, loader: DataLoader[Any], requests: Iterator[Any]) -> None:
        self._loader, self._requests = loader, requests

    def __iter__(self) -> Any:
        return self

    def __len__(self) -> int:
        return len(self._loader)


class _EpochInProcess(_Epoch):
    def __init__(self, loader: DataLoader[Any], job: Job, requests: Iterator[Any]) -> None:
        super().__init__(loader, requests)
        self._fetch = job.begin_epoch()

    def __next__(self) -> Any:
        return self._fetch(next(self._requests))


def _opened(unpickle: Callable[[], Any]) -> Any:
    try:
        return unpickle()
    except Exception as error:  # the batch is lost, but the epoch can go on
        return "error", error


class _EpochInWorkers(_Epoch):
    """The workers take turns, so the batches and their random numbers never depend on timing."""

    _pool: Pool | None = None

    def __init__(
        self, loader: DataLoader[Any], job: Job, requests: Iterator[Any], base_seed: int
    ) -> None:
        from cotan.utils.data._utils.pool import Pool  # only workers need multiprocessing

        super().__init__(loader, requests)
        pool, loader._idle_pool = loader._idle_pool, None
        if pool is None or not pool.is_usable:
            pool = Pool(job, loader.num_workers, loader.multiprocessing_context, loader.timeout)
        self._pool = pool
        self._turns: deque[Worker] = deque()
        pool.begin_epoch(base_seed)
        for worker in pool.workers * (loader.prefetch_factor or 2):
            self._keep_busy(pool, worker)

    def _keep_busy(self, pool: Pool, worker: Worker) -> None:
        for request in itertools.islice(self._requests, 1):
            pool.request(worker, request)
            self._turns.append(worker)

    def __next__(self) -> Any:
        while self._pool is not None and self._turns:
            kind, content = _opened(self._pool.reply(self._turns[0]))
            worker = self._turns.popleft()
            if kind != "end":
                self._keep_busy(self._pool, worker)
            elif not isinstance(self._loader.dataset, IterableDataset):
                break  # StopIteration from a dataset ends the epoch, as it does without workers
            if kind == "batch":
                return content
            if kind == "error":
                try:
                    raise content
                finally:
                    del content  # a cycle through the traceback would keep the workers alive
        self._finish()
        raise StopIteration

    def _finish(self) -> None:
        pool, self._pool = self._pool, None
        if pool is not None and self._loader.persistent_workers and not self._loader._idle_pool:
            self._loader._idle_pool = pool
        elif pool is not None:
            pool.close()

    __del__ = _finish
