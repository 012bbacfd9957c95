"""Between Pillow's images, arrays and tensors, and between ranges of values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from PIL import Image

import cotan as ct
from cotan._C import Tensor

__all__ = [
    "convert_image_dtype",
    "get_dimensions",
    "get_image_num_channels",
    "get_image_size",
    "normalize",
    "pil_to_tensor",
    "to_pil_image",
    "to_tensor",
]

Picture = TypeVar("Picture", Image.Image, Tensor)


def get_dimensions(img: Image.Image | Tensor) -> list[int]:
    """[channels, height, width]."""
    if isinstance(img, Image.Image):
        return [len(img.getbands()), img.height, img.width]
    if not isinstance(img, Tensor) or img.ndim < 2:
        kind = f"a tensor of {list(img.shape)}" if isinstance(img, Tensor) else type(img).__name__
        raise TypeError(f"expected a PIL image or a tensor of [..., height, width], not {kind}")
    return [1, *img.shape][-3:]


def get_image_size(img: Image.Image | Tensor) -> list[int]:
    """[width, height]."""
    return get_dimensions(img)[:0:-1]


def get_image_num_channels(img: Image.Image | Tensor) -> int:
    """The number of channels."""
    return get_dimensions(img)[0]


def channels_first(pic: Any) -> Tensor:
    """A view of an array's pixels, or of a copy of an image's."""
    if isinstance(pic, Image.Image):
        pic = np.array(pic, np.int32 if pic.mode.startswith("I;16") else None)
    elif not isinstance(pic, np.ndarray):
        raise TypeError(f"expected a PIL image or a NumPy array, not {type(pic).__name__}")
    if pic.ndim not in (2, 3):
        raise ct.ShapeError(
            f"an image is [height, width] or [height, width, channels], not {list(pic.shape)}"
        )
    return ct.from_numpy(pic[None] if pic.ndim == 2 else pic.transpose(2, 0, 1))


def pil_to_tensor(pic: Image.Image) -> Tensor:
    """The pixels as [channels, height, width], with their values as they are."""
    return channels_first(pic).contiguous()


def to_tensor(pic: Any) -> Tensor:
    """An image, or an array with its channels last, as [channels, height, width].

    Bytes become floats in [0, 1]. Other values stay as they are.
    """
    pixels = channels_first(pic).contiguous()
    if pixels.dtype is ct.uint8:
        return pixels / 255
    return pixels.to(ct.get_default_dtype()) if getattr(pic, "mode", None) == "1" else pixels


def to_pil_image(pic: Any, mode: str | None = None) -> Image.Image:
    """A tensor with its channels first, or an array with them last, as an image.

    Floats in [0, 1] become bytes, unless ``mode`` is "F".
    """
    pixels = pic.detach() if isinstance(pic, Tensor) else channels_first(pic)
    if pixels.ndim not in (2, 3) or get_image_num_channels(pixels) > 4:
        raise ct.ShapeError(f"to_pil_image: {list(pixels.shape)} is no image of 1 to 4 channels")
    if pixels.is_floating_point():
        pixels = pixels.float() if mode == "F" else (pixels * 255).to(ct.uint8)
    rows = pixels if pixels.ndim == 2 else pixels.permute(1, 2, 0).squeeze(2)
    image = Image.fromarray(rows.contiguous().numpy(force=True).copy())
    if mode in (None, image.mode):
        return image
    if len(image.getbands()) == 1 or Image.getmodebands(mode) != len(image.getbands()):
        raise ct.ArgumentError(
            f"to_pil_image: the mode {mode!r} does not fit {image.mode!r} pixels"
        )
    return Image.frombytes(mode, image.size, image.tobytes())


def white_of(dtype: ct.dtype) -> int:
    return 1 if dtype.is_floating_point else ct.iinfo(dtype).max


def convert_image_dtype(image: Tensor, dtype: ct.dtype = ct.float32) -> Tensor:
    """Converts a tensor and its range: [0, 1] for floats, and up to the greatest for integers."""
    if not isinstance(image, Tensor):
        raise TypeError(f"convert_image_dtype: expected a tensor, not {type(image).__name__}")
    given, wanted = white_of(image.dtype), white_of(dtype)
    if dtype.is_floating_point:
        return image.to(dtype) if given == 1 else image.to(dtype) / given
    if image.is_floating_point():
        if wanted * ct.finfo(image.dtype).eps > 1:
            raise ct.DTypeError(f"convert_image_dtype: {image.dtype} is too coarse for {dtype}")
        return (image * (wanted + 1 - 1e-3)).clamp(max=wanted).to(dtype)
    if given > wanted:
        return (image // ((given + 1) // (wanted + 1))).to(dtype)
    return image.to(dtype) * ((wanted + 1) // (given + 1))


def _per_channel(values: Any, like: Tensor) -> Tensor | float:
    if isinstance(values, tuple | list) and len(values) == 1:
        values = values[0]
    if isinstance(values, float | int):
        return values
    column = ct.as_tensor(values, like.dtype, like.device)
    return column.view(-1, 1, 1) if column.ndim == 1 else column


def normalize(
    tensor: Tensor,
    mean: Sequence[float] | float | Tensor,
    std: Sequence[float] | float | Tensor,
    inplace: bool = False,
) -> Tensor:
    """``(tensor - mean) / std``, with one of each for every channel or for all of them."""
    if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
        kind = tensor.dtype if isinstance(tensor, Tensor) else type(tensor).__name__
        raise TypeError(f"normalize: expected a tensor of floats, as ToTensor gives, not {kind}")
    if tensor.ndim < 3:
        raise ct.ShapeError(
            f"normalize: {list(tensor.shape)} is not [..., channels, height, width]"
        )
    if not (all(std) if isinstance(std, tuple | list) else ct.as_tensor(std).all()):
        raise ct.ArgumentError("normalize: std must not be 0")
    shift, scale = _per_channel(mean, tensor), _per_channel(std, tensor)
    # In place, so that too many channels in `mean` or `std` are an error.
    return (tensor if inplace else tensor.clone()).sub_(shift).div_(scale)
