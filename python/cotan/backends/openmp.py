"""OpenMP, which Cotan does not use: it has its own threads."""

from cotan.backends.cudnn import is_available

__all__ = ["is_available"]
