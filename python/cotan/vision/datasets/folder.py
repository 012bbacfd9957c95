"""Data sets with a folder for each class."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

from PIL import Image

from cotan.vision.datasets.vision import Change, Root, VisionDataset

__all__ = [
    "IMG_EXTENSIONS",
    "DatasetFolder",
    "ImageFolder",
    "default_loader",
    "has_file_allowed_extension",
    "is_image_file",
    "pil_loader",
]

IMG_EXTENSIONS = (".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")


def pil_loader(path: Root) -> Image.Image:
    """The image in a file, as RGB."""
    with Image.open(path) as image:
        return image.convert("RGB")


default_loader = pil_loader


def has_file_allowed_extension(filename: str, extensions: str | Sequence[str]) -> bool:
    """Whether the name ends in one of these, which are in lower case, in any case."""
    return filename.lower().endswith(
        extensions if isinstance(extensions, str) else tuple(extensions)
    )


def is_image_file(filename: str) -> bool:
    """Whether the name has one of ``IMG_EXTENSIONS``."""
    return has_file_allowed_extension(filename, IMG_EXTENSIONS)


def _files_under(folder: str) -> list[str]:
    listings = sorted(
        (inner, sorted(names)) for inner, _, names in os.walk(folder, followlinks=True)
    )
    return [os.path.join(inner, name) for inner, names in listings for name in names]


class DatasetFolder(VisionDataset):
    """Files at any depth under ``root/class``. The labels follow the order of the classes' names.

    It takes the files that have one of ``extensions``, or else those that ``is_valid_file`` likes.
    """

    def __init__(
        self,
        root: Root,
        loader: Callable[[str], Any],
        extensions: Sequence[str] | None = None,
        transform: Change = None,
        target_transform: Change = None,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        if (extensions is None) == (is_valid_file is None):
            raise ValueError("give either extensions or is_valid_file, and not both")
        takes = is_valid_file or (lambda path: has_file_allowed_extension(path, extensions or ()))
        self.loader, self.extensions = loader, extensions
        self.classes, self.class_to_idx = self.find_classes(self.root)
        self.samples: list[tuple[str, int]] = []
        for name, label in sorted(self.class_to_idx.items()):
            folder = os.path.join(self.root, name)
            paths = list(filter(takes, _files_under(folder)))
            if not paths and not allow_empty:
                raise FileNotFoundError(f"there is no file of the wanted kind under {folder}")
            self.samples += [(path, label) for path in paths]
        self.targets = [label for _, label in self.samples]

    def find_classes(self, directory: str) -> tuple[list[str], dict[str, int]]:
        """The names of the classes, and the label of each."""
        with os.scandir(directory) as entries:
            names = sorted(entry.name for entry in entries if entry.is_dir())
        if not names:
            raise FileNotFoundError(f"{directory} must hold a folder for each class, but has none")
        return names, {name: label for label, name in enumerate(names)}

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        path, label = self.samples[index]
        return self._transformed(self.loader(path), label)


class ImageFolder(DatasetFolder):
    """Images at any depth under ``root/class``, read as RGB."""

    def __init__(
        self,
        root: Root,
        transform: Change = None,
        target_transform: Change = None,
        loader: Callable[[str], Any] = default_loader,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> None:
        extensions = None if is_valid_file else IMG_EXTENSIONS
        super().__init__(
            root, loader, extensions, transform, target_transform, is_valid_file, allow_empty
        )
        self.imgs = self.samples
