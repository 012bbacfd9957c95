"""Reading image files as tensors."""

from __future__ import annotations

import enum
import io
import os

from PIL import Image, ImageOps

from cotan._C import Tensor
from cotan.vision.transforms.functional import pil_to_tensor

__all__ = ["ImageReadMode", "decode_image", "read_image"]


class ImageReadMode(enum.Enum):
    """The channels to convert an image to."""

    UNCHANGED, GRAY, GRAY_ALPHA, RGB, RGB_ALPHA = range(5)


_PILLOW_MODES = {"GRAY": "L", "GRAY_ALPHA": "LA", "RGB": "RGB", "RGB_ALPHA": "RGBA"}


def decode_image(
    input: str | os.PathLike[str] | Tensor,
    mode: ImageReadMode | str = ImageReadMode.UNCHANGED,
    apply_exif_orientation: bool = False,
) -> Tensor:
    """The image in a file, or in a vector of that file's bytes, as [channels, height, width]."""
    name = (ImageReadMode[mode.upper()] if isinstance(mode, str) else mode).name
    with Image.open(
        io.BytesIO(input.numpy().tobytes()) if isinstance(input, Tensor) else input
    ) as file:
        image = ImageOps.exif_transpose(file) if apply_exif_orientation else file
        return pil_to_tensor(image.convert(_PILLOW_MODES[name]) if name in _PILLOW_MODES else image)


read_image = decode_image
