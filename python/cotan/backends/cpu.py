"""Cotan's own kernels."""

from cotan import _C

__all__ = ["get_cpu_capability"]


def get_cpu_capability() -> str:
    """The instruction set in use, such as "AVX512" or "AVX2". "DEFAULT" is portable C."""
    return _C.get_isa().upper().replace("PORTABLE", "DEFAULT")
