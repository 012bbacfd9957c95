"""Transforms that move pixels."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

import cotan as ct
from cotan._C import Tensor
from cotan.nn import functional as F
from cotan.vision.transforms._conversion import Picture, get_dimensions

__all__ = [
    "InterpolationMode",
    "affine",
    "center_crop",
    "crop",
    "hflip",
    "pad",
    "resize",
    "resized_crop",
    "rotate",
    "vflip",
]


class InterpolationMode(enum.Enum):
    """How to resample. The last three are only for Pillow's images."""

    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"
    LANCZOS = "lanczos"


Interpolation: TypeAlias = InterpolationMode | str | int  # an int is one of Pillow's constants
Sizes: TypeAlias = int | Sequence[int]
Fill: TypeAlias = float | Sequence[float] | None


def _mode_of(interpolation: Interpolation) -> InterpolationMode:
    if isinstance(interpolation, int):
        return InterpolationMode[Image.Resampling(interpolation).name]
    return InterpolationMode(interpolation)


def _filter_of(interpolation: Interpolation) -> Image.Resampling:
    return Image.Resampling[_mode_of(interpolation).name.removesuffix("_EXACT")]


def height_and_width(size: Sizes) -> tuple[int, int]:
    sizes = list(size) if isinstance(size, Sequence) else [size]
    if len(sizes) not in (1, 2):
        raise ct.ArgumentError(f"a size is one number or (height, width), not {size}")
    return int(sizes[0]), int(sizes[-1])


