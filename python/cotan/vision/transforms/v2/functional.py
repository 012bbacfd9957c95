"""The newer spellings of the transforms' functions."""

import typing as _typing

import cotan as _ct
from cotan.vision.transforms import _conversion, _geometry
from cotan.vision.transforms.functional import *  # noqa: F403

horizontal_flip = _geometry.hflip
vertical_flip = _geometry.vflip


def to_image(inpt: object) -> _ct.Tensor:
    """A tensor of [channels, height, width], with the values as they are."""
    return inpt if isinstance(inpt, _ct.Tensor) else _conversion.channels_first(inpt).contiguous()


def to_dtype(inpt: _ct.Tensor, dtype: _ct.dtype = _ct.float32, scale: bool = False) -> _ct.Tensor:
    """Converts a tensor. With ``scale`` it maps the range too, as from [0, 255] to [0, 1]."""
    return _conversion.convert_image_dtype(inpt, dtype) if scale else inpt.to(dtype)


if not _typing.TYPE_CHECKING:
    __all__ = [name for name in dir() if name[0] != "_"]
