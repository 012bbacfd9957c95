"""Pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cotan as ct
from cotan import Tensor
from cotan._C import ops
from cotan._spellings import accepts_spellings
from cotan.nn._arguments import OutputSize, Sizes, per_axis

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "fractional_max_pool2d",
    "fractional_max_pool3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
]


@accepts_spellings
def max_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """As `max_pool2d`, for signals [batch, channels, length]."""
    values, indices = ops.max_pool1d(input, kernel_size, stride, padding, dilation, ceil_mode)
    return (values, indices) if return_indices else values


@accepts_spellings
def max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The greatest value in each window. The stride defaults to the window's size.

    With `return_indices` it also returns each maximum's position in its flattened image.
    """
    values, indices = ops.max_pool2d(input, kernel_size, stride, padding, dilation, ceil_mode)
    return (values, indices) if return_indices else values


@accepts_spellings
def max_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """As `max_pool2d`, for volumes [batch, channels, depth, height, width]."""
    values, indices = ops.max_pool3d(input, kernel_size, stride, padding, dilation, ceil_mode)
    return (values, indices) if return_indices else values


def _kept(input: Tensor, size: Any) -> Any:
    """`size`, with the input's own in place of each None."""
    if isinstance(size, Sequence) and None in size and len(size) <= input.dim():
        return [old if new is None else new for new, old in zip(size, input.shape[-len(size) :])]
    return size


@accepts_spellings
def adaptive_avg_pool1d(input: Tensor, output_size: OutputSize) -> Tensor:
    """As `adaptive_avg_pool2d`, for signals [batch, channels, length]."""
    return ops.adaptive_avg_pool1d(input, _kept(input, output_size))


@accepts_spellings
def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Averages images down to `output_size`, whatever their size. A size of None is kept."""
    return ops.adaptive_avg_pool2d(input, _kept(input, output_size))


@accepts_spellings
def adaptive_avg_pool3d(input: Tensor, output_size: OutputSize) -> Tensor:
    """As `adaptive_avg_pool2d`, for volumes [batch, channels, depth, height, width]."""
    return ops.adaptive_avg_pool3d(input, _kept(input, output_size))


@accepts_spellings
def adaptive_max_pool1d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """As `adaptive_max_pool2d`, for signals [batch, channels, length]."""
    values, indices = ops.adaptive_max_pool1d(input, _kept(input, output_size))
    return (values, indices) if return_indices else values


@accepts_spellings
def adaptive_max_pool2d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """As `adaptive_avg_pool2d`, with the maxima, and with `return_indices` their positions."""
    values, indices = ops.adaptive_max_pool2d(input, _kept(input, output_size))
    return (values, indices) if return_indices else values


@accepts_spellings
def adaptive_max_pool3d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """As `adaptive_max_pool2d`, for volumes [batch, channels, depth, height, width]."""
    values, indices = ops.adaptive_max_pool3d(input, _kept(input, output_size))
    return (values, indices) if return_indices else values


def _unpool(
    axes: int,
    input: Tensor,
    indices: Tensor,
    window: tuple[Sizes, Sizes | None, Sizes],
    size: Sequence[int] | None,
) -> Tensor:
    caller = f"max_unpool{axes}d"
    kernel = per_axis(caller, "kernel_size", window[0], axes)
    stride = kernel if window[1] is None else per_axis(caller, "stride", window[1], axes)
    padding = per_axis(caller, "padding", window[2], axes)
    if input.dim() - axes not in (1, 2):
        raise ct.ShapeError(
            f"{caller}: the input must have {axes + 1} or {axes + 2} axes, "
            f"but it is {list(input.shape)}"
        )
    usual = [
        (count - 1) * step + taps - 2 * margin
        for count, step, taps, margin in zip(input.shape[-axes:], stride, kernel, padding)
    ]
    if size is None:
        return ops.max_unpool(input, indices, usual)
    if len(size) not in (axes, input.dim(), axes + 2) or any(
        abs(given - own) >= step for given, own, step in zip(size[-axes:], usual, stride)
    ):
        raise ct.ShapeError(
            f"{caller}: output_size must be less than the stride {list(stride)} away from "
            f"{usual}, not {list(size)}"
        )
    return ops.max_unpool(input, indices, size[-axes:])


@accepts_spellings
def max_unpool1d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """As `max_unpool2d`, for signals [batch, channels, length]."""
    return _unpool(1, input, indices, (kernel_size, stride, padding), output_size)


@accepts_spellings
def max_unpool2d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Zeros, with the maxima that `max_pool2d` found back at their `indices`."""
    return _unpool(2, input, indices, (kernel_size, stride, padding), output_size)


@accepts_spellings
def max_unpool3d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """As `max_unpool2d`, for volumes [batch, channels, depth, height, width]."""
    return _unpool(3, input, indices, (kernel_size, stride, padding), output_size)


def _fractional_plan(
    axes: int,
    input: Tensor,
    size: Sizes | None,
    ratio: float | Sequence[float] | None,
    samples: Tensor | None,
) -> tuple[Sizes, Tensor]:
    """The size of the result, and the shifts of the windows."""
    caller = f"fractional_max_pool{axes}d"
    if size is None:
        if ratio is None:
            raise ct.ArgumentError(f"{caller}: output_size or output_ratio is needed")
        ratios = ratio if isinstance(ratio, Sequence) else [ratio] * axes
        size = [int(old * share) for old, share in zip(input.shape[-axes:], ratios, strict=True)]
    if samples is None:
        batch_and_channels = (1, 1, *input.shape[:-axes])[-2:]
        samples = ct.rand(
            *batch_and_channels,
            axes,
            dtype=ct.promote_types(input.dtype, ct.float32),
            device=input.device,
        )
    return size, samples


@accepts_spellings
def fractional_max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    output_size: Sizes | None = None,
    output_ratio: float | Sequence[float] | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Any:
    """Max pooling with random strides, down to `output_size` or by `output_ratio`."""
    plan = _fractional_plan(2, input, output_size, output_ratio, _random_samples)
    values, indices = ops.fractional_max_pool2d(input, kernel_size, *plan)
    return (values, indices) if return_indices else values


@accepts_spellings
def fractional_max_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    output_size: Sizes | None = None,
    output_ratio: float | Sequence[float] | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Any:
    """As `fractional_max_pool2d`, for volumes [batch, channels, depth, height, width]."""
    plan = _fractional_plan(3, input, output_size, output_ratio, _random_samples)
    values, indices = ops.fractional_max_pool3d(input, kernel_size, *plan)
    return (values, indices) if return_indices else values
