"""oneDNN, which Cotan does not use."""

from cotan.backends.cudnn import flags, is_available

__all__ = ["deterministic", "enabled", "flags", "is_available"]

enabled = True
deterministic = False
