"""Transforms that change the values of pixels."""

from __future__ import annotations

from collections.abc import Sequence

from PIL import Image, ImageEnhance

import cotan as ct
from cotan._C import Tensor
from cotan.nn import functional as F
from cotan.vision.transforms._conversion import (
    Picture,
    convert_image_dtype,
    get_image_num_channels,
    pil_to_tensor,
    to_pil_image,
    white_of,
)
from cotan.vision.transforms._geometry import Sizes, height_and_width, resampled

__all__ = [
    "adjust_brightness",
    "adjust_contrast",
    "adjust_hue",
    "adjust_saturation",
    "erase",
    "gaussian_blur",
    "rgb_to_grayscale",
    "to_grayscale",
]


def _is_gray(img: Tensor) -> bool:
    channels = get_image_num_channels(img)
    if img.ndim < 3 or channels not in (1, 3):
        raise TypeError(f"expected an image of 1 or 3 channels, not one of {list(img.shape)}")
    return channels == 1


def rgb_to_grayscale(img: Picture, num_output_channels: int = 1) -> Picture:
    """The luma, in one channel or in three."""
    if num_output_channels not in (1, 3):
        raise ct.ArgumentError(f"num_output_channels must be 1 or 3, not {num_output_channels}")
    if isinstance(img, Image.Image):
        return img.convert("L").convert("L" if num_output_channels == 1 else "RGB")
    if not _is_gray(img):
        red, green, blue = img.split(1, -3)
        img = (0.2989 * red + 0.587 * green + 0.114 * blue).to(img.dtype)
    return ct.cat([img] * num_output_channels, -3)


to_grayscale = rgb_to_grayscale


def _check_factor(name: str, factor: float) -> None:
    if not factor >= 0:
        raise ct.ArgumentError(f"the {name} factor must be at least 0, not {factor}")


def _away_from(plain: Tensor | float, img: Tensor, factor: float) -> Tensor:
    return (
        (img * float(factor) + plain * (1.0 - factor)).clamp(0, white_of(img.dtype)).to(img.dtype)
    )


def adjust_brightness(img: Picture, brightness_factor: float) -> Picture:
    """A factor of 0 gives black, and 1 changes nothing."""
    _check_factor("brightness", brightness_factor)
    if isinstance(img, Image.Image):
        return ImageEnhance.Brightness(img).enhance(brightness_factor)
    return _away_from(0, img, brightness_factor)


def adjust_contrast(img: Picture, contrast_factor: float) -> Picture:
    """A factor of 0 gives one even gray, and 1 changes nothing."""
    _check_factor("contrast", contrast_factor)
    if isinstance(img, Image.Image):
        return ImageEnhance.Contrast(img).enhance(contrast_factor)
    return _away_from((rgb_to_grayscale(img) * 1.0).mean((-3, -2, -1), True), img, contrast_factor)


def adjust_saturation(img: Picture, saturation_factor: float) -> Picture:
    """A factor of 0 gives grays, and 1 changes nothing."""
    _check_factor("saturation", saturation_factor)
    if isinstance(img, Image.Image):
        return ImageEnhance.Color(img).enhance(saturation_factor)
    return img if _is_gray(img) else _away_from(rgb_to_grayscale(img), img, saturation_factor)


def _with_hue_turned(rgb: Tensor, turns: float) -> Tensor:
    red, green, blue = rgb.split(1, -3)
    value = rgb.amax(-3, True)
    chroma = value - rgb.amin(-3, True)
    lean = ct.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    lean = ct.where(value == red, green - blue, lean)
    sixths = lean / chroma.masked_fill(chroma == 0, 1) + 6 * turns
    place = (sixths + rgb.new_tensor([5, 3, 1]).view(3, 1, 1)) % 6
    return value - chroma * place.minimum(4 - place).clamp(0, 1)


def adjust_hue(img: Picture, hue_factor: float) -> Picture:
    """Turns the color wheel by a fraction of a turn, from -0.5 to 0.5."""
    if not -0.5 <= hue_factor <= 0.5:
        raise ct.ArgumentError(f"the hue factor must be from -0.5 to 0.5, not {hue_factor}")
    if isinstance(img, Tensor):
        if _is_gray(img):
            return img
        rgb = img if img.is_floating_point() else convert_image_dtype(img)
        return convert_image_dtype(_with_hue_turned(rgb, hue_factor), img.dtype)
    if len(img.getbands()) == 1 and img.mode != "P":
        return img
    hue, *rest = img.convert("HSV").split()
    hue = hue.point([(level + int(hue_factor * 255)) % 256 for level in range(256)])
    return Image.merge("HSV", (hue, *rest)).convert(img.mode)


def gaussian_blur(
    img: Picture, kernel_size: Sizes, sigma: float | Sequence[float] | None = None
) -> Picture:
    """Blurs with a kernel of an odd size. Sizes and sigmas are one for both, or (across, down)."""
    if isinstance(img, Image.Image):
        return to_pil_image(gaussian_blur(pil_to_tensor(img), kernel_size, sigma), img.mode)
    sizes = height_and_width(kernel_size)
    sigmas = [0.15 * size + 0.35 for size in sizes] if sigma is None else sigma
    sigmas = [sigmas[0], sigmas[-1]] if isinstance(sigmas, Sequence) else [sigmas, sigmas]
    if any(size < 1 or size % 2 == 0 for size in sizes) or min(sigmas) <= 0:
        raise ct.ArgumentError(f"gaussian_blur: the size {sizes} must be odd and sigma positive")

    def blur(batch: Tensor) -> Tensor:
        across, down = (
            (
                (ct.arange(size, dtype=batch.dtype, device=batch.device) - size // 2).square()
                / (-2 * s * s)
            ).softmax(0)
            for size, s in zip(sizes, sigmas)
        )
        margins = [size // 2 for size in sizes for _ in range(2)]
        planes = F.pad(batch.flatten(0, 1)[:, None], margins, "reflect")
        return F.conv2d(planes, down.outer(across)[None, None])

    return resampled(img, blur)


def erase(
    img: Tensor, i: int, j: int, h: int, w: int, v: Tensor | float, inplace: bool = False
) -> Tensor:
    """Sets the rectangle of ``h`` rows from ``i`` and ``w`` columns from ``j`` to ``v``."""
    if not isinstance(img, Tensor):
        raise TypeError(f"erase: expected a tensor, not {type(img).__name__}")
    erased = img if inplace else img.clone()
    erased[..., i : i + h, j : j + w] = v
    return erased
