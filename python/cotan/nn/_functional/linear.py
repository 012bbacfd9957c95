"""Linear maps."""

from cotan._C import ops

__all__ = ["bilinear", "linear"]

bilinear = ops.bilinear
linear = ops.linear
