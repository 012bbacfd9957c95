"""What programs ask about Intel's GPUs. Cotan computes on the CPU, so there is no such device."""

from cotan.cuda import (
    device_count,
    empty_cache,
    is_available,
    manual_seed,
    manual_seed_all,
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
