"""Batch normalization over the batches of all ranks joined."""

from __future__ import annotations

from typing import Any

import cotan as ct
from cotan import Tensor
from cotan._C import _distributed as native
from cotan._C import is_tracing, trace_effect
from cotan.distributed._collectives import ReduceOp
from cotan.distributed._groups import ProcessGroup


class _Sum(ct.autograd.Function):
    """A sum over the ranks. Each rank's loss depends on it, so its derivative is one too."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, group: ProcessGroup, is_in_pass: bool) -> Tensor:
        ctx.group, total = group, x.clone()
        handle = group._side_handle if is_in_pass else group._handle
        native.wait(native.all_reduce(handle, total, ReduceOp.SUM.value))
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _Sum.apply(grad, ctx.group, True), None, None


def _refuse_one_value(counts: tuple[Tensor, ...]) -> None:
    if counts[0].item() == 1:
        raise ct.ShapeError(
            "SyncBatchNorm: training needs more than 1 value per channel, "
            "but the ranks' inputs together have 1"
        )


def normalize(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running: tuple[Any, ...],
    momentum: float | None,
    eps: float,
    group: ProcessGroup,
) -> Tensor:
    """`running` is empty, or has the running mean and variance and their count of batches."""
    if input.dim() < 2 or not input.is_floating_point():
        raise ct.ShapeError(
            "SyncBatchNorm: the input must be floats of [batch, channels, ...], "
            f"but it is {input.dtype} {list(input.shape)}"
        )
    x = input.to(ct.promote_types(input.dtype, ct.float32))
    axes, along = [0, *range(2, x.dim())], [-1, *[1] * (x.dim() - 2)]
    own_count = x[:, :1].numel()
    is_in_pass = native.is_averaging()  # a checkpointed layer runs again there
    sums = _Sum.apply(ct.cat([x.sum(axes), x.new_full((1,), own_count)]), group, is_in_pass)
    count = sums[-1].detach()
    if own_count <= 1 and is_tracing():
        trace_effect("check_batch", _refuse_one_value, [count])
    elif own_count <= 1:
        _refuse_one_value((count,))
    divisor = count.clamp(min=1)
    mean = sums[:-1] / divisor
    centered = x - mean.view(along)
    variance = _Sum.apply(centered.square().sum(axes), group, is_in_pass) / divisor
    if running:
        with ct.no_grad():
            running[2].add_(1)
            step = running[2].to(x.dtype).reciprocal() if momentum is None else momentum
            for old, new in zip(running, (mean, variance * count / (count - 1))):
                old.copy_(ct.where(count > 1, old + step * (new - old), old))
    scale = (variance + eps).rsqrt()
    output = centered * (scale if weight is None else scale * weight).view(along)
    result: Tensor = (output if bias is None else output + bias.view(along)).to(input.dtype)
    return result
