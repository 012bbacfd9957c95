"""Data loading and other utilities. Each submodule loads on first use."""

import typing as _typing

from cotan._lazy import lazy_attribute as _lazy_attribute

__all__: list[str] = []

if _typing.TYPE_CHECKING:
    from cotan.utils import data as data
else:

    def __getattr__(name):
        return _lazy_attribute(__name__, name)
