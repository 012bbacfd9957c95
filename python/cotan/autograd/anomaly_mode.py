"""Finding the op whose derivative makes a NaN."""

from __future__ import annotations

import sys
from types import FrameType

from cotan import _C

__all__ = ["detect_anomaly", "set_detect_anomaly"]

_LINES: dict[str, str] = {}  # the tape points into these


def _calling_line() -> str:
    """The innermost line outside Cotan that is running. The binding asks for it."""
    frame: FrameType = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "cotan":
        frame = frame.f_back
    line = f"{frame.f_code.co_filename}:{frame.f_lineno}"
    return _LINES.setdefault(line, line)


def is_anomaly_enabled() -> bool:
    """Whether backward passes look for NaN."""
    return _C._is_anomaly_enabled()


class detect_anomaly:
    """Inside this block, a backward pass fails at the first derivative that gives a NaN.

    The error names the op, and the line that called it if that was inside the block too. Compiled
    functions run op by op meanwhile. With ``check_nan=False`` there is nothing to check.
    """

    def __init__(self, check_nan: bool = True) -> None:
        self._wanted = bool(check_nan)

    def __enter__(self) -> None:
        self._earlier = _C._set_detect_anomaly(self._wanted)

    def __exit__(self, *exception: object) -> None:
        _C._set_detect_anomaly(self._earlier)


class set_detect_anomaly:
    """Turns ``detect_anomaly`` on or off at once, for all threads. It is also a context manager."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._earlier = _C._set_detect_anomaly(bool(mode and check_nan))

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        _C._set_detect_anomaly(self._earlier)
