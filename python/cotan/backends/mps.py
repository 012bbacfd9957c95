"""Metal, which Cotan does not use."""

from cotan.backends.cudnn import is_available

__all__ = ["is_available", "is_built"]

is_built = is_available
