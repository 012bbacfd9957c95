"""The transforms that only the newer spellings have."""

from __future__ import annotations

from typing import Any

import cotan as ct
from cotan._C import Tensor
from cotan.nn import Identity
from cotan.vision.transforms._containers import Transform
from cotan.vision.transforms.v2 import functional

__all__ = ["ToDtype", "ToImage", "ToPureTensor"]


class ToImage(Transform):
    """Gives a plain tensor of [channels, height, width], with the values as they are."""

    def forward(self, inpt: Any) -> Tensor:
        return functional.to_image(inpt)


class ToDtype(Transform):
    """Converts a tensor. With ``scale`` it maps the range too, as from [0, 255] to [0, 1]."""

    def __init__(self, dtype: ct.dtype, scale: bool = False) -> None:
        super().__init__()
        if not isinstance(dtype, ct.dtype):
            raise NotImplementedError(f"ToDtype: dtype must be one dtype, not {dtype!r}")
        self.dtype, self.scale = dtype, scale

    def forward(self, inpt: Any) -> Any:
        is_tensor = isinstance(inpt, Tensor)
        return functional.to_dtype(inpt, self.dtype, self.scale) if is_tensor else inpt


class ToPureTensor(Identity):
    """Does nothing: an image is a plain tensor already."""
