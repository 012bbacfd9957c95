"""Devices of any kind, under PyTorch's names.

The accelerator is the kind of the first device that the program has used, or else CUDA if that is
there. So no program lands on OpenCL unless it asks. A ``device`` may name any kind.
"""

from __future__ import annotations

from contextlib import AbstractContextManager

from cotan import _devices, _placement
from cotan._C import devices
from cotan._errors import DeviceError
from cotan._placement import DeviceLike

__all__ = [
    "current_accelerator",
    "current_device_index",
    "current_stream",
    "device_count",
    "device_index",
    "empty_cache",
    "get_memory_info",
    "is_available",
    "max_memory_allocated",
    "max_memory_reserved",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "reset_peak_memory_stats",
    "set_device_index",
    "set_per_process_memory_fraction",
    "synchronize",
]


def _kind() -> str:
    _, *used = devices.opened()
    return used[0].type if used else "cuda"


def _named(device: DeviceLike | None) -> _placement.device:
    return _devices.named(_kind(), device)


def device_count() -> int:
    """How many devices of the accelerator's kind there are."""
    return _devices.count(_kind())


def is_available() -> bool:
    """Whether there is an accelerator."""
    return device_count() > 0


def current_accelerator(check_available: bool = False) -> _placement.device | None:
    """The accelerator's kind as a device with no index, or None."""
    return _placement.device(_kind()) if is_available() else None


def current_device_index() -> int:
    """The index that this thread means by the accelerator's kind alone."""
    count, reason = devices.count(_kind())
    if not count:
        raise DeviceError(f"current_device_index: there is no accelerator: {reason}")
    return _placement.current_index(_kind())


def set_device_index(device: DeviceLike, /) -> None:
    """Sets what `current_device_index` gives. A negative number changes nothing."""
    _devices.choose("set_device_index", _kind(), device)


def device_index(device: int | None, /) -> AbstractContextManager[None]:
    """A context in which this is the current index."""
    return _devices.Chosen(_kind(), device)


def current_stream(device: DeviceLike | None = None, /) -> _devices.Stream:
    """The device's one queue."""
    return _devices.Stream(_named(device))


def synchronize(device: DeviceLike | None = None, /) -> None:
    """Waits for the work that is queued on the device."""
    _devices.synchronize(_named(device))


def empty_cache() -> None:
    """Hands the freed memory of every device back to its driver."""
    _devices.empty_cache(None)


def memory_allocated(device: DeviceLike | None = None, /) -> int:
    """The bytes that tensors and graphs hold."""
    return _devices.usage(_named(device), "used")


def max_memory_allocated(device: DeviceLike | None = None, /) -> int:
    """The peak of `memory_allocated`."""
    return _devices.usage(_named(device), "peak_used")


def memory_reserved(device: DeviceLike | None = None, /) -> int:
    """`memory_allocated`, and the freed bytes that are kept for reuse."""
    return _devices.usage(_named(device), "reserved")


def max_memory_reserved(device: DeviceLike | None = None, /) -> int:
    """The peak of `memory_reserved`."""
    return _devices.usage(_named(device), "peak_reserved")


def memory_stats(device: DeviceLike | None = None, /) -> dict[str, int]:
    """Those four figures, under names such as "allocated_bytes.all.peak"."""
    return _devices.statistics(_named(device))


def reset_peak_memory_stats(device: DeviceLike | None = None, /) -> None:
    """Lowers the peaks to what is held now."""
    _devices.reset_peaks(_named(device))


def get_memory_info(device: DeviceLike | None = None, /) -> tuple[int, int]:
    """The bytes that this process has not reserved, and all that the device has."""
    return _devices.free_and_total(_named(device))


def set_per_process_memory_fraction(fraction: float, device: DeviceLike | None = None) -> None:
    """Makes allocations fail that would reserve more than this share of the device's memory."""
    _devices.limit_memory("set_per_process_memory_fraction", _named(device), fraction)
