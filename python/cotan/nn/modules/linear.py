"""Fully connected layers."""

from __future__ import annotations

import math
from typing import Any

import cotan as ct
from cotan import Tensor
from cotan._C import ops
from cotan.nn import init
from cotan.nn.modules._weighted import Device, empty_parameter, reset_by_fan_in
from cotan.nn.modules.lazy import _LazyLayer
from cotan.nn.modules.module import Module
from cotan.nn.parameter import Parameter, is_lazy

__all__ = ["Bilinear", "Identity", "LazyLinear", "Linear"]


class Identity(Module):
    """Returns its input. It takes and ignores any settings, so it can stand in for any layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Tensor) -> Tensor:
        return input


class Linear(Module):
    """x @ weight.T + bias, from [..., in_features] to [..., out_features]."""

    bias: Parameter | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Device = None,
        dtype: ct.dtype | None = None,
    ) -> None:
        super().__init__()
        self.in_features = in_features
        self.out_features = out_features
        self.weight = empty_parameter((out_features, in_features), device, dtype)
        offsets = empty_parameter((out_features,), device, dtype) if bias else None
        self.register_parameter("bias", offsets)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws the weight and the bias uniformly within 1 / sqrt(in_features)."""
        reset_by_fan_in(self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return ops.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{self._settings('in_features', 'out_features')}, bias={self.bias is not None}"


class NonDynamicallyQuantizableLinear(Linear):
    """A plain `Linear`, under the name that PyTorch gives attention's output projection."""


class Bilinear(Module):
    """Output k is input1 @ weight[k] @ input2 + bias[k], for each pair of vectors."""

    bias: Parameter | None

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: Device = None,
        dtype: ct.dtype | None = None,
    ) -> None:
        super().__init__()
        self.in1_features = in1_features
        self.in2_features = in2_features
        self.out_features = out_features
        self.weight = empty_parameter((out_features, in1_features, in2_features), device, dtype)
        offsets = empty_parameter((out_features,), device, dtype) if bias else None
        self.register_parameter("bias", offsets)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws the weight and the bias uniformly within 1 / sqrt(in1_features)."""
        bound = 1 / math.sqrt(max(self.in1_features, 1))
        init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            init.uniform_(self.bias, -bound, bound)

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return ops.bilinear(input1, input2, self.weight, self.bias)

    def extra_repr(self) -> str:
        sizes = self._settings("in1_features", "in2_features", "out_features")
        return f"{sizes}, bias={self.bias is not None}"


class LazyLinear(_LazyLayer, Linear):
    """A `Linear` that takes `in_features` from its first input."""

    cls_to_become = Linear

    def __init__(
        self,
        out_features: int,
        bias: bool = True,
        device: Device = None,
        dtype: ct.dtype | None = None,
    ) -> None:
        super().__init__(0, out_features, bias, device, dtype)

    def _adopt_sizes(self, input: Tensor) -> dict[str, tuple[int, ...]]:
        self.in_features = (input if is_lazy(self.weight) else self.weight).shape[-1]
        return {"weight": (self.out_features, self.in_features), "bias": (self.out_features,)}
