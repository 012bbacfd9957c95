"""The base of the data sets."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from PIL import Image

import cotan as ct
from cotan._C import Tensor
from cotan.utils.data import Dataset
from cotan.vision.transforms import Compose, Normalize, ToTensor

__all__ = ["VisionDataset"]

Root: TypeAlias = str | os.PathLike[str]
Change: TypeAlias = Callable[[Any], Any] | None


class VisionDataset(Dataset[Any]):
    """Keeps a folder, and the functions to apply to each image and to each label."""

    def __init__(
        self,
        root: Root | None = None,
        transforms: Callable[[Any, Any], Any] | None = None,
        transform: Change = None,
        target_transform: Change = None,
    ) -> None:
        if transforms is not None and (transform is not None or target_transform is not None):
            raise ValueError("give either transforms, or transform and target_transform")
        self.root: Any = root and os.path.expanduser(root)
        self.transform, self.target_transform = transform, target_transform
        self.transforms = transforms or self._transformed

    def __len__(self) -> int:
        raise NotImplementedError

    def __repr__(self) -> str:
        settings = f"root={self.root!r}, transform={self.transform}"
        return f"{type(self).__name__}({len(self)} items, {settings})"

    def _transformed(self, image: Any, target: Any) -> tuple[Any, Any]:
        if self.transform is not None:
            image = self.transform(image)
        if self.target_transform is not None:
            target = self.target_transform(target)
        return image, target

    def _steps(self) -> Sequence[Any]:
        return self.transform.transforms if type(self.transform) is Compose else [self.transform]

    def _item_of(self, pixels: Any, target: Any) -> tuple[Any, Any]:
        """For an array. A transform that would turn an image straight back is spared that."""
        takes_arrays = type(next(iter(self._steps()), None)) is ToTensor
        return self._transformed(pixels if takes_arrays else Image.fromarray(pixels), target)

    def _only_normalizes(self) -> bool:
        """Whether `_batch_of` gives what the items would, one by one."""
        kinds = [type(step) for step in self._steps()]
        return self.target_transform is None and kinds in ([ToTensor], [ToTensor, Normalize])

    def _batch_of(self, pixels: Tensor, labels: Tensor) -> list[Tensor] | None:
        if pixels.dtype is not ct.uint8 or pixels.ndim != 4:
            return None
        images = pixels.contiguous() / 255
        for step in self._steps()[1:]:
            images = step(images)
        return [images, labels]
