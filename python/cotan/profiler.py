"""The profiler: where the time of ops and compiled kernels goes."""

from __future__ import annotations

import contextlib
import enum
import gzip
import json
import operator
import os
import platform
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Self

from cotan import _C, _devices
from cotan._C import _files
from cotan._C import profiler as _native

__all__ = [
    "ProfilerAction",
    "ProfilerActivity",
    "profile",
    "record_function",
    "schedule",
    "tensorboard_trace_handler",
]


class ProfilerActivity(enum.Enum):
    """The devices whose work a profile records."""

    CPU = 0
    CUDA = 2


class ProfilerAction(enum.Enum):
    """What a schedule asks for in one step."""

    NONE = 0
    WARMUP = 1
    RECORD = 2
    RECORD_AND_SAVE = 3


class _Entry(NamedTuple):
    """One call, or the sum of several. The fields are those of `ct_profile_entry`."""

    name: str
    shapes: str
    is_label: bool
    thread: int
    start: int
    calls: int
    nanoseconds: int
    self_nanoseconds: int
    flops: float
    bytes: float
    tasks: int
    threads: int
    peak_memory: int

    @property
    def key(self) -> str:
        """The name."""
        return self.name

    @property
    def count(self) -> int:  # type: ignore[override]
        """The number of calls."""
        return self.calls

    @property
    def input_shapes(self) -> list[list[int]]:
        """The shapes of the inputs, if they were recorded."""
        shapes: list[list[int]] = json.loads(f"[{self.shapes}]")
        return shapes

    @property
    def cpu_time_total(self) -> float:
        """The microseconds of all calls."""
        return self.nanoseconds / 1e3

    @property
    def self_cpu_time_total(self) -> float:
        """The same without the entries inside it."""
        return self.self_nanoseconds / 1e3

    @property
    def cpu_time(self) -> float:
        """The mean microseconds of a call."""
        return self.cpu_time_total / self.calls


def _merged(first: _Entry, second: _Entry) -> _Entry:
    sums = ("calls", "nanoseconds", "self_nanoseconds", "flops", "bytes", "tasks")
    return first._replace(
        threads=max(first.threads, second.threads),
        peak_memory=max(first.peak_memory, second.peak_memory),
        **{field: getattr(first, field) + getattr(second, field) for field in sums},
    )


_SORT_KEYS = {
    name: name
    for name in (
        *("self_cpu_time_total", "cpu_time_total", "cpu_time", "count"),
        *("flops", "bytes", "tasks", "peak_memory"),
    )
} | {"cpu_memory_usage": "peak_memory", "self_cpu_memory_usage": "peak_memory"}


class _Entries(list[_Entry]):
    """Entries that can be shown as a table."""

    def __init__(self, entries: Iterable[_Entry], total: _Entry) -> None:
        super().__init__(entries)
        self._total = total

    @property
    def self_cpu_time_total(self) -> float:
        """The microseconds of all entries, with none counted twice."""
        return sum(entry.self_cpu_time_total for entry in self)

    def table(self, sort_by: str | None = None, row_limit: int = 100) -> str:
        """The entries as text, by falling self time or `sort_by`. A `row_limit` of -1 shows all."""
        field = _SORT_KEYS.get(sort_by or "self_cpu_time_total")
        if field is None:
            raise ValueError(f"table: sort_by must be one of {list(_SORT_KEYS)}, not {sort_by!r}")
        rows = sorted(self, key=operator.attrgetter(field), reverse=True)
        return _native.table(tuple(rows if row_limit < 0 else rows[:row_limit]), self._total)

    def __str__(self) -> str:
        return self.table()


def _trace_events(events: Iterable[_Entry]) -> Iterator[dict[str, Any]]:
    memory = None
    for event in events:
        place = {"pid": os.getpid(), "ts": event.start / 1e3}
        figures = ("shapes", "flops", "bytes", "tasks", "threads")
        yield place | {
            "ph": "X",
            "cat": "label" if event.is_label else "kernel",
            "name": event.name,
            "tid": event.thread,
            "dur": event.cpu_time_total,
            "args": {name: getattr(event, name) for name in figures},
        }
        if not event.is_label and event.peak_memory != memory:
            memory = event.peak_memory
            yield place | {"ph": "C", "name": "memory", "args": {"bytes": memory}}


def schedule(
    *, wait: int, warmup: int, active: int, repeat: int = 0, skip_first: int = 0
) -> Callable[[int], ProfilerAction]:
    """A cycle of steps of which the last `active` are recorded, `repeat` times or for ever."""
    if min(wait, warmup, repeat, skip_first) < 0 or active < 1:
        raise ValueError("schedule: active must be positive, and no argument may be negative")
    cycle = [ProfilerAction.NONE] * wait + [ProfilerAction.WARMUP] * warmup
    cycle += [ProfilerAction.RECORD] * (active - 1) + [ProfilerAction.RECORD_AND_SAVE]

    def action(step: int) -> ProfilerAction:
        cycles, position = divmod(step - skip_first, len(cycle))
        return ProfilerAction.NONE if cycles < 0 or 0 < repeat <= cycles else cycle[position]

    return action