def _color_for(img: Image.Image, fill: Fill) -> Any:
    bands = len(img.getbands())
    parts = list(fill) if isinstance(fill, Sequence) else [fill or 0]
    if len(parts) not in (1, bands):
        raise ct.ArgumentError(f"fill has {len(parts)} values, but the image has {bands} channels")
    color = [part if img.mode == "F" else int(part) for part in parts] * (bands // len(parts))
    return color[0] if bands == 1 else tuple(color)


def _with_palette_of(img: Image.Image, made: Image.Image) -> Image.Image:
    if img.mode == "P":
        made.putpalette(img.getpalette() or [])
    return made


def resampled(img: Tensor, resample: Callable[[Tensor], Tensor]) -> Tensor:
    """Runs a function of a batch of float images on an image of any dtype and rank."""
    batch = img.reshape(-1, *get_dimensions(img))
    result = resample(batch if img.dtype is ct.float64 else batch.float())
    if not img.is_floating_point():
        result = result.round().clamp(0, 255) if img.dtype is ct.uint8 else result.round()
    return result.to(img.dtype).reshape(*img.shape[:-2], *result.shape[-2:])


def _resized_size(height: int, width: int, size: Sizes, max_size: int | None) -> tuple[int, int]:
    wanted = height_and_width(size)
    if isinstance(size, Sequence) and len(size) == 2:
        if max_size is not None:
            raise ct.ArgumentError("resize: max_size goes only with the size of the shorter side")
        return wanted
    short, long = wanted[0], int(wanted[0] * max(height, width) / min(height, width))
    if max_size is not None and max_size <= short:
        raise ct.ArgumentError(f"resize: max_size is {max_size}, which is not above {short}")
    if max_size is not None and long > max_size:
        short, long = int(max_size * short / long), max_size
    return (long, short) if width <= height else (short, long)


def resize(
    img: Picture,
    size: Sizes,
    interpolation: Interpolation = InterpolationMode.BILINEAR,
    max_size: int | None = None,
    antialias: bool | None = True,
) -> Picture:
    """Scales to (height, width). One number is the shorter side, and the proportions stay."""
    _, height, width = get_dimensions(img)
    wanted = _resized_size(height, width, size, max_size)
    if wanted == (height, width):
        return img
    if isinstance(img, Image.Image):
        return img.resize((wanted[1], wanted[0]), _filter_of(interpolation))
    mode = _mode_of(interpolation).value
    smooths = bool(antialias) and not mode.startswith("nearest")
    return resampled(img, lambda x: F.interpolate(x, wanted, mode=mode, antialias=smooths))


def _margins(padding: Sizes) -> list[int]:
    sides = list(padding) if isinstance(padding, Sequence) else [padding]
    if len(sides) not in (1, 2, 4):
        raise ct.ArgumentError(f"pad: the padding must be 1, 2 or 4 numbers, not {padding}")
    return sides * (4 // len(sides))


def _sources(length: int, before: int, after: int, mode: str) -> list[int]:
    """For each position of a padded axis, the one that it copies."""
    positions = range(-before, length + after)
    if mode == "edge":
        return [min(max(position, 0), length - 1) for position in positions]
    if mode not in ("reflect", "symmetric"):
        raise ct.ArgumentError(f"pad: {mode!r} is not constant, edge, reflect or symmetric")
    back = range(length - 2, 0, -1) if mode == "reflect" else reversed(range(length))
    period = [*range(length), *back]
    return [period[position % len(period)] for position in positions]


def pad(img: Picture, padding: Sizes, fill: Fill = 0, padding_mode: str = "constant") -> Picture:
    """Adds margins: one for all sides, (across, down) or (left, top, right, bottom)."""
    _, height, width = get_dimensions(img)
    left, top, right, bottom = _margins(padding)
    if padding_mode != "constant":
        rows = _sources(height, top, bottom, padding_mode)
        columns = _sources(width, left, right, padding_mode)
        if isinstance(img, Image.Image):
            return _with_palette_of(img, Image.fromarray(np.asarray(img)[rows][:, columns]))
        return img[..., rows, :][..., columns]
    if isinstance(img, Image.Image):
        size = left + width + right, top + height + bottom
        padded = Image.new(img.mode, size, _color_for(img, fill))
        padded.paste(img, (left, top))
        return _with_palette_of(img, padded)
    if isinstance(fill, Sequence):
        raise TypeError("pad: a tensor takes one number as its fill")
    return F.pad(img, (left, right, top, bottom), value=fill or 0)


def crop(img: Picture, top: int, left: int, height: int, width: int) -> Picture:
    """Cuts out a rectangle. Any part of it outside the image is 0."""
    _, rows, columns = get_dimensions(img)
    bottom, right = top + height, left + width
    if isinstance(img, Image.Image):
        return img.crop((left, top, right, bottom))
    margins = [max(beyond, 0) for beyond in (-left, -top, right - columns, bottom - rows)]
    if any(margins):
        return crop(pad(img, margins), max(top, 0), max(left, 0), height, width)
    return img[..., top:bottom, left:right]


def _centered(length: int, wanted: int) -> int:
    return round((length - wanted) / 2) if wanted <= length else -((wanted - length) // 2)


def center_crop(img: Picture, output_size: Sizes) -> Picture:
    """Cuts out the middle. An image that is too small gets margins of 0."""
    _, rows, columns = get_dimensions(img)
    height, width = height_and_width(output_size)
    return crop(img, _centered(rows, height), _centered(columns, width), height, width)


def resized_crop(
    img: Picture,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Sizes,
    interpolation: Interpolation = InterpolationMode.BILINEAR,
    antialias: bool | None = True,
) -> Picture:
    """``crop``, then ``resize``."""
    return resize(crop(img, top, left, height, width), size, interpolation, antialias=antialias)


def hflip(img: Picture) -> Picture:
    """Swaps left and right."""
    get_dimensions(img)
    return (
        img.flip(-1) if isinstance(img, Tensor) else img.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    )


def vflip(img: Picture) -> Picture:
    """Swaps top and bottom."""
    get_dimensions(img)
    return (
        img.flip(-2) if isinstance(img, Tensor) else img.transpose(Image.Transpose.FLIP_TOP_BOTTOM)
    )


def _undoing(
    angle: float,
    translate: Sequence[float],
    scale: float,
    shear: Sequence[float],
    center: Sequence[float],
) -> list[float]:
    """The rows of the matrix that takes (x, y, 1) in the result to its place in the source."""
    turn, across, down = (math.radians(degrees) for degrees in (angle, *shear))
    # Where the axes go. The determinant is 1, so the inverse is the adjugate.
    xx, xy = math.cos(turn - down) / math.cos(down), math.sin(turn - down) / math.cos(down)
    yx, yy = -xx * math.tan(across) - math.sin(turn), -xy * math.tan(across) + math.cos(turn)
    x, y = center[0] + translate[0], center[1] + translate[1]
    matrix = []
    for (a, b), middle in zip([(yy / scale, -yx / scale), (-xy / scale, xx / scale)], center):
        matrix += [a, b, middle - a * x - b * y]
    return matrix


def _warped(
    img: Tensor,
    matrix: Sequence[float],
    size: Sequence[int],
    interpolation: Interpolation,
    fill: Fill,
) -> Tensor:
    """As Pillow's affine transform, with the same meaning of `matrix` and (width, height)."""
    mode: Any = _mode_of(interpolation).value  # grid_sample refuses those that it lacks

    def warp(batch: Tensor) -> Tensor:
        x, y = (ct.arange(length, dtype=batch.dtype, device=batch.device) + 0.5 for length in size)
        places = [
            (a * x + b * y[:, None] + c) * (2 / length) - 1
            for (a, b, c), length in [(matrix[:3], batch.shape[3]), (matrix[3:], batch.shape[2])]
        ]
        grid = ct.stack(places, -1).expand(len(batch), -1, -1, -1)
        result = F.grid_sample(batch, grid, mode, align_corners=False)
        if fill is None:
            return result
        covered = F.grid_sample(ct.ones_like(batch[:, :1]), grid, mode, align_corners=False)
        return (
            ct.tensor(fill, dtype=batch.dtype, device=batch.device)
            .view(-1, 1, 1)
            .lerp(result, covered)
        )

    return resampled(img, warp)


def affine(
    img: Picture,
    angle: float,
    translate: Sequence[float],
    scale: float,
    shear: float | Sequence[float],
    interpolation: Interpolation = InterpolationMode.NEAREST,
    fill: Fill = None,
    center: Sequence[float] | None = None,
) -> Picture:
    """Shears and turns clockwise, in degrees, and scales about ``center``, and then moves."""
    _, height, width = get_dimensions(img)
    if scale <= 0:
        raise ct.ArgumentError(f"affine: the scale must be positive, not {scale}")
    shears = [shear[0], shear[-1]] if isinstance(shear, Sequence) else [shear, 0]
    matrix = _undoing(angle, translate, scale, shears, center or (width / 2, height / 2))
    if isinstance(img, Tensor):
        return _warped(img, matrix, (width, height), interpolation, fill)
    resample, color = _filter_of(interpolation), _color_for(img, fill)
    return img.transform(img.size, Image.Transform.AFFINE, matrix, resample, fillcolor=color)


def rotate(
    img: Picture,
    angle: float,
    interpolation: Interpolation = InterpolationMode.NEAREST,
    expand: bool = False,
    center: Sequence[float] | None = None,
    fill: Fill = None,
) -> Picture:
    """Turns counterclockwise, in degrees. With ``expand`` the result holds all of the image."""
    _, height, width = get_dimensions(img)
    if isinstance(img, Image.Image):
        about = None if center is None else (center[0], center[1])
        return img.rotate(
            angle, _filter_of(interpolation), expand, about, None, _color_for(img, fill)
        )
    if not expand:
        return affine(img, -angle, (0, 0), 1, 0, interpolation, fill, center)
    if center is not None:
        raise NotImplementedError("rotate: a tensor takes either expand or center")
    cos, sin = (abs(f(math.radians(angle))) for f in (math.cos, math.sin))
    across, down = (
        math.ceil(round((own * cos + other * sin - own) / 2, 4))
        for own, other in [(width, height), (height, width)]
    )
    matrix = _undoing(-angle, (across, down), 1, (0, 0), (width / 2, height / 2))
    return _warped(img, matrix, (width + 2 * across, height + 2 * down), interpolation, fill)
