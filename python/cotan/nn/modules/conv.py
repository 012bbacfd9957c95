"""Convolutions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cotan as ct
from cotan import Tensor
from cotan.nn import functional
from cotan.nn._arguments import Sizes, check_named_padding, per_axis
from cotan.nn._functional.conv import same_padding
from cotan.nn.modules._weighted import Device, empty_parameter, reset_by_fan_in
from cotan.nn.modules.module import Module
from cotan.nn.modules.utils import _reverse_repeat_tuple, _single
from cotan.nn.parameter import Parameter

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]

_PADDING_MODES = "zeros", "reflect", "replicate", "circular"
_PLAIN = functional.conv1d, functional.conv2d, functional.conv3d
_TRANSPOSED = functional.conv_transpose1d, functional.conv_transpose2d, functional.conv_transpose3d


class _ConvNd(Module):
    """The settings, the weight and the bias of any convolution. Sizes come as one for each axis."""

    bias: Parameter | None

    # For a layer that is unpickled from a file that lacks them.
    transposed = False
    output_padding: tuple[int, ...] = ()

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: tuple[int, ...],
        stride: tuple[int, ...],
        padding: tuple[int, ...] | str,
        dilation: tuple[int, ...],
        transposed: bool,
        output_padding: tuple[int, ...],
        groups: int,
        bias: bool,
        padding_mode: str,
        device: Device = None,
        dtype: ct.dtype | None = None,
    ) -> None:
        super().__init__()
        name, modes = type(self).__name__, _PADDING_MODES[: 1 if transposed else None]
        if padding_mode not in modes:
            raise ValueError(
                f"{name}: padding_mode must be one of {list(modes)}, not {padding_mode!r}"
            )
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(f"{name}: {groups=} must divide {in_channels=} and {out_channels=}")
        if isinstance(padding, str):
            check_named_padding(name, padding, stride)
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.kernel_size = kernel_size
        self.stride = stride
        self.padding = padding
        self.dilation = dilation
        self.transposed = transposed
        self.output_padding = output_padding
        self.groups = groups
        self.padding_mode = padding_mode
        self.weight = empty_parameter(self._weight_shape(), device, dtype)
        offsets = empty_parameter((out_channels,), device, dtype) if bias else None
        self.register_parameter("bias", offsets)
        self.reset_parameters()

    def _per_axis(self, axes: int, **sizes: Sizes | str) -> dict[str, Any]:
        return {
            name: size if isinstance(size, str) else per_axis(type(self).__name__, name, size, axes)
            for name, size in sizes.items()
        }

    def _weight_shape(self) -> tuple[int, ...]:
        if self.transposed:
            return self.in_channels, self.out_channels // self.groups, *self.kernel_size
        return self.out_channels, self.in_channels // self.groups, *self.kernel_size

    def reset_parameters(self) -> None:
        """Draws the weight and the bias uniformly within 1 / sqrt(the size of one filter)."""
        reset_by_fan_in(self.weight, self.bias)

    def extra_repr(self) -> str:
        defaults = {"padding": 0, "dilation": 1, "output_padding": 0}
        changed = [
            name for name, usual in defaults.items() if set(_single(getattr(self, name))) - {usual}
        ]
        settings = self._settings(
            "kernel_size", "stride", *changed, *["groups"] * (self.groups != 1)
        )
        bias = ", bias=False" if self.bias is None else ""
        mode = "" if self.padding_mode == "zeros" else f", padding_mode={self.padding_mode}"
        return f"{self.in_channels}, {self.out_channels}, {settings}{bias}{mode}"


class _PlainConv(_ConvNd):
    _axes: int

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: ct.dtype | None = None,
    ) -> None:
        sizes = self._per_axis(
            self._axes,
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            dilation=dilation,
            output_padding=0,
        )
        super().__init__(
            in_channels,
            out_channels,
            **sizes,
            transposed=False,
            groups=groups,
            bias=bias,
            padding_mode=padding_mode,
            device=device,
            dtype=dtype,
        )

    def _pad_amounts(self) -> Sequence[int]:
        if self.padding == "same":
            return same_padding(self.kernel_size, self.dilation)
        return () if isinstance(self.padding, str) else _reverse_repeat_tuple(self.padding, 2)

    @property
    def _reversed_padding_repeated_twice(self) -> Sequence[int]:
        """The name by which subclasses written for PyTorch know the amounts."""
        return self._pad_amounts()

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding: Sizes | str = self.padding
        if self.padding_mode != "zeros":
            mode: Any = self.padding_mode
            input, padding = functional.pad(input, self._pad_amounts(), mode), 0
        return _PLAIN[self._axes - 1](
            input, weight, bias, self.stride, padding, self.dilation, self.groups
        )

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class Conv1d(_PlainConv):
    """As `Conv2d`, for signals [batch, in_channels, length]."""

    _axes = 1


class Conv2d(_PlainConv):
    """Correlates images [batch, in_channels, height, width], or one image, with learned filters.

    Sizes are one number, or a height and a width. `padding` may also be "same" or "valid", and
    `padding_mode` is "zeros", "reflect", "replicate" or "circular". With `groups`, each share of
    the output channels sees only its share of the input channels.
    """

    _axes = 2


class Conv3d(_PlainConv):
    """As `Conv2d`, for volumes [batch, in_channels, depth, height, width]."""

    _axes = 3


class _ConvTransposeNd(_ConvNd):
    _axes: int
    padding: tuple[int, ...]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: ct.dtype | None = None,
    ) -> None:
        if isinstance(padding, str):
            raise ValueError(f"{type(self).__name__}: padding must be numbers, not {padding!r}")
        sizes = self._per_axis(
            self._axes,
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            dilation=dilation,
            output_padding=output_padding,
        )
        super().__init__(
            in_channels,
            out_channels,
            **sizes,
            transposed=True,
            groups=groups,
            bias=bias,
            padding_mode=padding_mode,
            device=device,
            dtype=dtype,
        )

    def _output_padding(
        self,
        input: Tensor,
        output_size: Sequence[int] | None,
        stride: Sequence[int],
        padding: Sequence[int],
        kernel_size: Sequence[int],
        num_spatial_dims: int,
        dilation: Sequence[int] | None = None,
    ) -> Sequence[int]:
        """The output padding that gives `output_size`. Subclasses written for PyTorch call this."""
        if output_size is None:
            return self.output_padding
        axes = num_spatial_dims
        window = zip(input.shape[-axes:], stride, padding, kernel_size, dilation or [1] * axes)
        least = [
            (size - 1) * step - 2 * pad + gap * (taps - 1) + 1
            for size, step, pad, taps, gap in window
        ]
        extra = [wanted - size for wanted, size in zip(output_size[-axes:], least)]
        if len(output_size) not in (axes, input.dim()) or not all(
            0 <= more < step for more, step in zip(extra, stride)
        ):
            most = [size + step - 1 for size, step in zip(least, stride)]
            raise ct.ShapeError(
                f"{type(self).__name__}: an input of {list(input.shape)} gives sizes from "
                f"{least} to {most}, not {list(output_size)}"
            )
        return extra

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        stride, padding, dilation = self.stride, self.padding, self.dilation
        extra = self._output_padding(
            input, output_size, stride, padding, self.kernel_size, self._axes, dilation
        )
        return _TRANSPOSED[self._axes - 1](
            input, self.weight, self.bias, stride, padding, extra, self.groups, dilation
        )


class ConvTranspose1d(_ConvTransposeNd):
    """As `ConvTranspose2d`, for signals [batch, in_channels, length]."""

    _axes = 1


class ConvTranspose2d(_ConvTransposeNd):
    """The adjoint of `Conv2d` with the same settings: a stride makes the image larger.

    Several sizes convolve to the same one, so `output_padding` says how far to go beyond the least
    of them. A call may give `output_size` instead.
    """

    _axes = 2


class ConvTranspose3d(_ConvTransposeNd):
    """As `ConvTranspose2d`, for volumes [batch, in_channels, depth, height, width]."""

    _axes = 3
