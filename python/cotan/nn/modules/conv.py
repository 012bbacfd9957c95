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
from cotan.nn.modules.lazy import _LazyLayer
from cotan.nn.modules.module import Module
from cotan.nn.modules.utils import _reverse_repeat_tuple, _single
from cotan.nn.parameter import Parameter, is_lazy

__all__ = [
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "LazyConv1d",
    "LazyConv2d",
    "LazyConv3d",
    "LazyConvTranspose1d",
    "LazyConvTranspose2d",
    "LazyConvTranspose3d",
]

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


class _LazyConv(_LazyLayer):
    def __init__(self, out_channels: int, kernel_size: Sizes, *args: Any, **kwargs: Any) -> None:
        super().__init__(0, out_channels, kernel_size, *args, **kwargs)

    def _adopt_sizes(self, input: Tensor) -> dict[str, tuple[int, ...]]:
        if not is_lazy(self.weight):
            channels = (
                self.weight.shape[0] if self.transposed else self.weight.shape[1] * self.groups
            )
        elif input.dim() - self._axes in (1, 2) and input.shape[-1 - self._axes] % self.groups == 0:
            channels = input.shape[-1 - self._axes]
        else:
            raise ct.ShapeError(
                f"{type(self).__name__} with groups={self.groups} cannot take {list(input.shape)}"
            )
        self.in_channels = channels
        return {"weight": self._weight_shape(), "bias": (self.out_channels,)}


class LazyConv1d(_LazyConv, Conv1d):
    """A `Conv1d` that takes `in_channels` from its first input."""

    cls_to_become = Conv1d


class LazyConv2d(_LazyConv, Conv2d):
    """A `Conv2d` that takes `in_channels` from its first input."""

    cls_to_become = Conv2d


class LazyConv3d(_LazyConv, Conv3d):
    """A `Conv3d` that takes `in_channels` from its first input."""

    cls_to_become = Conv3d


class LazyConvTranspose1d(_LazyConv, ConvTranspose1d):
    """A `ConvTranspose1d` that takes `in_channels` from its first input."""

    cls_to_become = ConvTranspose1d


class LazyConvTranspose2d(_LazyConv, ConvTranspose2d):
    """A `ConvTranspose2d` that takes `in_channels` from its first input."""

    cls_to_become = ConvTranspose2d


class LazyConvTranspose3d(_LazyConv, ConvTranspose3d):
    """A `ConvTranspose3d` that takes `in_channels` from its first input."""

    cls_to_become = ConvTranspose3d
