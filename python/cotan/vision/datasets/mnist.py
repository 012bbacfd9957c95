"""MNIST, and the data sets in its format."""

from __future__ import annotations

import gzip
import math
import struct
import zlib
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

import cotan as ct
from cotan._C import Tensor
from cotan._download import store
from cotan.vision.datasets.utils import _damaged, _download, _not_found
from cotan.vision.datasets.vision import Change, Root, VisionDataset

__all__ = ["KMNIST", "MNIST", "FashionMNIST"]

_UNSIGNED_BYTES = 0x0800  # the first word of an IDX file, less its rank
_FILES = [
    f"{part}-{kind}-ubyte.gz"
    for part in ("train", "t10k")
    for kind in ("images-idx3", "labels-idx1")
]


def _read_idx(packed: Path, rank: int) -> Tensor:
    """Reads the unpacked file if it is there, and else the packed one."""
    path = packed.with_suffix("") if packed.with_suffix("").is_file() else packed
    if not path.is_file():
        raise _not_found(packed.with_suffix(""))
    try:
        content = gzip.decompress(path.read_bytes()) if path == packed else path.read_bytes()
        kind, *shape = struct.unpack_from(f">{1 + rank}I", content)
    except (EOFError, gzip.BadGzipFile, zlib.error, struct.error) as error:
        raise _damaged(path, error) from error
    if kind != _UNSIGNED_BYTES + rank:
        raise _damaged(path, f"it is no IDX file of bytes with {rank} axes")
    values = np.frombuffer(content, np.uint8, offset=4 * (1 + rank))
    if len(values) != math.prod(shape):
        raise _damaged(path, f"it holds {len(values)} values, but its header says {shape}")
    return ct.tensor(values, device="cpu").view(shape)


class MNIST(VisionDataset):
    """Handwritten digits of 28x28, by LeCun, Cortes and Burges, from ``root/MNIST/raw``.

    ``data`` and ``targets`` are tensors that hold all of them.
    """

    mirrors: ClassVar = ["https://ossci-datasets.s3.amazonaws.com/mnist/"]
    resources: ClassVar = list(
        zip(
            _FILES,
            [
                "f68b3c2dcbeaaa9fbdd348bbdeb94873",
                "d53e105ee54ea40749a09fcbcd1e9432",
                "9fb629c4189551a2d022fa330f9573f3",
                "ec29112dd5afa0611ce80d1b7f02629c",
            ],
        )
    )
    classes: ClassVar = [
        f"{digit} - {name}"
        for digit, name in enumerate(
            ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
        )
    ]

    def __init__(
        self,
        root: Root,
        train: bool = True,
        transform: Change = None,
        target_transform: Change = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.train = train
        images, labels = (
            Path(self.raw_folder, name) for name in (_FILES[:2] if train else _FILES[2:])
        )
        if download and not (_is_there(images) and _is_there(labels)):
            self.download()
        self.data, self.targets = _read_idx(images, 3), _read_idx(labels, 1).long()
        if len(self.data) != len(self.targets):
            raise _damaged(labels, f"it has {len(self.targets)} labels for {len(self.data)} images")

    @property
    def raw_folder(self) -> str:
        """Where the files are."""
        return str(Path(self.root, type(self).__name__, "raw"))

    @property
    def class_to_idx(self) -> dict[str, int]:
        """The label of each class."""
        return {name: label for label, name in enumerate(self.classes)}

    train_data = test_data = property(lambda self: self.data, doc="An older name of ``data``.")
    train_labels = test_labels = property(lambda self: self.targets, doc="``targets``, likewise.")

    def download(self) -> None:
        """Fetches and unpacks the files that are not there yet."""
        for name, md5 in self.resources:
            packed = Path(self.raw_folder, name)
            if not _is_there(packed):
                _download([mirror + name for mirror in self.mirrors], packed, md5)
                with gzip.open(packed) as source:
                    store(source, packed.with_suffix(""))

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return self._item_of(self.data[index].numpy(), int(self.targets[index]))

    def _collated(self, indices: Tensor) -> list[Tensor] | None:
        if not (self._only_normalizes() and isinstance(self.targets, Tensor)):
            return None
        return self._batch_of(self.data[indices].unsqueeze(1), self.targets[indices].long())


def _is_there(packed: Path) -> bool:
    return packed.is_file() or packed.with_suffix("").is_file()


class FashionMNIST(MNIST):
    """Zalando's pictures of clothes, from ``root/FashionMNIST/raw``."""

    mirrors: ClassVar = ["http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"]
    resources: ClassVar = list(
        zip(
            _FILES,
            [
                "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
                "25c81989df183df01b3e8a0aad5dffbe",
                "bef4ecab320f06d8554ea6380940ec79",
                "bb300cfdad3c16e7a12a480ee83cd310",
            ],
        )
    )
    classes: ClassVar = [
        *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
        *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
    ]


class KMNIST(MNIST):
    """Cursive Japanese characters, by Clanuwat and others, from ``root/KMNIST/raw``."""

    mirrors: ClassVar = ["http://codh.rois.ac.jp/kmnist/dataset/kmnist/"]
    resources: ClassVar = list(
        zip(
            _FILES,
            [
                "bdb82020997e1d708af4cf47b453dcf7",
                "e144d726b3acfaa3e44228e80efcd344",
                "5c965bf0a639b31b8f53240b1b52f4d7",
                "7320c461ea6c1c855c0b718fb2a4b134",
            ],
        )
    )
    classes: ClassVar = ["o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo"]
