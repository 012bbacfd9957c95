"""Reads Fashion-MNIST, or any other data set in its format.

That is IDX: a magic number, the size of each axis, then one byte per element. The numbers in the
header are big-endian and 32 bits wide.
"""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path

import numpy as np

import cotan as ct

IMAGE_SIDE = 28
CLASSES = 10
MAGIC_FOR_BYTES = 0x800
MAX_COUNT = 1_000_000


class DatasetError(Exception):
    """A file is missing or damaged. The message names it."""


@contextmanager
def open_file(plain: Path) -> Iterator[BufferedIOBase]:
    """Opens a file by its content, and puts its name on whatever goes wrong in reading it."""
    path = plain.with_suffix(".gz")
    try:
        path = path if path.exists() else plain
        with path.open("rb") as file:
            yield gzip.GzipFile(fileobj=file) if file.peek().startswith(b"\x1f\x8b") else file
    except FileNotFoundError:
        raise DatasetError(f"{path}: no such file, with or without .gz") from None
    except EOFError:
        raise DatasetError(f"{path}: the file is truncated") from None
    except (gzip.BadGzipFile, zlib.error):
        raise DatasetError(f"{path}: the compressed data is corrupt") from None
    except OSError as error:
        raise DatasetError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise DatasetError(f"{path}: {error}") from None


def read_bytes(file: BufferedIOBase, count: int) -> bytes:
    data = file.read(count)
    if len(data) < count:
        raise EOFError
    return data


def read_header(file: BufferedIOBase, rank: int) -> list[int]:
    magic = int.from_bytes(read_bytes(file, 4))
    if magic != MAGIC_FOR_BYTES + rank:
        raise ValueError(f"the magic number is {magic:#010x}, not {MAGIC_FOR_BYTES + rank:#010x}")
    shape = [int.from_bytes(read_bytes(file, 4)) for _ in range(rank)]
    if not 1 <= shape[0] <= MAX_COUNT:
        raise ValueError(f"the header gives {shape[0]} items, not 1 to {MAX_COUNT}")
    return shape


def read_body(file: BufferedIOBase, count: int) -> ct.Tensor:
    data = read_bytes(file, count)
    if file.read(1):  # reaching the end also checks the CRC
        raise ValueError("the file is longer than its header says")
    return ct.from_numpy(np.frombuffer(data, np.uint8))


def read_dataset(folder: Path, part: str) -> tuple[ct.Tensor, ct.Tensor]:
    """Returns the uint8 images [count, 1, 28, 28] and int64 labels of "train" or "t10k".

    The two files may be gzipped or not, and named with ".gz" or without.
    """
    with open_file(folder / f"{part}-images-idx3-ubyte") as file:
        count, height, width = read_header(file, 3)
        if height != IMAGE_SIDE or width != IMAGE_SIDE:
            raise ValueError(
                f"the images are {height} by {width}, not {IMAGE_SIDE} by {IMAGE_SIDE}"
            )
        images = read_body(file, count * height * width).view(count, 1, height, width)
    with open_file(folder / f"{part}-labels-idx1-ubyte") as file:
        (label_count,) = read_header(file, 1)
        if label_count != count:
            raise ValueError(f"there are {label_count} labels for {count} images")
        labels = read_body(file, count).long()
        if (greatest := labels.max().item()) >= CLASSES:
            raise ValueError(f"the label {greatest} is not in 0 to {CLASSES - 1}")
    return images, labels
