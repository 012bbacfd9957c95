"""The parent's side of worker processes."""

from __future__ import annotations

import importlib
import math
import multiprocessing
import os
import pickle
import select
import signal
import socket
import sys
import time
import weakref
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any, TypeVar

from cotan.utils.data._utils import messages, serve
from cotan.utils.data._utils.job import Job

_Result = TypeVar("_Result")

_CHECK_MILLISECONDS = 100  # how often a wait looks for a dead worker
_SOCKET_BYTES = 1 << 22  # the system may grant less

# A worker learns of its parent's end from its socket's, so no other process may hold that open.
_parent_ends: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def _close_inherited() -> None:
    for connection in list(_parent_ends):
        connection.close()


os.register_at_fork(after_in_child=_close_inherited)


class _PickledAside:
    """Stands for the job among the arguments of a worker that is not forked, and arrives as None.

    Starting a process hangs if it dies before it has read large arguments. Yet locks and shared
    values can be pickled only while one starts. So this pickles then, and the socket takes it.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        self.pickled = b""

    def __reduce__(self) -> tuple[Any, ...]:
        self.pickled = bytes(ForkingPickler.dumps(self._job, pickle.HIGHEST_PROTOCOL))
        return type(None), ()


class Worker:
    def __init__(self, context: Any, job: Job, number: int, count: int) -> None:
        self.number = number
        self.owed = 0  # replies that have not been read
        self.aside = None if context.get_start_method() == "fork" else _PickledAside(job)
        self.connection, far_end = socket.socketpair()
        with far_end:
            _parent_ends.add(self.connection)
            self.connection.setblocking(False)
            far_end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BYTES)
            args = (far_end, self.aside or job, number, count)
            self.process = context.Process(target=serve.serve, args=args, daemon=True)
            try:
                self.process.start()
            except BaseException:
                self.connection.close()
                raise

    def death(self) -> RuntimeError:
        self.process.join(serve.GRACE_SECONDS)
        status = self.process.exitcode
        cause = "closed its connection" if status is None else f"exited with status {status}"
        if status is not None and status < 0:
            cause = f"was killed by signal {-status} ({signal.strsignal(-status)})"
        if status == -signal.SIGKILL:
            cause += ", as happens when memory runs out"
        return RuntimeError(
            f"DataLoader worker {self.number} (pid {self.process.pid}) exited unexpectedly: it "
            f"{cause}. With num_workers=0 the dataset runs in this process"
        )


def _stop(workers: list[Worker], parent: int) -> None:
    if os.getpid() != parent:
        return
    for worker in workers:
        worker.connection.close()
    deadline = time.monotonic() + serve.GRACE_SECONDS
    for worker in workers:
        worker.process.join(max(0, deadline - time.monotonic()))
        worker.process.kill()
        worker.process.join()


class Pool:
    """Workers, which end when it is closed or collected. After any exception it is closed."""

    def __init__(self, job: Job, count: int, context: Any, timeout: float) -> None:
        self.workers: list[Worker] = []
        self.close = weakref.finalize(self, _stop, self.workers, os.getpid())
        self._parent, self._timeout = os.getpid(), timeout
        if "numpy" in sys.modules:
            importlib.import_module("numpy.random")  # once, and not in each worker of each epoch
        context = context or multiprocessing.get_context()
        try:
            for number in range(count):
                self.workers.append(Worker(context, job, number, count))
        except BaseException:
            self.close()
            raise
        for worker in self.workers:
            if worker.aside:
                self._send(worker, worker.aside.pickled)
                worker.aside = None

    @property
    def is_usable(self) -> bool:
        return self.close.alive and os.getpid() == self._parent

    def _wait(self, worker: Worker, event: int, deadline: float) -> None:
        poller = select.poll()
        poller.register(worker.connection, event)
        while not poller.poll(_CHECK_MILLISECONDS):
            for each in self.workers:
                if not each.process.is_alive():
                    raise each.death()
            if time.monotonic() > deadline:
                raise RuntimeError(f"DataLoader timed out after {self._timeout} seconds")

    def _mover(self, worker: Worker, event: int) -> Callable[[memoryview], int]:
        """A function that sends or receives part of one message, and gives the count of bytes."""
        move = worker.connection.send if event == select.POLLOUT else worker.connection.recv_into
        deadline = time.monotonic() + (self._timeout or math.inf)

        def move_when_ready(data: memoryview) -> int:
            while True:
                try:
                    return move(data)
                except BlockingIOError:
                    pass
                self._wait(worker, event, deadline)

        return move_when_ready

    def _exchange(self, worker: Worker, action: Callable[[], _Result]) -> _Result:
        """Whatever interrupts it may leave half of a message, after which nothing can be read."""
        if not self.is_usable:
            raise RuntimeError("the DataLoader's workers have ended; start another epoch")
        try:
            try:
                return action()
            except (EOFError, ConnectionError):
                raise worker.death() from None
        except BaseException:
            self.close()
            raise

    def _send(self, worker: Worker, message: object) -> None:
        def send_all() -> None:
            rest, send = memoryview(messages.packed(message)), self._mover(worker, select.POLLOUT)
            while rest:
                rest = rest[send(rest) :]

        self._exchange(worker, send_all)

    def request(self, worker: Worker, indices: Any) -> None:
        self._send(worker, ("fetch", indices))
        worker.owed += 1

    def reply(self, worker: Worker) -> Callable[[], Any]:
        """Waits for the worker's next reply, and gives a function that unpickles it."""
        read = self._mover(worker, select.POLLIN)
        unpickle = self._exchange(worker, lambda: messages.receive(read))
        worker.owed -= 1
        return unpickle

    def begin_epoch(self, base_seed: int) -> None:
        for worker in self.workers:
            while worker.owed:  # for an epoch that was left early
                self.reply(worker)
            self._send(worker, ("epoch", base_seed))
