"""The life of a worker process.

It gets `("epoch", seed)`, and `("fetch", indices)`, to which it replies with `("batch", batch)`,
`("end", None)` or `("error", exception)`. It ends when the other end of its socket is closed,
which also happens when the parent dies in any way.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import random
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any

import cotan as ct
from cotan.utils.data._utils import messages, worker
from cotan.utils.data._utils.job import Fetch, Job

GRACE_SECONDS = 1.0  # for the batch in hand, once the worker has been told to end


class _Link:
    """Threads move the bytes, so that neither side waits for the other while a dataset is busy."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._inbox: queue.SimpleQueue[Callable[[], Any] | None] = queue.SimpleQueue()
        self._outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._is_closed = False
        connection.setblocking(True)
        for loop in (self._keep_reading, self._keep_writing):
            threading.Thread(target=loop, daemon=True).start()

    def _keep_reading(self) -> None:
        try:
            with contextlib.suppress(EOFError, OSError):
                while True:
                    self._inbox.put(messages.receive(self._connection.recv_into))
        finally:
            self._is_closed = True
            self._inbox.put(None)
            time.sleep(GRACE_SECONDS)
            os._exit(0)

    def _keep_writing(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                self._connection.sendall(self._outbox.get())

    def receive(self) -> Any:
        """None once the parent has gone."""
        unpickle = self._inbox.get()
        return None if unpickle is None or self._is_closed else unpickle()

    def send(self, data: bytes) -> None:
        self._outbox.put(data)


def _seed_everything(seed: int) -> None:
    ct.manual_seed(seed)
    random.seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed % 2**32)


def _error_reply(error: Exception, number: int) -> bytes:
    """The exception itself if it survives pickling, and else its text."""
    note = f"It was raised in DataLoader worker {number}:\n" + traceback.format_exc().rstrip()
    try:
        copy = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    copy.add_note(note)
    return messages.packed(("error", copy))


class _Server:
    def __init__(self, job: Job, number: int, count: int) -> None:
        self._job, self._number, self._count = job, number, count
        self._needs_init = job.worker_init_fn is not None
        self._fetch: Fetch | None = None

    def begin_epoch(self, base_seed: int) -> None:
        seed = base_seed + self._number
        worker.current = worker.WorkerInfo(self._number, self._count, seed, self._job.dataset)
        _seed_everything(seed)
        self._fetch = None

    def reply(self, indices: Any) -> bytes:
        try:
            if self._needs_init and self._job.worker_init_fn is not None:
                self._job.worker_init_fn(self._number)
                self._needs_init = False
            self._fetch = self._fetch or self._job.begin_epoch()
            return messages.packed(("batch", self._fetch(indices)))
        except StopIteration:
            return messages.packed(("end", None))
        except Exception as error:
            return _error_reply(error, self._number)


def serve(connection: socket.socket, job: Job | None, number: int, count: int) -> None:
    """A worker that was not forked gets its job's pickle as the first message."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to deal with
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    ct.set_num_threads(1)
    ct.set_default_device("cpu")  # a fork cannot use its parent's devices
    link = _Link(connection)
    if job is None:
        if (pickled := link.receive()) is None:
            return
        job = pickle.loads(pickled)
    server = _Server(job, number, count)
    while (message := link.receive()) is not None:
        kind, content = message
        if kind == "epoch":
            server.begin_epoch(content)
        else:
            link.send(server.reply(content))
