"""Batch normalization over the batches of all ranks joined."""

from __future__ import annotations

from typing import Any

import cotan as ct
from cotan import Tensor
from cotan.distributed._collectives import all_reduce
from cotan.distributed._groups import ProcessGroup


class _Sum(ct.autograd.Function):
    """A sum over the ranks. Each rank's loss depends on it, so its derivative is one too."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, group: ProcessGroup) -> Tensor:
        ctx.group, total = group, x.clone()
        all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _Sum.apply(grad, ctx.group), None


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
    sums = _Sum.apply(ct.cat([x.sum(axes), x.new_full((1,), x[:, :1].numel())]), group)
    count = sums[-1].detach()
    mean = sums[:-1] / count
    centered = x - mean.view(along)
    variance = _Sum.apply(centered.square().sum(axes), group) / count
    if running:
        with ct.no_grad():
            running[2].add_(1)
            step = running[2].to(x.dtype).reciprocal() if momentum is None else momentum
            for old, new in zip(running, (mean, variance * count / (count - 1))):
                old.copy_(old + step * (new - old))
    scale = (variance + eps).rsqrt()
    output = centered * (scale if weight is None else scale * weight).view(along)
    result: Tensor = (output if bias is None else output + bias.view(along)).to(input.dtype)
    return result
