"""Python's ``multiprocessing``, and ``spawn``. Tensors pass between processes as copies."""

from __future__ import annotations

import multiprocessing as _multiprocessing
from collections.abc import Callable
from multiprocessing import *  # noqa: F403
from multiprocessing.connection import wait as _wait
from typing import Any

__all__ = ["set_sharing_strategy", "spawn"]
__all__ += _multiprocessing.__all__

_STRATEGIES = ("file_descriptor", "file_system")


def set_sharing_strategy(new_strategy: str) -> None:
    """Does nothing: tensors are copied, and hold no file open."""
    if new_strategy not in _STRATEGIES:
        raise ValueError(f"set_sharing_strategy: {new_strategy!r} is not one of {_STRATEGIES}")


def spawn(
    fn: Callable[..., object],
    args: tuple[Any, ...] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> None:
    """Runs ``fn(rank, *args)`` in ``nprocs`` processes. If one fails, it ends the others."""
    if not join:
        raise NotImplementedError("spawn: join=False is not implemented")
    context: Any = _multiprocessing.get_context(start_method)
    running = {}
    try:
        for rank in range(nprocs):
            process = context.Process(target=fn, args=(rank, *args), daemon=daemon)
            process.start()
            running[process.sentinel] = rank, process
        while running:
            rank, process = running.pop(_wait(list(running))[0])
            process.join()
            if process.exitcode != 0:
                raise RuntimeError(f"spawn: process {rank} ended with status {process.exitcode}")
    finally:
        for _, process in running.values():
            process.terminate()
            process.join()
