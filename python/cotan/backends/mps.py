"""Metal, which Cotan does not use."""

from cotan.backends.cudnn import is_available as is_available

is_built = is_available
