"""OpenMP, which Cotan does not use: it has its own threads."""

from cotan.backends.cudnn import is_available as is_available
