"""Showing a batch of images as one."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import IO, Any

import cotan as ct
from cotan._C import Tensor
from cotan.vision.transforms.functional import to_pil_image

__all__ = ["make_grid", "save_image"]


def _stretched(images: Tensor, value_range: tuple[float, float] | None) -> Tensor:
    low, high = value_range or (float(images.min()), float(images.max()))
    return (images.clamp(low, high) - low) / max(high - low, 1e-5)


def make_grid(
    tensor: Tensor | Sequence[Tensor],
    nrow: int = 8,
    padding: int = 2,
    normalize: bool = False,
    value_range: tuple[float, float] | None = None,
    scale_each: bool = False,
    pad_value: float = 0.0,
) -> Tensor:
    """Lays out [count, channels, height, width], or a list of images, ``nrow`` to a row.

    One channel is repeated to make three. ``normalize`` maps ``value_range`` to [0, 1]. That is by
    default the range of all of the images, or with ``scale_each`` that of each.
    """
    images = (tensor if isinstance(tensor, Tensor) else ct.stack(list(tensor))).detach()
    if not 2 <= images.ndim <= 4 or len(images) == 0:
        raise ct.ShapeError(f"make_grid: {list(images.shape)} is no image, and no batch of them")
    if nrow < 1 or padding < 0:
        raise ct.ArgumentError(f"make_grid: nrow is {nrow} and padding is {padding}")
    images = images[(None,) * (4 - images.ndim)]
    if images.shape[1] == 1:
        images = images.repeat(1, 3, 1, 1)
    if normalize:
        groups = images.split(1) if scale_each else [images]
        images = ct.cat([_stretched(group, value_range) for group in groups])
    count, channels, height, width = images.shape
    if count == 1:
        return images[0]
    columns, down, across = min(nrow, count), height + padding, width + padding
    size = -(-count // columns) * down + padding, columns * across + padding
    grid = images.new_full((channels, *size), pad_value)
    for position, image in enumerate(images):
        top, left = position // columns * down + padding, position % columns * across + padding
        grid[:, top : top + height, left : left + width] = image
    return grid


def save_image(
    tensor: Tensor | Sequence[Tensor],
    fp: str | os.PathLike[str] | IO[bytes],
    format: str | None = None,
    **kwargs: Any,
) -> None:
    """Writes ``make_grid(tensor, **kwargs)``, in which 0 is black and 1 is white."""
    levels = make_grid(tensor, **kwargs).float() * 255 + 0.5
    to_pil_image(levels.clamp(0, 255).to(ct.uint8)).save(fp, format)
