"""Padding. The amounts go before and after the last axis, then the one before it, and so on."""

from __future__ import annotations

from typing import Literal

from cotan import Tensor
from cotan.nn import functional
from cotan.nn._arguments import Sizes
from cotan.nn.modules.module import Module
from cotan.nn.modules.utils import _ntuple

__all__ = [
    "CircularPad1d",
    "CircularPad2d",
    "CircularPad3d",
    "ConstantPad1d",
    "ConstantPad2d",
    "ConstantPad3d",
    "ReflectionPad1d",
    "ReflectionPad2d",
    "ReflectionPad3d",
    "ReplicationPad1d",
    "ReplicationPad2d",
    "ReplicationPad3d",
    "ZeroPad1d",
    "ZeroPad2d",
    "ZeroPad3d",
]


class _PadNd(Module):
    _axes: int
    _mode: Literal["constant", "reflect", "replicate", "circular"]
    value: float | None = None

    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        self.padding = _ntuple(2 * self._axes)(padding)

    def forward(self, input: Tensor) -> Tensor:
        return functional.pad(input, self.padding, self._mode, self.value)

    def extra_repr(self) -> str:
        return str(self.padding)


class _ConstantPadNd(_PadNd):
    _mode = "constant"

    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__(padding)
        self.value = value

    def extra_repr(self) -> str:
        return self._settings("padding", "value")


class ConstantPad1d(_ConstantPadNd):
    """Extends the last axis with `value`."""

    _axes = 1


class ConstantPad2d(_ConstantPadNd):
    """Extends the last two axes with `value`."""

    _axes = 2


class ConstantPad3d(_ConstantPadNd):
    """Extends the last three axes with `value`."""

    _axes = 3


class ZeroPad1d(_PadNd):
    """Extends the last axis with zeros."""

    _axes = 1
    _mode = "constant"


class ZeroPad2d(_PadNd):
    """Extends the last two axes with zeros."""

    _axes = 2
    _mode = "constant"


class ZeroPad3d(_PadNd):
    """Extends the last three axes with zeros."""

    _axes = 3
    _mode = "constant"


class ReflectionPad1d(_PadNd):
    """Extends the last axis by mirroring about the edge's element."""

    _axes = 1
    _mode = "reflect"


class ReflectionPad2d(_PadNd):
    """Extends the last two axes by mirroring about the edge's element."""

    _axes = 2
    _mode = "reflect"


class ReflectionPad3d(_PadNd):
    """Extends the last three axes by mirroring about the edge's element."""

    _axes = 3
    _mode = "reflect"


class ReplicationPad1d(_PadNd):
    """Extends the last axis by repeating the edge's element."""

    _axes = 1
    _mode = "replicate"


class ReplicationPad2d(_PadNd):
    """Extends the last two axes by repeating the edge's element."""

    _axes = 2
    _mode = "replicate"


class ReplicationPad3d(_PadNd):
    """Extends the last three axes by repeating the edge's element."""

    _axes = 3
    _mode = "replicate"


class CircularPad1d(_PadNd):
    """Extends the last axis by wrapping around."""

    _axes = 1
    _mode = "circular"


class CircularPad2d(_PadNd):
    """Extends the last two axes by wrapping around."""

    _axes = 2
    _mode = "circular"


class CircularPad3d(_PadNd):
    """Extends the last three axes by wrapping around."""

    _axes = 3
    _mode = "circular"
