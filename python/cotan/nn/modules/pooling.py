"""Pooling. Each layer takes a batch, or one sample."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cotan import Tensor
from cotan.nn import functional
from cotan.nn._arguments import OutputSize, Sizes, per_axis
from cotan.nn.modules.module import Module

__all__ = [
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "FractionalMaxPool2d",
    "FractionalMaxPool3d",
    "LPPool1d",
    "LPPool2d",
    "LPPool3d",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "MaxUnpool1d",
    "MaxUnpool2d",
    "MaxUnpool3d",
]


class _MaxPoolNd(Module):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = kernel_size if stride is None else stride
        self.padding = padding
        self.dilation = dilation
        self.return_indices = return_indices
        self.ceil_mode = ceil_mode

    def extra_repr(self) -> str:
        return self._settings("kernel_size", "stride", "padding", "dilation", "ceil_mode")


class MaxPool1d(_MaxPoolNd):
    """As `MaxPool2d`, for signals [batch, channels, length]."""

    def forward(self, input: Tensor) -> Any:
        window = self.kernel_size, self.stride, self.padding, self.dilation
        return functional.max_pool1d(input, *window, self.ceil_mode, self.return_indices)


class MaxPool2d(_MaxPoolNd):
    """The greatest value in each window. The stride defaults to the window's size.

    With `return_indices` it also returns each maximum's position in its flattened image. With
    `ceil_mode` a last window may hang over the edge.
    """

    def forward(self, input: Tensor) -> Any:
        window = self.kernel_size, self.stride, self.padding, self.dilation
        return functional.max_pool2d(input, *window, self.ceil_mode, self.return_indices)


class MaxPool3d(_MaxPoolNd):
    """As `MaxPool2d`, for volumes [batch, channels, depth, height, width]."""

    def forward(self, input: Tensor) -> Any:
        window = self.kernel_size, self.stride, self.padding, self.dilation
        return functional.max_pool3d(input, *window, self.ceil_mode, self.return_indices)


class _MaxUnpoolNd(Module):
    _axes: int

    def __init__(self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0) -> None:
        super().__init__()
        name = type(self).__name__
        self.kernel_size = per_axis(name, "kernel_size", kernel_size, self._axes)
        self.stride = per_axis(
            name, "stride", kernel_size if stride is None else stride, self._axes
        )
        self.padding = per_axis(name, "padding", padding, self._axes)

    def extra_repr(self) -> str:
        return self._settings("kernel_size", "stride", "padding")


class MaxUnpool1d(_MaxUnpoolNd):
    """As `MaxUnpool2d`, for signals [batch, channels, length]."""

    _axes = 1

    def forward(
        self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None
    ) -> Tensor:
        window = self.kernel_size, self.stride, self.padding
        return functional.max_unpool1d(input, indices, *window, output_size)


class MaxUnpool2d(_MaxUnpoolNd):
    """Zeros, with the maxima that `MaxPool2d` found back at their `indices`."""

    _axes = 2

    def forward(
        self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None
    ) -> Tensor:
        window = self.kernel_size, self.stride, self.padding
        return functional.max_unpool2d(input, indices, *window, output_size)


class MaxUnpool3d(_MaxUnpoolNd):
    """As `MaxUnpool2d`, for volumes [batch, channels, depth, height, width]."""

    _axes = 3

    def forward(
        self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None
    ) -> Tensor:
        window = self.kernel_size, self.stride, self.padding
        return functional.max_unpool3d(input, indices, *window, output_size)


class _AvgPoolNd(Module):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = kernel_size if stride is None else stride
        self.padding = padding
        self.ceil_mode = ceil_mode
        self.count_include_pad = count_include_pad
        self.divisor_override = divisor_override

    def extra_repr(self) -> str:
        return self._settings("kernel_size", "stride", "padding")


class AvgPool1d(_AvgPoolNd):
    """As `AvgPool2d`, for signals [batch, channels, length]."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode, count_include_pad)

    def forward(self, input: Tensor) -> Tensor:
        window = self.kernel_size, self.stride, self.padding, self.ceil_mode
        return functional.avg_pool1d(input, *window, self.count_include_pad)


class AvgPool2d(_AvgPoolNd):
    """The mean of each window. The stride defaults to the window's size.

    The padding counts as zeros, or not at all without `count_include_pad`. `divisor_override`
    replaces the number of elements. With `ceil_mode` a last window may hang over the edge.
    """

    def forward(self, input: Tensor) -> Tensor:
        window = self.kernel_size, self.stride, self.padding, self.ceil_mode
        return functional.avg_pool2d(input, *window, self.count_include_pad, self.divisor_override)


class AvgPool3d(_AvgPoolNd):
    """As `AvgPool2d`, for volumes [batch, channels, depth, height, width]."""

    def forward(self, input: Tensor) -> Tensor:
        window = self.kernel_size, self.stride, self.padding, self.ceil_mode
        return functional.avg_pool3d(input, *window, self.count_include_pad, self.divisor_override)


