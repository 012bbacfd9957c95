"""Sharing a dataset out among processes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sized

import cotan as ct
from cotan._errors import ArgumentError
from cotan.utils.data.sampler import Sampler

__all__ = ["DistributedSampler"]


class DistributedSampler(Sampler[int]):
    """The share of process `rank` among `num_replicas`. All shares have the same length.

    To that end some indices come twice, or with `drop_last` not at all. The order depends only on
    `seed` and on what `set_epoch` was given. By default the processes are the default group's.
    """

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        if (num_replicas is None or rank is None) and not ct.distributed.is_initialized():
            raise ArgumentError(
                "DistributedSampler: give num_replicas and rank, or call init_process_group first"
            )
        num_replicas = ct.distributed.get_world_size() if num_replicas is None else num_replicas
        rank = ct.distributed.get_rank() if rank is None else rank
        if not 0 <= rank < num_replicas:
            raise ArgumentError(f"DistributedSampler: there is no rank {rank} among {num_replicas}")
        self.dataset, self.num_replicas, self.rank = dataset, num_replicas, rank
        self.shuffle, self.seed, self.drop_last = shuffle, seed, drop_last
        self.epoch = 0
        each, rest = divmod(len(dataset), num_replicas)
        self.num_samples = each + (rest > 0 and not drop_last)
        self.total_size = self.num_samples * num_replicas

    def set_epoch(self, epoch: int) -> None:
        """Call it before each epoch, or all have the same order."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        count = len(self.dataset)
        generator = ct.Generator().manual_seed(self.seed + self.epoch)
        order = (
            ct.randperm(count, generator=generator, device="cpu").tolist()
            if self.shuffle
            else range(count)
        )
        return itertools.islice(
            itertools.cycle(order), self.rank, self.total_size, self.num_replicas
        )

    def __len__(self) -> int:
        return self.num_samples
