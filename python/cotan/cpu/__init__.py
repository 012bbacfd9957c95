"""The CPU, with the functions that PyTorch has for every kind of device."""

from cotan.cpu import amp

__all__ = ["amp", "current_device", "device_count", "is_available", "synchronize"]


def is_available() -> bool:
    """True."""
    return True


def device_count() -> int:
    """1, however many cores there are."""
    return 1


def current_device() -> str:
    """The name ``"cpu"``."""
    return "cpu"


def synchronize(device: object = None) -> None:
    """Does nothing: an op on the CPU has finished when it returns."""