class _LPPoolNd(Module):
    def __init__(
        self,
        norm_type: float,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.norm_type = norm_type
        self.kernel_size = kernel_size
        self.stride = stride
        self.ceil_mode = ceil_mode

    def extra_repr(self) -> str:
        return self._settings("norm_type", "kernel_size", "stride", "ceil_mode")


class LPPool1d(_LPPoolNd):
    """As `LPPool2d`, for signals [batch, channels, length]."""

    def forward(self, input: Tensor) -> Tensor:
        window = self.kernel_size, self.stride, self.ceil_mode
        return functional.lp_pool1d(input, self.norm_type, *window)


class LPPool2d(_LPPoolNd):
    """The p-th root of the sum of each window's p-th powers, where p is `norm_type`."""

    def forward(self, input: Tensor) -> Tensor:
        window = self.kernel_size, self.stride, self.ceil_mode
        return functional.lp_pool2d(input, self.norm_type, *window)


class LPPool3d(_LPPoolNd):
    """As `LPPool2d`, for volumes [batch, channels, depth, height, width]."""

    def forward(self, input: Tensor) -> Tensor:
        window = self.kernel_size, self.stride, self.ceil_mode
        return functional.lp_pool3d(input, self.norm_type, *window)


class _AdaptiveAvgPoolNd(Module):
    def __init__(self, output_size: OutputSize) -> None:
        super().__init__()
        self.output_size = output_size

    def extra_repr(self) -> str:
        return self._settings("output_size")


class AdaptiveAvgPool1d(_AdaptiveAvgPoolNd):
    """As `AdaptiveAvgPool2d`, for signals [batch, channels, length]."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.adaptive_avg_pool1d(input, self.output_size)


class AdaptiveAvgPool2d(_AdaptiveAvgPoolNd):
    """Averages images down to `output_size`, whatever their size. A size of None is kept."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.adaptive_avg_pool2d(input, self.output_size)


class AdaptiveAvgPool3d(_AdaptiveAvgPoolNd):
    """As `AdaptiveAvgPool2d`, for volumes [batch, channels, depth, height, width]."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.adaptive_avg_pool3d(input, self.output_size)


class _AdaptiveMaxPoolNd(Module):
    def __init__(self, output_size: OutputSize, return_indices: bool = False) -> None:
        super().__init__()
        self.output_size = output_size
        self.return_indices = return_indices

    def extra_repr(self) -> str:
        return self._settings("output_size")


class AdaptiveMaxPool1d(_AdaptiveMaxPoolNd):
    """As `AdaptiveMaxPool2d`, for signals [batch, channels, length]."""

    def forward(self, input: Tensor) -> Any:
        return functional.adaptive_max_pool1d(input, self.output_size, self.return_indices)


class AdaptiveMaxPool2d(_AdaptiveMaxPoolNd):
    """As `AdaptiveAvgPool2d`, with the maxima, and with `return_indices` their positions."""

    def forward(self, input: Tensor) -> Any:
        return functional.adaptive_max_pool2d(input, self.output_size, self.return_indices)


class AdaptiveMaxPool3d(_AdaptiveMaxPoolNd):
    """As `AdaptiveMaxPool2d`, for volumes [batch, channels, depth, height, width]."""

    def forward(self, input: Tensor) -> Any:
        return functional.adaptive_max_pool3d(input, self.output_size, self.return_indices)


class _FractionalMaxPoolNd(Module):
    def __init__(
        self,
        kernel_size: Sizes,
        output_size: Sizes | None = None,
        output_ratio: float | Sequence[float] | None = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> None:
        super().__init__()
        if (output_size is None) == (output_ratio is None):
            raise ValueError(
                f"{type(self).__name__}: exactly one of output_size and output_ratio is needed"
            )
        self.kernel_size = kernel_size
        self.output_size = output_size
        self.output_ratio = output_ratio
        self.return_indices = return_indices
        self.register_buffer("_random_samples", _random_samples)


class FractionalMaxPool2d(_FractionalMaxPoolNd):
    """Max pooling with random strides, down to `output_size` or by `output_ratio`."""

    def forward(self, input: Tensor) -> Any:
        sizes = self.kernel_size, self.output_size, self.output_ratio
        return functional.fractional_max_pool2d(
            input, *sizes, self.return_indices, self._random_samples
        )


class FractionalMaxPool3d(_FractionalMaxPoolNd):
    """As `FractionalMaxPool2d`, for volumes [batch, channels, depth, height, width]."""

    def forward(self, input: Tensor) -> Any:
        sizes = self.kernel_size, self.output_size, self.output_ratio
        return functional.fractional_max_pool3d(
            input, *sizes, self.return_indices, self._random_samples
        )
