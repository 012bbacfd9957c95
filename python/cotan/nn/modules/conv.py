"""Convolutions."""

from __future__ import annotations

import cotan as ct
from cotan import Tensor
from cotan.nn import functional
from cotan.nn._arguments import Pair, check_named_padding, pair, refuse
from cotan.nn.modules._weighted import Device, empty_parameter, reset_by_fan_in
from cotan.nn.modules.module import Module
from cotan.nn.parameter import Parameter

__all__ = ["Conv2d"]


class Conv2d(Module):
    """Correlates images [batch, in_channels, height, width], or one image, with learned filters.

    Sizes are one number, or a height and a width. `padding` may also be "same" or "valid". With
    `groups`, each share of the output channels sees only its share of the input channels.
    """

    bias: Parameter | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Pair | str = 0,
        dilation: Pair = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: ct.dtype | None = None,
    ) -> None:
        super().__init__()
        if padding_mode != "zeros":
            refuse("Conv2d", padding_mode=padding_mode)
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(f"Conv2d: {groups=} must divide {in_channels=} and {out_channels=}")
        if isinstance(padding, str):
            check_named_padding("Conv2d", padding, stride)
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.kernel_size = pair("Conv2d", "kernel_size", kernel_size)
        self.stride = pair("Conv2d", "stride", stride)
        self.padding = padding if isinstance(padding, str) else pair("Conv2d", "padding", padding)
        self.dilation = pair("Conv2d", "dilation", dilation)
        self.groups = groups
        self.padding_mode = padding_mode
        shape = (out_channels, in_channels // groups, *self.kernel_size)
        self.weight = empty_parameter(shape, device, dtype)
        offsets = empty_parameter((out_channels,), device, dtype) if bias else None
        self.register_parameter("bias", offsets)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws the weight and the bias uniformly within 1 / sqrt(the size of one filter)."""
        reset_by_fan_in(self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return functional.conv2d(
            input, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups
        )

    def extra_repr(self) -> str:
        defaults = {"padding": (0, 0), "dilation": (1, 1), "groups": 1}
        changed = [name for name, default in defaults.items() if getattr(self, name) != default]
        settings = self._settings("kernel_size", "stride", *changed)
        bias = ", bias=False" if self.bias is None else ""
        return f"{self.in_channels}, {self.out_channels}, {settings}{bias}"
