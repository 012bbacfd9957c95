"""What the layers with weights share."""

from __future__ import annotations

import math
from collections.abc import Sequence

import cotan as ct
from cotan.nn import init
from cotan.nn.modules.module import Module
from cotan.nn.parameter import Parameter

Device = ct.device | str | None


def empty_parameter(shape: Sequence[int], device: Device, dtype: ct.dtype | None) -> Parameter:
    """A parameter for `reset_parameters` to fill."""
    return Parameter(ct.empty(shape, device=device, dtype=dtype))


def reset_by_fan_in(weight: Parameter, bias: Parameter | None) -> None:
    """Draws both uniformly within 1 / sqrt(the number of inputs to each output)."""
    fan_in = math.prod(weight.shape[1:])
    bound = 1 / math.sqrt(fan_in) if fan_in else 0.0
    init.uniform_(weight, -bound, bound)
    if bias is not None:
        init.uniform_(bias, -bound, bound)


def register_affine(
    module: Module,
    shape: Sequence[int],
    weight: bool,
    bias: bool,
    device: Device,
    dtype: ct.dtype | None,
) -> None:
    """Gives a normalization layer its weight and its bias, or None for them."""
    for name, wanted in ("weight", weight), ("bias", weight and bias):
        module.register_parameter(name, empty_parameter(shape, device, dtype) if wanted else None)


def reset_affine(weight: Parameter | None, bias: Parameter | None) -> None:
    """Sets the weight to 1 and the bias to 0."""
    if weight is not None:
        init.ones_(weight)
    if bias is not None:
        init.zeros_(bias)
