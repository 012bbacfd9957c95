"""PyTorch's process-wide switches that Cotan has no use for. Each keeps what it is set to."""

from __future__ import annotations

import operator

from cotan._errors import ArgumentError

_matmul_precision = "highest"
_is_deterministic = _only_warns = False
_interop_threads = 1


def set_float32_matmul_precision(precision: str) -> None:
    """Allows less precise products. Cotan multiplies float32 at full precision regardless."""
    global _matmul_precision  # noqa: PLW0603
    if precision not in ("highest", "high", "medium"):
        raise ArgumentError(
            f"set_float32_matmul_precision: {precision!r} is not 'highest', 'high' or 'medium'"
        )
    _matmul_precision = precision


def get_float32_matmul_precision() -> str:
    """What ``set_float32_matmul_precision`` was given last."""
    return _matmul_precision


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Asks for results that are the same in each run, as Cotan's are regardless."""
    global _is_deterministic, _only_warns
    _is_deterministic, _only_warns = bool(mode), bool(warn_only)


def are_deterministic_algorithms_enabled() -> bool:
    """The ``mode`` that ``use_deterministic_algorithms`` was given last."""
    return _is_deterministic


def is_deterministic_algorithms_warn_only_enabled() -> bool:
    """The ``warn_only`` that ``use_deterministic_algorithms`` was given last."""
    return _only_warns


def set_num_interop_threads(count: int) -> None:
    """Allows ops to run side by side. Cotan runs a thread's ops in turn regardless."""
    global _interop_threads  # noqa: PLW0603
    if operator.index(count) < 1:
        raise ArgumentError(f"set_num_interop_threads: the count must be positive, not {count}")
    _interop_threads = count


def get_num_interop_threads() -> int:
    """What ``set_num_interop_threads`` was given last, or 1."""
    return _interop_threads


def set_flush_denormal(mode: bool) -> bool:
    """False, which says that it is not supported: Cotan keeps denormal numbers."""
    return False
