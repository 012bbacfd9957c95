"""The assertions that libraries written for PyTorch call. In a graph they are run-time checks."""

from __future__ import annotations

from cotan._C import Tensor


def _assert(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _assert_async(tensor: Tensor, assert_msg: str = "the tensor is zero") -> None:
    if not tensor:
        raise RuntimeError(assert_msg)
