"""What programs ask about GPUs of any kind. Cotan computes on the CPU, so there is none."""

from cotan.cuda import device_count, empty_cache, is_available, synchronize

__all__ = ["current_accelerator", "device_count", "empty_cache", "is_available", "synchronize"]


def current_accelerator(check_available: bool = False) -> None:
    """None."""
