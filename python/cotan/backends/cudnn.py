"""Switches that programs set for cuDNN. They have no effect: Cotan uses it where it finds it."""

import contextlib
import types

__all__ = [
    "allow_tf32",
    "benchmark",
    "conv",
    "deterministic",
    "enabled",
    "flags",
    "fp32_precision",
    "is_available",
    "rnn",
    "version",
]

enabled = True
benchmark = False
deterministic = False
allow_tf32 = True
fp32_precision = "none"
conv = types.SimpleNamespace(fp32_precision="tf32")
rnn = types.SimpleNamespace(fp32_precision="tf32")


def is_available() -> bool:
    """False, so that no program relies on these switches."""
    return False


def version() -> None:
    """None."""


def flags(*args: object, **settings: object) -> contextlib.nullcontext[None]:
    """A context that does nothing, as the flags do nothing."""
    return contextlib.nullcontext()
