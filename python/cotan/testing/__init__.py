"""Checks for tests: of tensors against expected values, and of functions against references."""

from cotan.testing._check_op import check_op
from cotan.testing._compare import assert_close

__all__ = ["assert_close", "check_op"]
