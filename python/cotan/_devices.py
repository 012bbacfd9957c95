"""What `cuda` and `accelerator` have in common: questions about one kind of device."""

from __future__ import annotations

import time
from typing import Any, Self

from cotan import _placement
from cotan._C import devices
from cotan._errors import ArgumentError, DeviceError
from cotan._placement import DeviceLike, current_index, device_id, resolved


def count(kind: str) -> int:
    """How many there are. This loads the driver."""
    return 1 if kind == "cpu" else devices.count(kind)[0]


def is_open(kind: str) -> bool:
    return any(each.type == kind for each in devices.opened())


def named(kind: str, device: DeviceLike | None) -> _placement.device:
    """None is the current device of this kind, and a number another of it."""
    if device is None or isinstance(device, int):
        return _placement.device(kind, current_index(kind) if device is None else device)
    return _placement.device(device)


def choose(function: str, kind: str, device: DeviceLike) -> None:
    """Makes a device the current one of its kind. A negative number chooses none."""
    if isinstance(device, int) and device < 0:
        return
    chosen = resolved(function, named(kind, device))
    if chosen.type != kind:
        raise ArgumentError(f"{function}: '{chosen}' is not a {kind} device")
    _placement.set_current_index(kind, chosen.index or 0)


class Chosen:
    """A context in which a device is the current one of its kind."""

    def __init__(self, kind: str, device: DeviceLike | None) -> None:
        self._kind, self._device = kind, -1 if device is None else device
        self._outer: list[int] = []

    def __enter__(self) -> None:
        outer = current_index(self._kind)
        choose("device", self._kind, self._device)
        self._outer.append(outer)

    def __exit__(self, *exception: object) -> None:
        _placement.set_current_index(self._kind, self._outer.pop())


def _id_if_used(function: str, device: _placement.device) -> int | None:
    """None for a kind that has no work and no memory, which a question should not open."""
    return device_id(function, device) if device.type != "cpu" and is_open(device.type) else None


def synchronize(device: _placement.device) -> None:
    if (found := _id_if_used("synchronize", device)) is not None:
        devices.synchronize(found)


def empty_cache(kind: str | None) -> None:
    for found, device in enumerate(devices.opened()):
        if found and kind in (None, device.type):
            devices.empty_cache(found)


def usage(device: _placement.device, field: str) -> int:
    found = _id_if_used("memory", device)
    return 0 if found is None else devices.get_usage(found)[field]


def statistics(device: _placement.device) -> dict[str, int]:
    return {
        "allocated_bytes.all.current": usage(device, "used"),
        "allocated_bytes.all.peak": usage(device, "peak_used"),
        "reserved_bytes.all.current": usage(device, "reserved"),
        "reserved_bytes.all.peak": usage(device, "peak_reserved"),
    }


def reset_peaks(device: _placement.device) -> None:
    if (found := _id_if_used("reset_peak_memory_stats", device)) is not None:
        devices.reset_peaks(found)


def free_and_total(device: _placement.device) -> tuple[int, int]:
    found = devices.get_usage(device_id("memory", device))
    return max(found["total"] - found["reserved"], 0), found["total"]


def limit_memory(function: str, device: _placement.device, fraction: float) -> None:
    if not 0 <= fraction <= 1:
        raise ArgumentError(f"{function}: the fraction must be from 0 to 1, not {fraction}")
    _, total = free_and_total(device)
    if not total:
        raise DeviceError(f"{function}: {device} does not say how much memory it has")
    limit = 0 if fraction == 1 else max(int(fraction * total), 1)
    devices.set_memory_limit(device_id(function, device), limit)


class Stream:
    """A device has one queue, which every stream stands for. So none need wait for another."""

    def __init__(self, device: DeviceLike, priority: int = 0) -> None:
        self.device = resolved("Stream", device)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def synchronize(self) -> None:
        """Waits for the device's work."""
        synchronize(self.device)

    def query(self) -> bool:
        """Waits for the device's work, and so gives True."""
        self.synchronize()
        return True

    def wait_stream(self, stream: object) -> None:
        """Does nothing: work runs in the order of the calls."""

    def wait_event(self, event: object) -> None:
        """Does nothing, for the same reason."""

    def record_event(self, event: Event | None = None) -> Event:
        """Records the event, or a new one, and returns it."""
        event = event or Event(self.device)
        event.record(self)
        return event


class Event:
    """A point in a device's work. With ``enable_timing``, recording it waits for that work."""

    def __init__(self, device: DeviceLike, enable_timing: bool = False, **hints: Any) -> None:
        self.device = resolved("Event", device)
        self._is_timed = enable_timing
        self._time: float | None = None

    def record(self, stream: Stream | None = None) -> None:
        """Marks the end of the work that is queued so far."""
        if stream is not None:
            self.device = stream.device
        if self._is_timed:
            self.synchronize()
            self._time = time.perf_counter()

    def synchronize(self) -> None:
        """Waits for the device's work."""
        synchronize(self.device)

    def query(self) -> bool:
        """Waits for the device's work, and so gives True."""
        self.synchronize()
        return True

    def wait(self, stream: Stream | None = None) -> None:
        """Does nothing: work runs in the order of the calls."""

    def elapsed_time(self, end_event: Event) -> float:
        """The milliseconds from this event to the other."""
        if self._time is None or end_event._time is None:
            raise ArgumentError("elapsed_time: both events need enable_timing=True, and record()")
        return 1000 * (end_event._time - self._time)
