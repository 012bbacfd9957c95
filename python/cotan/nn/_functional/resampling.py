"""Resizing, padding, and other ways to move pixels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from cotan import ArgumentError, ShapeError, Tensor
from cotan._C import ops
from cotan._spellings import accepts_spellings
from cotan.nn._arguments import Sizes, per_axis

__all__ = [
    "interpolate",
    "upsample",
    "upsample_bilinear",
    "upsample_nearest",
]


Scales = float | Sequence[float]

# The op's filter for each mode, and the numbers of spatial axes that the mode takes.
_MODES: dict[str, tuple[Any, tuple[int, ...]]] = {
    "nearest": ("nearest", (1, 2, 3)),
    "nearest-exact": ("exact", (1, 2, 3)),
    "area": (None, (1, 2, 3)),
    "linear": ("linear", (1,)),
    "bilinear": ("linear", (2,)),
    "trilinear": ("linear", (3,)),
    "bicubic": ("cubic", (2,)),
    "lanczos": ("lanczos", (2,)),
}
_AVERAGES = ops.adaptive_avg_pool1d, ops.adaptive_avg_pool2d, ops.adaptive_avg_pool3d


def _scales(scale_factor: Scales, axes: int) -> list[float]:
    scales = list(scale_factor) if isinstance(scale_factor, Sequence) else [scale_factor] * axes
    if len(scales) != axes or not all(0 < scale < math.inf for scale in scales):
        raise ArgumentError(
            f"interpolate: scale_factor must be a positive number, or one for each of the {axes} "
            f"spatial axes, not {scale_factor!r}"
        )
    return [float(scale) for scale in scales]


@accepts_spellings
def interpolate(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: Scales | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resizes the axes after the batch and the channels, to `size` or by `scale_factor`.

    The modes are "nearest", "nearest-exact" and "area"; "linear" for signals; "bilinear", "bicubic"
    and "lanczos" for images; and "trilinear" for volumes. `align_corners` maps the centres of the
    corner pixels onto each other. `antialias` widens the filter where it shrinks an axis. With
    `recompute_scale_factor`, the pixels are spaced by the rounded size and not by the factor.
    """
    if mode not in _MODES:
        raise ArgumentError(f"interpolate: mode must be one of {', '.join(_MODES)}, not {mode!r}")
    kind, axis_counts = _MODES[mode]
    axes = input.dim() - 2
    if axes not in axis_counts:
        raise ShapeError(
            f"interpolate: the mode {mode!r} takes a batch, channels and "
            f"{' or '.join(map(str, axis_counts))} more axes, but the input is {list(input.shape)}"
        )
    if kind in ("nearest", "exact", None) and (align_corners is not None or antialias):
        raise ArgumentError(f"interpolate: the mode {mode!r} takes no align_corners or antialias")
    scales: list[float] = []
    if size is not None and scale_factor is None:
        sizes = per_axis("interpolate", "size", size, axes)
    elif size is None and scale_factor is not None:
        scales = _scales(scale_factor, axes)
        sizes = tuple(math.floor(old * scale) for old, scale in zip(input.shape[2:], scales))
    else:
        raise ArgumentError("interpolate: exactly one of size and scale_factor is needed")
    if kind is None:
        return _AVERAGES[axes - 1](input, sizes)
    spacing = [] if recompute_scale_factor else scales
    return ops.interpolate(input, sizes, kind, bool(align_corners), antialias, *spacing)


@accepts_spellings
def upsample(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: Scales | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """An older name for `interpolate`."""
    return interpolate(input, size, scale_factor, mode, align_corners)


@accepts_spellings
def upsample_nearest(
    input: Tensor, size: Sizes | None = None, scale_factor: Scales | None = None
) -> Tensor:
    """`interpolate` in the mode "nearest"."""
    return interpolate(input, size, scale_factor)


@accepts_spellings
def upsample_bilinear(
    input: Tensor, size: Sizes | None = None, scale_factor: Scales | None = None
) -> Tensor:
    """`interpolate` in the mode "bilinear", with `align_corners`."""
    return interpolate(input, size, scale_factor, "bilinear", True)
