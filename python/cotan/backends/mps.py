"""Metal, which Cotan does not use."""

from cotan.backends.cuda import is_built as is_built
from cotan.backends.cudnn import is_available as is_available
