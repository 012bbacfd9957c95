"""What programs ask about Apple's GPUs. Cotan has no such kind of device."""

__all__ = ["device_count", "empty_cache", "is_available", "manual_seed", "synchronize"]


def is_available() -> bool:
    """False."""
    return False


def device_count() -> int:
    """0."""
    return 0


def manual_seed(seed: int) -> None:
    """Does nothing."""


def synchronize(device: object = None) -> None:
    """Does nothing."""


def empty_cache() -> None:
    """Does nothing."""
