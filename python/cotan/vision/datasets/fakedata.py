"""Noise in place of data."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import cotan as ct
from cotan.vision.datasets.vision import Change, VisionDataset
from cotan.vision.transforms.functional import to_pil_image

__all__ = ["FakeData"]


class FakeData(VisionDataset):
    """Random images and labels. An item depends only on its index plus ``random_offset``."""

    def __init__(
        self,
        size: int = 1000,
        image_size: Sequence[int] = (3, 224, 224),
        num_classes: int = 10,
        transform: Change = None,
        target_transform: Change = None,
        random_offset: int = 0,
    ) -> None:
        super().__init__(transform=transform, target_transform=target_transform)
        self.size, self.image_size = size, image_size
        self.num_classes, self.random_offset = num_classes, random_offset

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        position = range(self.size)[operator.index(index)]
        generator = ct.Generator().manual_seed(position + self.random_offset)
        pixels = ct.randint(256, self.image_size, generator=generator, dtype=ct.uint8, device="cpu")
        label = int(ct.randint(self.num_classes, (), generator=generator, device="cpu"))
        return self._transformed(to_pil_image(pixels), label)
