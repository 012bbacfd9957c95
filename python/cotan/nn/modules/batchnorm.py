"""Batch normalization."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

import cotan as ct
from cotan import Tensor
from cotan._C import ops
from cotan._spellings import accepts_spellings
from cotan.nn.modules._weighted import Device, register_affine, reset_affine
from cotan.nn.modules.lazy import _LazyLayer
from cotan.nn.modules.module import Module
from cotan.nn.parameter import Parameter

if TYPE_CHECKING:
    from cotan.distributed import ProcessGroup

__all__ = [
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "LazyBatchNorm1d",
    "LazyBatchNorm2d",
    "LazyBatchNorm3d",
    "SyncBatchNorm",
]


class _NormBase(Module):
    """A weight and a bias for each channel, and running statistics."""

    weight: Parameter | None
    bias: Parameter | None
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    _optional_state = ("num_batches_tracked",)  # which many published checkpoints lack
    _ranks: ClassVar[tuple[int, ...]] = ()

    @accepts_spellings
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Device = None,
        dtype: ct.dtype | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_features = num_features
        self.eps = eps
        self.momentum = momentum
        self.affine = affine
        self.track_running_stats = track_running_stats
        register_affine(self, (num_features,), affine, bias, device, dtype)
        buffers = {
            "running_mean": ct.zeros(num_features, device=device, dtype=dtype),
            "running_var": ct.ones(num_features, device=device, dtype=dtype),
            "num_batches_tracked": ct.zeros((), device=device, dtype=ct.int64),
        }
        for name, start in buffers.items():
            self.register_buffer(name, start if track_running_stats else None)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        """Forgets the batches that it has seen."""
        starts = (self.running_mean, 0), (self.running_var, 1), (self.num_batches_tracked, 0)
        for buffer, start in starts:
            if buffer is not None:
                buffer.fill_(start)

    def reset_parameters(self) -> None:
        """Sets the weight to 1 and the bias to 0, and forgets the batches that it has seen."""
        self.reset_running_stats()
        reset_affine(self.weight, self.bias)

    def _check_input_dim(self, input: Tensor) -> None:
        if self._ranks and input.dim() not in self._ranks:
            raise ct.ShapeError(
                f"{type(self).__name__}: the input must have "
                f"{' or '.join(map(str, self._ranks))} axes, but it is {list(input.shape)}"
            )

    def extra_repr(self) -> str:
        return (
            f"{self.num_features}, {self._settings('eps', 'momentum', 'affine')}, "
            f"bias={self.bias is not None}, {self._settings('track_running_stats')}"
        )


class _BatchNorm(_NormBase):
    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        mean, variance, count = self.running_mean, self.running_var, self.num_batches_tracked
        if self.training and not self.track_running_stats:
            mean = variance = count = None
        momentum: float | Tensor = self.momentum or 0.0
        if self.momentum is None and count is not None:
            momentum = (count + 1).double().reciprocal()
        measures = self.training or mean is None
        output = ops.batch_norm(
            input, self.weight, self.bias, mean, variance, measures, momentum, self.eps
        )
        if self.training and count is not None:
            count.add_(1)
        return output


class BatchNorm1d(_BatchNorm):
    """Normalizes each channel of [batch, channels] or [batch, channels, length].

    In training it uses the batch's mean and variance, and moves its running ones towards them by
    `momentum`; None averages all batches alike. In eval mode it uses the running ones, if it tracks
    them. With `affine`, a learned weight and bias then scale and shift each channel.
    """

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """As `BatchNorm1d`, for images [batch, channels, height, width]."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """As `BatchNorm1d`, for volumes [batch, channels, depth, height, width]."""

    _ranks = (5,)


class SyncBatchNorm(_BatchNorm):
    """As `BatchNorm1d`, for any number of axes, over the batches of all ranks joined.

    In training its forward and backward passes are collectives, so all ranks must run it alike.
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: ProcessGroup | None = None,
        device: Device = None,
        dtype: ct.dtype | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )
        self.process_group = process_group

    def forward(self, input: Tensor) -> Tensor:
        group = self.process_group or ct.distributed.group.WORLD
        if not self.training or group is None or group.size() == 1:
            return super().forward(input)
        from cotan.distributed._batch_norm import normalize

        count = self.num_batches_tracked if self.track_running_stats else None
        running = () if count is None else (self.running_mean, self.running_var, count)
        return normalize(input, self.weight, self.bias, running, self.momentum, self.eps, group)

    @classmethod
    def convert_sync_batchnorm(
        cls, module: Module, process_group: ProcessGroup | None = None
    ) -> Module:
        """Replaces each batch norm in `module`, or `module` itself, by one of these."""
        if not isinstance(module, _BatchNorm):
            for name, child in list(module._modules.items()):
                if child is not None:
                    module.add_module(name, cls.convert_sync_batchnorm(child, process_group))
            return module
        settings = module.eps, module.momentum, module.affine, module.track_running_stats
        twin = cls(module.num_features, *settings, process_group).train(module.training)
        for name in "weight", "bias", "running_mean", "running_var", "num_batches_tracked":
            setattr(twin, name, getattr(module, name))
        return twin


class _LazyNorm(_LazyLayer):
    def __init__(
        self,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(0, eps, momentum, affine, track_running_stats, *args, **kwargs)

    def _channel_axis(self) -> int:
        return 1

    def _adopt_sizes(self, input: Tensor) -> dict[str, tuple[int, ...]]:
        self._check_input_dim(input)
        self.num_features = input.shape[self._channel_axis()]
        return {name: (self.num_features,) for name, _ in self._saved_tensors()}


class LazyBatchNorm1d(_LazyNorm, BatchNorm1d):
    """A `BatchNorm1d` that takes `num_features` from its first input."""

    cls_to_become = BatchNorm1d


class LazyBatchNorm2d(_LazyNorm, BatchNorm2d):
    """A `BatchNorm2d` that takes `num_features` from its first input."""

    cls_to_become = BatchNorm2d


class LazyBatchNorm3d(_LazyNorm, BatchNorm3d):
    """A `BatchNorm3d` that takes `num_features` from its first input."""

    cls_to_become = BatchNorm3d
