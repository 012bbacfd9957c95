"""Transforms that draw their settings from the default generator."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import cotan as ct
from cotan._C import Tensor
from cotan.vision.transforms import functional as F
from cotan.vision.transforms._containers import Transform, happens
from cotan.vision.transforms._conversion import Picture
from cotan.vision.transforms._geometry import (
    Fill,
    Interpolation,
    InterpolationMode,
    Sizes,
    height_and_width,
)

__all__ = [
    "ColorJitter",
    "GaussianBlur",
    "RandomAffine",
    "RandomCrop",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomVerticalFlip",
]

_TRIES = 10  # to draw a rectangle that fits
_Spread = float | Sequence[float]
_Box = tuple[int, int, int, int]  # top, left, height, width


def _uniform(low: float, high: float) -> float:
    return low + (high - low) * ct.rand((), dtype=ct.float64, device="cpu").item()


def _range_of(
    name: str, spread: _Spread, middle: float = 0, least: float = -math.inf
) -> list[float]:
    """A number stands for that far to either side of `middle`."""
    if isinstance(spread, Sequence):
        ends = list(spread)
    else:
        ends = [max(middle - spread, least), middle + spread]
    if len(ends) != 2 or not least <= ends[0] <= ends[1]:
        raise ct.ArgumentError(f"{name} must be a number from 0 up or (least, most), not {spread}")
    return ends


def _placed(rows: int, columns: int, height: int, width: int) -> _Box:
    top, left = (int(_uniform(0, room + 1)) for room in (rows - height, columns - width))
    return top, left, height, width


def _drawn_box(
    rows: int, columns: int, scale: Sequence[float], ratio: Sequence[float]
) -> _Box | None:
    """A rectangle with a share of the area in `scale`, and a width by height in `ratio`."""
    for _ in range(_TRIES):
        area, aspect = rows * columns * _uniform(*scale), math.exp(_uniform(*map(math.log, ratio)))
        height, width = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if 0 < height <= rows and 0 < width <= columns:
            return _placed(rows, columns, height, width)
    return None


class _Sometimes(Transform):
    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        if not 0 <= p <= 1:
            raise ct.ArgumentError(f"{type(self).__name__}: p must be from 0 to 1, not {p}")
        self.p = p


class RandomHorizontalFlip(_Sometimes):
    """Swaps left and right, with probability ``p``."""

    def forward(self, img: Picture) -> Picture:
        return F.hflip(img) if happens(self.p) else img


class RandomVerticalFlip(_Sometimes):
    """Swaps top and bottom, with probability ``p``."""

    def forward(self, img: Picture) -> Picture:
        return F.vflip(img) if happens(self.p) else img


class RandomGrayscale(_Sometimes):
    """Takes the color out, with probability ``p``. The channels stay as many."""

    def __init__(self, p: float = 0.1) -> None:
        super().__init__(p)

    def forward(self, img: Picture) -> Picture:
        return F.rgb_to_grayscale(img, F.get_image_num_channels(img)) if happens(self.p) else img


class RandomErasing(_Sometimes):
    """With probability ``p``, sets a rectangle of a tensor to ``value``, or to "random" noise."""

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: _Spread | str = 0,
        inplace: bool = False,
    ) -> None:
        super().__init__(p)
        if isinstance(value, str) and value != "random":
            raise ct.ArgumentError(
                f"RandomErasing: value must be numbers or 'random', not {value!r}"
            )
        self.scale, self.ratio, self.value, self.inplace = scale, ratio, value, inplace

    def forward(self, img: Tensor) -> Tensor:
        channels, rows, columns = F.get_dimensions(img)
        ratio = [1 / end for end in self.ratio]  # here it is the height by the width
        box = _drawn_box(rows, columns, self.scale, ratio) if happens(self.p) else None
        if box is None:
            return img
        is_noise = isinstance(self.value, str)
        value = ct.randn(channels, *box[2:]) if is_noise else ct.tensor(self.value).view(-1, 1, 1)
        return F.erase(img, *box, value.to(img.device), self.inplace)


class RandomCrop(Transform):
    """Cuts out ``size`` from anywhere, after any ``padding``."""

    def __init__(
        self,
        size: Sizes,
        padding: Sizes | None = None,
        pad_if_needed: bool = False,
        fill: Fill = 0,
        padding_mode: str = "constant",
    ) -> None:
        super().__init__()
        self.size, self.padding, self.pad_if_needed = height_and_width(size), padding, pad_if_needed
        self.fill, self.padding_mode = fill, padding_mode

    @staticmethod
    def get_params(img: Any, output_size: Sequence[int]) -> _Box:
        """Draws (top, left, height, width)."""
        _, rows, columns = F.get_dimensions(img)
        height, width = output_size
        if height > rows or width > columns:
            raise ct.ShapeError(f"RandomCrop: {height}x{width} does not fit in {rows}x{columns}")
        return _placed(rows, columns, height, width)

    def forward(self, img: Picture) -> Picture:
        if self.padding is not None:
            img = F.pad(img, self.padding, self.fill, self.padding_mode)
        if self.pad_if_needed:
            _, rows, columns = F.get_dimensions(img)
            lacking = max(self.size[1] - columns, 0), max(self.size[0] - rows, 0)
            img = F.pad(img, lacking, self.fill, self.padding_mode)
        return F.crop(img, *self.get_params(img, self.size))


class RandomResizedCrop(Transform):
    """Cuts out a rectangle, and scales it to ``size``.

    Its share of the area is within ``scale``, and its width by its height is within ``ratio``.
    """

    def __init__(
        self,
        size: Sizes,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Interpolation = InterpolationMode.BILINEAR,
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        self.size, self.scale, self.ratio = height_and_width(size), scale, ratio
        self.interpolation, self.antialias = interpolation, antialias

    @staticmethod
    def get_params(img: Any, scale: Sequence[float], ratio: Sequence[float]) -> _Box:
        """Draws (top, left, height, width). If none fits, it takes the largest in the middle."""
        _, rows, columns = F.get_dimensions(img)
        if box := _drawn_box(rows, columns, scale, ratio):
            return box
        height, width = (
            min(rows, round(columns / min(ratio))),
            min(columns, round(rows * max(ratio))),
        )
        return (rows - height) // 2, (columns - width) // 2, height, width

    def forward(self, img: Picture) -> Picture:
        box = self.get_params(img, self.scale, self.ratio)
        return F.resized_crop(img, *box, self.size, self.interpolation, self.antialias)


class RandomRotation(Transform):
    """Turns by an angle within ``degrees``: a range, or that far either way."""

    def __init__(
        self,
        degrees: _Spread,
        interpolation: Interpolation = InterpolationMode.NEAREST,
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: Fill = 0,
    ) -> None:
        super().__init__()
        self.degrees, self.interpolation = _range_of("degrees", degrees), interpolation
        self.expand, self.center, self.fill = expand, center, fill

    @staticmethod
    def get_params(degrees: Sequence[float]) -> float:
        """Draws an angle."""
        return _uniform(*degrees)

    def forward(self, img: Picture) -> Picture:
        angle = self.get_params(self.degrees)
        return F.rotate(img, angle, self.interpolation, self.expand, self.center, self.fill)


class RandomAffine(Transform):
    """Turns, moves by up to the shares ``translate`` of (width, height), scales and shears."""

    def __init__(
        self,
        degrees: _Spread,
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: _Spread | None = None,
        interpolation: Interpolation = InterpolationMode.NEAREST,
        fill: Fill = 0,
        center: Sequence[float] | None = None,
    ) -> None:
        super().__init__()
        self.degrees, self.translate = _range_of("degrees", degrees), translate or (0, 0)
        self.scale = _range_of("scale", scale or (1, 1), least=0)
        is_both_ways = isinstance(shear, Sequence) and len(shear) == 4
        self.shear: Any = shear if is_both_ways else [*_range_of("shear", shear or 0), 0, 0]
        self.interpolation, self.fill, self.center = interpolation, fill, center

    def forward(self, img: Picture) -> Picture:
        reach = [share * side for share, side in zip(self.translate, F.get_image_size(img))]
        shift = [round(_uniform(-most, most)) for most in reach]
        angle, scale = _uniform(*self.degrees), _uniform(*self.scale)
        shear = _uniform(*self.shear[:2]), _uniform(*self.shear[2:])
        return F.affine(img, angle, shift, scale, shear, self.interpolation, self.fill, self.center)


class ColorJitter(Transform):
    """Changes the four in a random order. Each is a range of factors, or how far from no change."""

    def __init__(
        self,
        brightness: _Spread = 0,
        contrast: _Spread = 0,
        saturation: _Spread = 0,
        hue: _Spread = 0,
    ) -> None:
        super().__init__()
        self.brightness = _range_of("brightness", brightness, 1, 0)
        self.contrast = _range_of("contrast", contrast, 1, 0)
        self.saturation = _range_of("saturation", saturation, 1, 0)
        self.hue = _range_of("hue", hue, 0, -0.5)
        if self.hue[1] > 0.5:
            raise ct.ArgumentError(f"hue must be within half a turn, not {hue}")

    def forward(self, img: Picture) -> Picture:
        changes: list[Any] = [
            (F.adjust_brightness, self.brightness, 1),
            (F.adjust_contrast, self.contrast, 1),
            (F.adjust_saturation, self.saturation, 1),
            (F.adjust_hue, self.hue, 0),
        ]
        for position in ct.randperm(len(changes), device="cpu").tolist():
            adjust, factors, neutral = changes[position]
            if factors != [neutral, neutral]:
                img = adjust(img, _uniform(*factors))
        return img


class GaussianBlur(Transform):
    """Blurs, with a ``sigma`` that is fixed or drawn from a range."""

    def __init__(self, kernel_size: Sizes, sigma: _Spread = (0.1, 2.0)) -> None:
        super().__init__()
        self.kernel_size = height_and_width(kernel_size)
        self.sigma = _range_of(
            "sigma", sigma if isinstance(sigma, Sequence) else [sigma] * 2, least=0
        )

    def forward(self, img: Picture) -> Picture:
        return F.gaussian_blur(img, self.kernel_size, _uniform(*self.sigma))
