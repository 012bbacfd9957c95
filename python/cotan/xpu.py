"""What programs ask about Intel's GPUs. Cotan reaches them as "opencl", and has no "xpu"."""

from cotan.mps import (
    device_count,
    empty_cache,
    is_available,
    manual_seed,
    synchronize,
)

__all__ = [
    "device_count",
    "empty_cache",
    "is_available",
    "manual_seed",
    "manual_seed_all",
    "synchronize",
]

manual_seed_all = manual_seed
