"""Facts about graph mode."""

from cotan import _C

__all__ = ["is_compiling"]


def is_compiling() -> bool:
    """Whether this thread is tracing a function, rather than running it."""
    return _C.is_tracing()
