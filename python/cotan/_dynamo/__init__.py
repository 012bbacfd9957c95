"""The private names of PyTorch's tracer that programs use."""

from cotan._dynamo import config
from cotan.compiler import allow_in_graph, disable, is_compiling, reset

__all__ = [
    "allow_in_graph",
    "config",
    "disable",
    "is_compiling",
    "mark_dynamic",
    "mark_static_address",
    "reset",
]


def mark_dynamic(tensor: object, index: object, **bounds: object) -> None:
    """Does nothing: another shape is simply traced again."""


def mark_static_address(tensor: object, guard: bool = False) -> None:
    """Does nothing: a graph reads each tensor where it is at that call."""
