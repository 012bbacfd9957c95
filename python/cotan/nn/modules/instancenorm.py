"""Instance normalization."""

from __future__ import annotations

import cotan as ct
from cotan import Tensor
from cotan._C import ops
from cotan._spellings import accepts_spellings
from cotan.nn.modules._weighted import Device
from cotan.nn.modules.batchnorm import _LazyNorm, _NormBase

__all__ = [
    "InstanceNorm1d",
    "InstanceNorm2d",
    "InstanceNorm3d",
    "LazyInstanceNorm1d",
    "LazyInstanceNorm2d",
    "LazyInstanceNorm3d",
]


class _InstanceNorm(_NormBase):
    @accepts_spellings
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Device = None,
        dtype: ct.dtype | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        is_one_sample = input.dim() == self._ranks[0]
        output = ops.instance_norm(
            input.unsqueeze(0) if is_one_sample else input,
            self.weight,
            self.bias,
            self.running_mean,
            self.running_var,
            self.training or not self.track_running_stats,
            self.momentum or 0.0,
            self.eps,
        )
        return output.squeeze(0) if is_one_sample else output


class InstanceNorm1d(_InstanceNorm):
    """Normalizes each channel of each sample of [batch, channels, length], or of one sample.

    With `track_running_stats`, eval mode uses the running statistics, as `BatchNorm1d` does.
    """

    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """As `InstanceNorm1d`, for images."""

    _ranks = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """As `InstanceNorm1d`, for volumes."""

    _ranks = (4, 5)


class _LazyInstanceNorm(_LazyNorm):
    def _channel_axis(self) -> int:
        rank_of_one_sample: int = self._ranks[0]
        return -rank_of_one_sample


class LazyInstanceNorm1d(_LazyInstanceNorm, InstanceNorm1d):
    """An `InstanceNorm1d` that takes `num_features` from its first input."""

    cls_to_become = InstanceNorm1d


class LazyInstanceNorm2d(_LazyInstanceNorm, InstanceNorm2d):
    """An `InstanceNorm2d` that takes `num_features` from its first input."""

    cls_to_become = InstanceNorm2d


class LazyInstanceNorm3d(_LazyInstanceNorm, InstanceNorm3d):
    """An `InstanceNorm3d` that takes `num_features` from its first input."""

    cls_to_become = InstanceNorm3d
