"""The named tuples that ops with several outputs return."""

from __future__ import annotations

import functools
from collections import namedtuple
from typing import Any


@functools.cache
def result_class(fields: str) -> Any:
    """The class for outputs that a signature names, such as ``"values, indices"``."""
    name = "".join(field.strip().title() for field in fields.split(","))
    make_class: Any = namedtuple  # mypy follows only literal fields
    made = make_class(name, fields)
    made.__reduce__ = lambda self: (_rebuild, (fields, tuple(self)))
    return made


def _rebuild(fields: str, items: tuple[Any, ...]) -> Any:
    return result_class(fields)(*items)
