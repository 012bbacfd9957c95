"""CIFAR-10 and CIFAR-100. Their files are pickles, which are read without running their code."""

from __future__ import annotations

import pickle
from pathlib import Path
from typing import Any

import numpy as np

import cotan as ct
from cotan._C import Tensor
from cotan._download import store
from cotan.vision.datasets.utils import _damaged, _download, _not_found
from cotan.vision.datasets.vision import Change, Root, VisionDataset

__all__ = ["CIFAR10", "CIFAR100"]

_ARRAY_PARTS = ("_reconstruct", "_frombuffer", "ndarray", "dtype")


class _Recorded:
    """Takes down what a pickle would have passed to NumPy."""

    def __init__(self, *args: Any) -> None:
        self.args, self.state = args, None

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def as_images(self) -> Any:
        if self.state is None:
            content, dtype, shape, order = self.args
        else:
            _, shape, dtype, is_fortran, content = self.state
            order = "F" if is_fortran else "C"
        if dtype.args[0] != "u1":
            raise ValueError("its pixels are not bytes")
        content = content.encode("latin1") if isinstance(content, str) else content
        pixels = np.frombuffer(content, np.uint8).reshape(shape, order=order)
        return pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in _ARRAY_PARTS:
            return _Recorded
        if (module, name) == ("_codecs", "encode"):  # how protocol 2 spells bytes
            return lambda text, encoding: text
        raise pickle.UnpicklingError(f"it names {module}.{name}, which is no part of CIFAR")


def _read(path: Path, *keys: str) -> list[Any]:
    if not path.is_file():
        raise _not_found(path)
    with path.open("rb") as file:
        try:
            entries = _Unpickler(file, encoding="latin1").load()
            return [
                entries[key].as_images() if key == "data" else list(entries[key]) for key in keys
            ]
        except Exception as error:  # a damaged pickle can raise nearly any
            raise _damaged(path, f"{type(error).__name__}: {error}") from error


class CIFAR10(VisionDataset):
    """Krizhevsky's color pictures of 32x32 in 10 classes, from ``root/cifar-10-batches-py``.

    ``data`` is an array of [count, 32, 32, 3], and ``targets`` is a list.
    """

    base_folder = "cifar-10-batches-py"
    url = "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz"
    filename = "cifar-10-python.tar.gz"
    tgz_md5 = "c58f30108f718f92721af3b95e74349a"
    _train_files = tuple(f"data_batch_{number}" for number in range(1, 6))
    _test_file, _names_file = "test_batch", "batches.meta"
    _labels_key, _names_key = "labels", "label_names"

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
        if download:
            self.download()
        folder, parts = Path(self.root, self.base_folder), []
        self.targets: Any = []
        for name in self._train_files if train else [self._test_file]:
            images, labels = _read(folder / name, "data", self._labels_key)
            if len(images) != len(labels):
                raise _damaged(
                    folder / name, f"it has {len(labels)} labels for {len(images)} images"
                )
            parts.append(images)
            self.targets += labels
        self.data = np.ascontiguousarray(np.concatenate(parts))
        (self.classes,) = _read(folder / self._names_file, self._names_key)
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}

    def download(self) -> None:
        """Fetches and unpacks the archive, unless its files are there."""
        import tarfile

        files = (*self._train_files, self._test_file, self._names_file)
        wanted = [f"{self.base_folder}/{name}" for name in files]
        if all(Path(self.root, name).is_file() for name in wanted):
            return
        _download([self.url], Path(self.root, self.filename), self.tgz_md5)
        with tarfile.open(Path(self.root, self.filename)) as archive:
            for member in archive:
                if member.name in wanted and (source := archive.extractfile(member)):
                    store(source, Path(self.root, member.name))

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return self._item_of(self.data[index], self.targets[index])

    def _collated(self, indices: Tensor) -> list[Tensor] | None:
        if not (self._only_normalizes() and isinstance(self.data, np.ndarray)):
            return None
        positions = indices.tolist()
        labels = [self.targets[position] for position in positions]
        if any(type(label) is not int for label in labels):
            return None
        return self._batch_of(
            ct.from_numpy(self.data[positions]).movedim(-1, 1), ct.tensor(labels, device="cpu")
        )


class CIFAR100(CIFAR10):
    """As ``CIFAR10``, in 100 classes, from ``root/cifar-100-python``."""

    base_folder = "cifar-100-python"
    url = "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz"
    filename = "cifar-100-python.tar.gz"
    tgz_md5 = "eb9058c3a382ffc7106e4002c42a8d85"
    _train_files = ("train",)
    _test_file, _names_file = "test", "meta"
    _labels_key, _names_key = "fine_labels", "fine_label_names"
