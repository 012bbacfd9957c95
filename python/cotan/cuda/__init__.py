"""NVIDIA's GPUs. A ``device`` is an index, a name, or None for the current one.

The driver is loaded by the first call that needs it. Without one, what only reads or resets answers
as PyTorch does on a machine without a GPU, and the rest raises ``DeviceError``.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from typing import Any

from cotan import _C, _devices, _legacy, _placement, _random
from cotan._C import Tensor
from cotan._errors import OutOfMemoryError as OutOfMemoryError
from cotan._placement import DeviceLike
from cotan.cuda import amp as amp
from cotan.cuda._properties import Properties, properties

__all__ = [
    "BFloat16Tensor",
    "BoolTensor",
    "ByteTensor",
    "DoubleTensor",
    "Event",
    "FloatTensor",
    "HalfTensor",
    "IntTensor",
    "LongTensor",
    "OutOfMemoryError",
    "Stream",
    "amp",
    "current_device",
    "current_stream",
    "default_stream",
    "device",
    "device_count",
    "empty_cache",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "get_rng_state",
    "get_rng_state_all",
    "init",
    "initial_seed",
    "is_available",
    "is_bf16_supported",
    "is_initialized",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "reset_max_memory_allocated",
    "reset_peak_memory_stats",
    "set_device",
    "set_per_process_memory_fraction",
    "set_rng_state",
    "set_rng_state_all",
    "stream",
    "synchronize",
]

BFloat16Tensor = _legacy.on_cuda(_legacy.BFloat16Tensor)
BoolTensor = _legacy.on_cuda(_legacy.BoolTensor)
ByteTensor = _legacy.on_cuda(_legacy.ByteTensor)
DoubleTensor = _legacy.on_cuda(_legacy.DoubleTensor)
FloatTensor = _legacy.on_cuda(_legacy.FloatTensor)
HalfTensor = _legacy.on_cuda(_legacy.HalfTensor)
IntTensor = _legacy.on_cuda(_legacy.IntTensor)
LongTensor = _legacy.on_cuda(_legacy.LongTensor)


def _named(device: DeviceLike | None) -> _placement.device:
    return _devices.named("cuda", device)


# ---- Devices ----


def device_count() -> int:
    """How many GPUs there are. `cotan info` says why, if none."""
    return _devices.count("cuda")


def is_available() -> bool:
    """Whether there is a GPU."""
    return device_count() > 0


def is_initialized() -> bool:
    """Whether a GPU has been used."""
    return _devices.is_open("cuda")


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Whether the GPU takes bfloat16, as all do. Without emulation, whether it has such cores."""
    return is_available() and (including_emulation or get_device_capability()[0] >= 8)


def current_device() -> int:
    """The index that this thread means by "cuda"."""
    return _placement.resolved("current_device", "cuda").index or 0


def init() -> None:
    """Opens the current device."""
    current_device()


def set_device(device: DeviceLike) -> None:
    """Sets what `current_device` gives. A negative number changes nothing."""
    _devices.choose("set_device", "cuda", device)


class device(_devices.Chosen):
    """A context in which this is the current device."""

    def __init__(self, device: DeviceLike | None) -> None:
        super().__init__("cuda", device)


def get_device_properties(device: DeviceLike | None = None) -> Properties:
    """Its `name`, `major`, `minor`, `total_memory` and `multi_processor_count`."""
    return properties(_named(device))


def get_device_name(device: DeviceLike | None = None) -> str:
    """The maker's name for it."""
    return _C.devices.description(_placement.device_id("get_device_name", _named(device)))


def get_device_capability(device: DeviceLike | None = None) -> tuple[int, int]:
    """Its compute capability, such as (9, 0)."""
    found = get_device_properties(device)
    return found.major, found.minor


# ---- The queue ----


def synchronize(device: DeviceLike | None = None) -> None:
    """Waits for the work that is queued."""
    _devices.synchronize(_named(device))


class Stream(_devices.Stream):
    """A device has one queue, which every stream stands for."""

    def __init__(self, device: DeviceLike | None = None, priority: int = 0) -> None:
        super().__init__(_named(device))


class Event(_devices.Event):
    """A point in the current device's work. With ``enable_timing``, recording waits for it."""

    def __init__(self, enable_timing: bool = False, blocking: bool = False) -> None:
        super().__init__("cuda", enable_timing)


def current_stream(device: DeviceLike | None = None) -> Stream:
    """The device's one queue."""
    return Stream(device)


default_stream = current_stream


def stream(stream: Stream | None) -> contextlib.AbstractContextManager[Any]:
    """A context in which the stream's device is the current one."""
    return device(None if stream is None else stream.device)


# ---- Memory ----


def empty_cache() -> None:
    """Hands the freed memory back to the driver. ``cotan.empty_cache`` does so for the CPU."""
    _devices.empty_cache("cuda")


def memory_allocated(device: DeviceLike | None = None) -> int:
    """The bytes that tensors and graphs hold."""
    return _devices.usage(_named(device), "used")


def max_memory_allocated(device: DeviceLike | None = None) -> int:
    """The peak of `memory_allocated`."""
    return _devices.usage(_named(device), "peak_used")


def memory_reserved(device: DeviceLike | None = None) -> int:
    """`memory_allocated`, and the freed bytes that are kept for reuse."""
    return _devices.usage(_named(device), "reserved")


def max_memory_reserved(device: DeviceLike | None = None) -> int:
    """The peak of `memory_reserved`."""
    return _devices.usage(_named(device), "peak_reserved")


def memory_stats(device: DeviceLike | None = None) -> dict[str, int]:
    """Those four figures, under names such as "allocated_bytes.all.peak"."""
    return _devices.statistics(_named(device))


def reset_peak_memory_stats(device: DeviceLike | None = None) -> None:
    """Lowers the peaks to what is held now."""
    _devices.reset_peaks(_named(device))


reset_max_memory_allocated = reset_peak_memory_stats


def mem_get_info(device: DeviceLike | None = None) -> tuple[int, int]:
    """The bytes that this process has not reserved, and all that the device has."""
    return _devices.free_and_total(_named(device))


def set_per_process_memory_fraction(fraction: float, device: DeviceLike | None = None) -> None:
    """Makes allocations fail that would reserve more than this share of the device's memory."""
    _devices.limit_memory("set_per_process_memory_fraction", _named(device), fraction)


# ---- Random numbers. Every device draws from the one default generator. ----


def manual_seed(seed: int) -> None:
    """Seeds the default generator, if there is a GPU."""
    if is_available():
        _random.manual_seed(seed)


manual_seed_all = manual_seed


def initial_seed() -> int:
    """The default generator's latest seed."""
    init()
    return _random.initial_seed()


def get_rng_state(device: DeviceLike = "cuda") -> Tensor:
    """The default generator's state."""
    _placement.device_id("get_rng_state", _named(device))
    return _random.get_rng_state()


def set_rng_state(new_state: Tensor, device: DeviceLike = "cuda") -> None:
    """Puts the default generator back to what `get_rng_state` returned, if there is a GPU."""
    if is_available():
        _random.set_rng_state(new_state)


def get_rng_state_all() -> list[Tensor]:
    """That state once for each GPU."""
    return [_random.get_rng_state() for _ in range(device_count())]


def set_rng_state_all(new_states: Iterable[Tensor]) -> None:
    """Goes back to what `get_rng_state_all` returned."""
    for state in new_states:
        set_rng_state(state)
