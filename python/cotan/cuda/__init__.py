"""What programs ask about CUDA. Cotan computes on the CPU, so there is no such device.

What only reads or resets answers as PyTorch does on a machine without a GPU.
"""

from __future__ import annotations

from typing import NoReturn

from cotan._errors import OutOfMemoryError as OutOfMemoryError
from cotan.cuda import amp as amp

__all__ = [
    "ByteTensor",
    "Event",
    "FloatTensor",
    "LongTensor",
    "OutOfMemoryError",
    "Stream",
    "amp",
    "current_device",
    "current_stream",
    "device_count",
    "empty_cache",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "get_rng_state",
    "get_rng_state_all",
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
    "reset_peak_memory_stats",
    "set_device",
    "set_rng_state_all",
    "synchronize",
]


def is_available() -> bool:
    """False."""
    return False


is_initialized = is_available


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """False, as this asks about the GPU. bfloat16 works on the CPU."""
    return False


def device_count() -> int:
    """0."""
    return 0


def manual_seed(seed: int) -> None:
    """Does nothing: there is no generator of a GPU to seed."""


manual_seed_all = manual_seed


def get_rng_state_all() -> list[NoReturn]:
    """The states of the GPUs' generators: none."""
    return []


def set_rng_state_all(new_states: object) -> None:
    """Does nothing: there is no generator of a GPU to set."""


def synchronize(device: object = None) -> None:
    """Does nothing: an op has finished when it returns."""


def empty_cache() -> None:
    """Does nothing. ``cotan.empty_cache`` frees the CPU's cached memory."""


def memory_allocated(device: object = None) -> int:
    """0: no memory of a GPU is in use."""
    return 0


max_memory_allocated = memory_reserved = max_memory_reserved = memory_allocated


def reset_peak_memory_stats(device: object = None) -> None:
    """Does nothing: the peak stays 0."""


def current_device(device: object = None) -> NoReturn:
    """Raises ``RuntimeError``."""
    raise RuntimeError("Cotan lacks CUDA; check cuda.is_available() first, and use 'cpu'")


get_device_name = get_device_properties = get_device_capability = current_device
current_stream = get_rng_state = mem_get_info = current_device


class _OnDevice:
    """Programs name it in annotations and in ``isinstance``. Making one raises ``RuntimeError``."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        current_device()


Event = Stream = ByteTensor = FloatTensor = LongTensor = _OnDevice


def set_device(device: object) -> None:
    """Raises ``RuntimeError``, unless ``device`` is negative, which chooses none."""
    if not (isinstance(device, int) and device < 0):
        current_device()
