"""Normalization layers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import cotan as ct
from cotan import Tensor
from cotan._C import ops
from cotan._spellings import accepts_spellings
from cotan.nn import init
from cotan.nn.modules._weighted import Device, empty_parameter
from cotan.nn.modules.module import Module
from cotan.nn.parameter import Parameter

__all__ = ["LayerNorm"]


class LayerNorm(Module):
    """Gives the last axes, whose sizes are `normalized_shape`, a mean of 0 and a variance of 1.

    With `elementwise_affine`, a learned weight and bias then scale and shift each element.
    """

    weight: Parameter | None
    bias: Parameter | None

    @accepts_spellings
    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Device = None,
        dtype: ct.dtype | None = None,
    ) -> None:
        super().__init__()
        shape = normalized_shape if isinstance(normalized_shape, Iterable) else [normalized_shape]
        self.normalized_shape = tuple(shape)
        self.eps = eps
        self.elementwise_affine = elementwise_affine
        for name, wanted in ("weight", elementwise_affine), ("bias", elementwise_affine and bias):
            self.register_parameter(name, empty_parameter(shape, device, dtype) if wanted else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Sets the weight to 1 and the bias to 0."""
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return ops.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        settings = self._settings("eps", "elementwise_affine")
        return f"{self.normalized_shape}, {settings}, bias={self.bias is not None}"
