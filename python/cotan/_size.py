"""The shape of a tensor."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, SupportsIndex, overload

__all__ = ["Size"]


class Size(tuple[int, ...]):
    """A tuple with the size of each axis."""

    __module__ = "cotan"
    __slots__ = ()

    def __new__(cls, sizes: Iterable[SupportsIndex] = ()) -> Size:
        return super().__new__(cls, map(operator.index, sizes))

    def numel(self) -> int:
        """The number of elements in a tensor of this shape."""
        return math.prod(self)

    if TYPE_CHECKING:  # the binding supplies it, since x.shape[0] has to be quick

        @overload
        def __getitem__(self, key: SupportsIndex, /) -> int: ...
        @overload
        def __getitem__(self, key: slice, /) -> Size: ...
        def __getitem__(self, key: SupportsIndex | slice, /) -> int | Size: ...

    def __add__(self, other: tuple[Any, ...], /) -> Size:
        return Size((*self, *other)) if isinstance(other, tuple) else NotImplemented

    def __mul__(self, count: SupportsIndex, /) -> Size:
        return Size(tuple(self) * count)

    def __hash__(self) -> int:
        # The binding fills a Size in directly, and so never readies a tuple's cached hash.
        return hash(tuple(self))

    def __repr__(self) -> str:
        return f"cotan.Size({list(self)})"
