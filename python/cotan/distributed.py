"""Training across processes, which Cotan lacks. Programs that only may use it can import it."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import NoReturn

__all__ = [
    "ProcessGroup",
    "ReduceOp",
    "all_gather",
    "all_reduce",
    "barrier",
    "broadcast",
    "destroy_process_group",
    "get_rank",
    "get_world_size",
    "init_process_group",
    "is_available",
    "is_gloo_available",
    "is_initialized",
    "is_mpi_available",
    "is_nccl_available",
    "is_torchelastic_launched",
]


class ReduceOp(enum.Enum):
    """How a collective would combine values."""

    SUM, AVG, PRODUCT, MIN, MAX = range(5)


class ProcessGroup:
    """For annotations: there is never one."""


def is_available() -> bool:
    """False."""
    return False


is_initialized = is_nccl_available = is_gloo_available = is_mpi_available = is_available
is_torchelastic_launched = is_available


def _lacking(name: str) -> Callable[..., NoReturn]:
    def refuse(*args: object, **kwargs: object) -> NoReturn:
        """Raises ``NotImplementedError``."""
        raise NotImplementedError(f"Cotan lacks distributed.{name}; run in one process")

    refuse.__name__ = refuse.__qualname__ = name
    return refuse


all_gather = _lacking("all_gather")
all_reduce = _lacking("all_reduce")
barrier = _lacking("barrier")
broadcast = _lacking("broadcast")
destroy_process_group = _lacking("destroy_process_group")
get_rank = _lacking("get_rank")
get_world_size = _lacking("get_world_size")
init_process_group = _lacking("init_process_group")
