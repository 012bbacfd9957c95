"""All that touches mpi4py. Importing it starts MPI."""

from __future__ import annotations

import atexit
import os
import sys
import time
from types import TracebackType
from typing import Any

from mpi4py import MPI
from mpi4py.run import set_abort_status

from cotan import _C
from cotan._C import _distributed as native

# By the numbers of ct_dtype and ct_reduce_op.
_TYPES = {4: MPI.INT32_T, 5: MPI.INT64_T, 8: MPI.FLOAT, 9: MPI.DOUBLE}
_OPS = {0: MPI.SUM, 2: MPI.PROD, 3: MPI.MIN, 4: MPI.MAX}
_SECONDS_FOR_OUTPUT = 0.2  # on an abort, mpiexec drops what it has not yet passed on

_open: list[object] = []  # the library's groups, which last until the process ends


class Transport:
    """What the library calls, as a `ct_transport`. `handle` is its group.

    `side` joins the same ranks with a queue of its own, for exchanges inside a backward pass. Ranks
    that take different branches send their buckets at different points among those.
    """

    def __init__(self, comm: Any, has_side: bool = True) -> None:
        self._comm, self._request = comm, MPI.REQUEST_NULL
        self.rank: int = comm.Get_rank()
        self.size: int = comm.Get_size()
        self.handle = native.new_group(self, self.rank, self.size)
        _open.append(self.handle)
        self.side: Transport = Transport(comm.Dup(), has_side=False) if has_side else self

    def all_reduce(self, data: memoryview, dtype: int, op: int) -> None:
        self._request = self._comm.Iallreduce(MPI.IN_PLACE, [data, _TYPES[dtype]], _OPS[op])

    def broadcast(self, data: memoryview, root: int, _: int) -> None:
        self._request = self._comm.Ibcast([data, MPI.BYTE], root)

    def all_gather(self, data: memoryview, *_: int) -> None:
        self._request = self._comm.Iallgather(MPI.IN_PLACE, [data, MPI.BYTE])

    def test(self) -> bool:
        return self._request.Test()

    def among(self, members: list[int]) -> Transport:
        """A collective of the members alone."""
        everyone = self._comm.Get_group()
        chosen = everyone.Incl(members)
        comm = self._comm.Create_group(chosen)
        chosen.Free()
        everyone.Free()
        return Transport(comm)


def _share_cores(world: Any) -> None:
    """Ranks that may all run on the same cores take a part each."""
    local = world.Split_type(MPI.COMM_TYPE_SHARED)
    has_mask = hasattr(os, "sched_getaffinity")
    cores = os.sched_getaffinity(0) if has_mask else set(range(os.cpu_count() or 1))
    share = max(1, len(cores) // local.allgather(cores).count(cores))
    local.Free()
    if "COTAN_NUM_THREADS" not in os.environ and share < _C.get_num_threads():
        _C.set_num_threads(share)


def _abort_at_exit(status: int) -> None:
    _open.clear()
    set_abort_status(status)
    time.sleep(_SECONDS_FOR_OUTPUT)


def _leave(process: int) -> None:
    """MPI would wait for ever for ranks that are waiting for this one, so the job is aborted."""
    if os.getpid() != process or MPI.Is_finalized():
        return
    try:
        # All groups are told first, since a peer may be waiting in any of them.
        for work in [native.farewell(handle) for handle in _open]:
            native.wait(work)
        for handle in _open:
            native.leave(handle)
    except BaseException as error:
        print(f"cotan: rank {MPI.COMM_WORLD.Get_rank()}: {error}", file=sys.stderr)
        _abort_at_exit(1)


def _abort_after_exceptions() -> None:
    report = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, where: TracebackType | None) -> None:
        try:
            report(kind, error, where)
        finally:
            _abort_at_exit(130 if isinstance(error, KeyboardInterrupt) else 1)

    sys.excepthook = hook


world = Transport(MPI.COMM_WORLD.Dup())
if world.size > 1:
    _abort_after_exceptions()
    atexit.register(_leave, os.getpid())
    _share_cores(MPI.COMM_WORLD)
