"""Printing."""

from __future__ import annotations

from typing import Literal

from cotan import _C
from cotan._errors import ArgumentError

__all__ = ["print", "set_printoptions"]

# Precision, threshold, edge items, line width, and -1 for scientific notation where needed.
_DEFAULT = _C.get_format_options()
_PROFILES = {
    "default": _DEFAULT,
    "short": (2, 1000, 2, 80, -1),
    "full": (4, 2**63 - 1, 3, 80, -1),
}


def print(*values: object) -> None:
    """Writes one line, with a space between the values.

    It goes to ``sys.stdout``, or is appended to the file that ``set_print_file`` named.
    """
    if _C.is_tracing():
        from cotan._compile import effects

        effects.write(print, *values)
        return
    line = " ".join(map(str, values))
    _C.print_format(line.replace("{", "{{").replace("}", "}}"))


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: Literal["default", "short", "full"] | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Sets how tensors are shown. Numbers that are not given stay, or follow ``profile``.

    With more than ``threshold`` elements, only ``edgeitems`` show at each end of an axis.
    ``sci_mode=None`` uses scientific notation where the values call for it.
    """
    if profile is not None and profile not in _PROFILES:
        raise ArgumentError(f"set_printoptions: 'profile' must be one of {list(_PROFILES)}")
    current = _C.get_format_options() if profile is None else _PROFILES[profile]
    limit = None if threshold is None else int(min(threshold, 2**63 - 1))
    given = (precision, limit, edgeitems, linewidth, -1 if sci_mode is None else int(sci_mode))
    _C.set_format_options(*(old if new is None else new for old, new in zip(current, given)))
