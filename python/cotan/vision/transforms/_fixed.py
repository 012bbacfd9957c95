"""Transforms that give the same result each time. Each calls its function in `functional`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from PIL import Image

import cotan as ct
from cotan._C import Tensor
from cotan.vision.transforms import functional as F
from cotan.vision.transforms._containers import Transform
from cotan.vision.transforms._conversion import Picture
from cotan.vision.transforms._geometry import (
    Fill,
    Interpolation,
    InterpolationMode,
    Sizes,
    height_and_width,
)

__all__ = [
    "CenterCrop",
    "ConvertImageDtype",
    "Grayscale",
    "Normalize",
    "PILToTensor",
    "Pad",
    "Resize",
    "ToPILImage",
    "ToTensor",
]


class ToTensor(Transform):
    """Gives [channels, height, width] for an image or an array. Bytes become floats in [0, 1]."""

    def forward(self, pic: Any) -> Tensor:
        return F.to_tensor(pic)


class PILToTensor(Transform):
    """Gives [channels, height, width] for an image, with its values as they are."""

    def forward(self, pic: Image.Image) -> Tensor:
        return F.pil_to_tensor(pic)


class ToPILImage(Transform):
    """Gives an image for a tensor or an array. Floats in [0, 1] become bytes."""

    def __init__(self, mode: str | None = None) -> None:
        super().__init__()
        self.mode = mode

    def forward(self, pic: Any) -> Image.Image:
        return F.to_pil_image(pic, self.mode)


class ConvertImageDtype(Transform):
    """Converts a tensor and its range, as from [0, 255] to [0, 1]."""

    def __init__(self, dtype: ct.dtype) -> None:
        super().__init__()
        self.dtype = dtype

    def forward(self, image: Tensor) -> Tensor:
        return F.convert_image_dtype(image, self.dtype)


class Normalize(Transform):
    """Subtracts each channel's ``mean``, and divides by its ``std``."""

    def __init__(
        self,
        mean: Sequence[float] | float | Tensor,
        std: Sequence[float] | float | Tensor,
        inplace: bool = False,
    ) -> None:
        super().__init__()
        self.mean, self.std, self.inplace = mean, std, inplace

    def forward(self, tensor: Tensor) -> Tensor:
        return F.normalize(tensor, self.mean, self.std, self.inplace)


class Resize(Transform):
    """Scales to (height, width). One number is the shorter side, and the proportions stay."""

    def __init__(
        self,
        size: Sizes,
        interpolation: Interpolation = InterpolationMode.BILINEAR,
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        height_and_width(size)
        self.size, self.interpolation = size, interpolation
        self.max_size, self.antialias = max_size, antialias

    def forward(self, img: Picture) -> Picture:
        return F.resize(img, self.size, self.interpolation, self.max_size, self.antialias)


class CenterCrop(Transform):
    """Cuts out the middle. An image that is too small gets margins of 0."""

    def __init__(self, size: Sizes) -> None:
        super().__init__()
        self.size = height_and_width(size)

    def forward(self, img: Picture) -> Picture:
        return F.center_crop(img, self.size)


class Pad(Transform):
    """Adds margins: one for all sides, (across, down) or (left, top, right, bottom)."""

    def __init__(self, padding: Sizes, fill: Fill = 0, padding_mode: str = "constant") -> None:
        super().__init__()
        self.padding, self.fill, self.padding_mode = padding, fill, padding_mode

    def forward(self, img: Picture) -> Picture:
        return F.pad(img, self.padding, self.fill, self.padding_mode)


class Grayscale(Transform):
    """Gives the luma, in one channel or in three."""

    def __init__(self, num_output_channels: int = 1) -> None:
        super().__init__()
        self.num_output_channels = num_output_channels

    def forward(self, img: Picture) -> Picture:
        return F.rgb_to_grayscale(img, self.num_output_channels)
