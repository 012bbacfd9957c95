"""oneDNN, which Cotan does not use."""

from cotan.backends.cudnn import flags as flags
from cotan.backends.cudnn import is_available as is_available

enabled = True
deterministic = False
