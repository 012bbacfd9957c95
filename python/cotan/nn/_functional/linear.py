"""Linear maps."""

from cotan._C import ops

__all__ = ["linear"]

linear = ops.linear
