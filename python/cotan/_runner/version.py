"""The version that a PyTorch program sees."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable

from cotan import _C


def _release(version: object) -> list[int] | None:
    """The leading numbers of a version in any form, less the zeros at their end."""
    text = ".".join(map(str, version)) if isinstance(version, tuple | list) else str(version)
    numbers = re.match(r"\d+(\.\d+)*", text)
    if numbers is None:
        return None
    return [int(part) for part in re.sub(r"(\.0+)+$", "", numbers[0]).split(".")]


def _comparison(compare: Callable[[list[int], list[int]], bool]) -> Callable[[str, object], bool]:
    def method(self: str, other: object) -> bool:
        mine, theirs = _release(self), _release(other)
        if mine is None or theirs is None:
            return NotImplemented  # type: ignore[no-any-return]
        return compare(mine, theirs)

    return method


class Version(str):
    """A string that is ordered as a version, so that "2.13" comes after "2.2" and (2, 2)."""

    __slots__ = ()

    __lt__ = _comparison(operator.lt)
    __le__ = _comparison(operator.le)
    __gt__ = _comparison(operator.gt)
    __ge__ = _comparison(operator.ge)

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)  # a checkpoint that notes the version holds a plain value


def following(release: str) -> Version:
    """The release whose names Cotan follows, with Cotan's own as the local part."""
    return Version(f"{release}+cotan.{_C.version}")
