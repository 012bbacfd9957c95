"""Putting off Ctrl-C and SIGTERM until a run can be saved."""

from __future__ import annotations

import os
import signal
import threading
import time
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any, Self, TypeVar

from cotan import _C

_USUAL: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
_ECHO_SECONDS = 1  # a launcher such as `timeout` makes one signal arrive twice

_Batch = TypeVar("_Batch")


def _is_handled_by(number: int, handler: object) -> bool:
    return signal.getsignal(number) == handler and not _C._has_foreign_handler(number, handler)


class DeferredSignals:
    """Keeps the first signal in `pending` until the way out. A later one acts at once.

    A signal for which the program has a handler of its own, in Python or in C, is left alone.
    """

    def __init__(self) -> None:
        self.pending: int | None = None
        self._noted_at = 0.0
        self._taken: list[int] = []
        self._process = os.getpid()

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._taken = [
                number for number, usual in _USUAL.items() if _is_handled_by(number, usual)
            ]
        for number in self._taken:
            signal.signal(number, self._note)
        return self

    def _hand_back(self) -> None:
        while self._taken:
            number = self._taken.pop()
            if _is_handled_by(number, self._note):  # a callback may have installed its own
                signal.signal(number, _USUAL[number])

    def _note(self, number: int, frame: FrameType | None) -> None:
        is_in_worker = os.getpid() != self._process  # a fork inherits this handler
        if self.pending is None and not is_in_worker:
            self.pending, self._noted_at = number, time.monotonic()
        elif is_in_worker or time.monotonic() - self._noted_at > _ECHO_SECONDS:
            self._hand_back()
            signal.raise_signal(number)

    def excusing(self, batches: Iterable[_Batch]) -> Iterator[_Batch]:
        """Takes a failure after a signal as its doing, and ends there.

        A signal to the whole group of processes also ends a loader's workers.
        """
        try:
            yield from batches
        except Exception:
            if self.pending is None:
                raise

    def until_one_comes(self, batches: Iterable[_Batch]) -> Iterator[_Batch]:
        """As `excusing`, and it asks for no more after a signal."""
        for batch in self.excusing(batches):
            yield batch
            if self.pending is not None:
                return

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        self._hand_back()
        if self.pending is not None and kind is None:
            signal.raise_signal(self.pending)
