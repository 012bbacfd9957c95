"""``Variable``, under the name of PyTorch's module for it."""

from cotan._legacy import Variable

__all__ = ["Variable"]
