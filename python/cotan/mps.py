"""What programs ask about Apple's GPUs. Cotan computes on the CPU, so there is no such device."""

from cotan.cuda import device_count, empty_cache, is_available, manual_seed, synchronize

__all__ = ["device_count", "empty_cache", "is_available", "manual_seed", "synchronize"]