class profile:
    """Records the kernels that all threads run inside a `with` block.

    Memory and arithmetic are always counted, whatever `profile_memory` and `with_flops` say. Calls
    after the first `max_events` count in `key_averages`, but not in `events` or the trace.
    """

    def __init__(
        self,
        *,
        activities: Iterable[ProfilerActivity] | None = None,
        schedule: Callable[[int], ProfilerAction] | None = None,
        on_trace_ready: Callable[[profile], object] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_flops: bool = False,
        with_modules: bool = False,
        max_events: int = 1_000_000,
    ) -> None:
        for name, given in (("with_stack", with_stack), ("with_modules", with_modules)):
            if given:
                raise NotImplementedError(f"profile: {name}=True is not supported")
        if ProfilerActivity.CUDA in (activities or ()) and not _devices.count("cuda"):
            warnings.warn(
                "profile: CUDA is not available, so only the CPU is recorded", stacklevel=2
            )
        self.step_num = 0
        self._schedule = schedule or (lambda step: ProfilerAction.RECORD)
        self._on_trace_ready = on_trace_ready
        self._options = record_shapes, max_events
        self._recording: object = None
        self._is_started = False
        self._results: tuple[list[Any], list[Any], Any] | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def start(self) -> None:
        """Starts the profile, as entering its block does."""
        if self._is_started:
            raise RuntimeError("profile: it has already started")
        self._follow_schedule()
        self._is_started = True

    def stop(self) -> None:
        """Stops it, as leaving the block does."""
        self._is_started = False
        self._finish_recording()

    def step(self) -> None:
        """Tells the schedule that the next step begins."""
        self.step_num += 1
        if self._schedule(self.step_num - 1) is ProfilerAction.RECORD_AND_SAVE:
            self._finish_recording()
        if self._is_started:
            self._follow_schedule()

    def _follow_schedule(self) -> None:
        if self._schedule(self.step_num) in (ProfilerAction.NONE, ProfilerAction.WARMUP):
            self._finish_recording()
        elif self._recording is None:
            self._recording = _native.start(*self._options)

    def _finish_recording(self) -> None:
        recording, self._recording = self._recording, None
        if recording is not None:
            self._results = _native.stop(recording)
            if self._on_trace_ready:
                self._on_trace_ready(self)

    def _read(self) -> tuple[list[Any], list[Any], _Entry]:
        if self._results is None:
            raise RuntimeError("profile: no recording has ended yet")
        rows, events, total = self._results
        return rows, events, _Entry(*total)

    @property
    def peak_memory(self) -> int:
        """The most bytes that were in use at once, in blocks of over 2 KiB."""
        return self._read()[2].peak_memory

    def events(self) -> _Entries:
        """An entry for each call, in the order of their starts."""
        _, events, total = self._read()
        if len(events) < total.calls:
            warnings.warn(
                f"profile: of {total.calls} calls, only max_events={len(events)} were kept",
                stacklevel=2,
            )
        return _Entries(sorted(map(_Entry._make, events), key=operator.attrgetter("start")), total)

    def key_averages(self, group_by_input_shape: bool = False) -> _Entries:
        """An entry for each name, or for each name and set of input shapes."""
        rows, _, total = self._read()
        groups: dict[tuple[str, str, bool], _Entry] = {}
        for recorded in map(_Entry._make, rows):
            row = recorded if group_by_input_shape else recorded._replace(shapes="")
            key = row.name, row.shapes, row.is_label
            groups[key] = _merged(groups[key], row) if key in groups else row
        return _Entries(groups.values(), total)

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes the events in Chrome's trace format, which Perfetto opens; gzipped for `.gz`."""
        text = json.dumps({"traceEvents": list(_trace_events(self.events()))}).encode()
        path = os.fsdecode(path)
        _files.replace(path, [gzip.compress(text) if path.endswith(".gz") else text])


def tensorboard_trace_handler(
    dir_name: str | os.PathLike[str], worker_name: str | None = None, use_gzip: bool = False
) -> Callable[[profile], None]:
    """For `on_trace_ready`: writes each cycle's timeline to a file of its own in a folder."""

    def write(recorded: profile) -> None:
        os.makedirs(dir_name, exist_ok=True)
        worker = worker_name or f"{platform.node()}_{os.getpid()}"
        name = f"{worker}.{time.time_ns()}.pt.trace.json{'.gz' if use_gzip else ''}"
        recorded.export_chrome_trace(os.path.join(dir_name, name))

    return write


class record_function(contextlib.ContextDecorator):
    """Labels a block, or each call of a function. Inside a compiled function it does nothing."""

    def __init__(self, name: str, args: str | None = None) -> None:
        if not isinstance(name, str):
            raise TypeError(f"record_function: name must be a str, not {type(name).__name__}")
        self.name, self.args = name, args

    def _recreate_cm(self) -> record_function:
        return record_function(self.name)  # a decorated function may recurse, or run on threads

    def __enter__(self) -> Self:
        if not _C.is_tracing():
            self._label = _native.label(self.name)
        return self

    def __exit__(self, *exception: object) -> None:
        if not _C.is_tracing():
            self._label = None
