"""Runs both demos on small files. COTAN_BUILD names the build that has the C one."""

import gzip
import os
import pty
import re
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
COMMANDS = {
    "c": [ROOT / os.environ.get("COTAN_BUILD", "build/release") / "examples/fashion_mnist"],
    "python": [sys.executable, "-W", "error", ROOT / "examples/fashion_mnist.py"],
}
IMAGES, LABELS = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"
TEST_IMAGES, TEST_LABELS = "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"
PROGRESS = r"epoch \d+/\d+ +\d+%  loss ([\d.]+)  gradient norm +([\d.]+) +\d+ samples/s"


def idx(array):
    return struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


def stripes(count):
    """Noise with a bright stripe, whose place gives the label."""
    labels = np.arange(count, dtype=np.uint8) % 10
    images = np.random.default_rng(count).integers(60, size=(count, 28, 28), dtype=np.uint8)
    for image, label in zip(images, labels):
        image[4 + 2 * label : 6 + 2 * label] = 255
    return idx(images), idx(labels)


def write_dataset(folder, train_count=12, pack=gzip.compress, suffix=".gz"):
    contents = (*stripes(train_count), *stripes(10))
    for name, content in zip((IMAGES, LABELS, TEST_IMAGES, TEST_LABELS), contents):
        (folder / f"{name}{suffix}").write_bytes(pack(content))


@pytest.fixture
def folder(tmp_path):
    path = tmp_path / "the user's data"
    path.mkdir()
    return path


@pytest.fixture(params=[pytest.param("c", marks=pytest.mark.sanitized), "python"])
def demo(request):
    def run(*args, stdout=subprocess.PIPE):
        return subprocess.run(
            [*COMMANDS[request.param], *args],
            stdout=stdout,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": str(ROOT / "python")},
            timeout=120,
            check=False,
        )

    return run


def assert_refused(result, path, reason):
    assert (result.returncode, result.stdout) == (1, b"")
    assert result.stderr.decode() == f"error: {path}: {reason}\n"


@pytest.mark.parametrize("demo", COMMANDS, indirect=True)  # too slow to be sanitized
def test_learns_and_writes_a_plain_log(demo, folder):
    write_dataset(folder, train_count=70)  # a whole batch and a short one
    result = demo(folder, "8")
    assert (result.returncode, result.stderr) == (0, b"")
    first, *progress, last, _ = result.stdout.decode().split("\n")
    assert first.endswith("70 training and 10 test images")
    losses, norms = zip(*(map(float, re.fullmatch(PROGRESS, line).groups()) for line in progress))
    assert len(losses) == 8
    assert losses[-1] < losses[0] / 4
    assert min(norms) > 0
    assert last == "test accuracy 100.0%"


@pytest.mark.parametrize("demo", COMMANDS, indirect=True)
def test_a_device_gives_the_cpus_loss(demo, folder, monkeypatch):
    monkeypatch.setenv("COTAN_PLUGINS", str(COMMANDS["c"][0].parent / "plugin/libcotan_toy.so"))
    write_dataset(folder, train_count=2)
    cpu, toy = (demo(folder, "1", device).stdout.decode() for device in ("cpu", "toy"))
    assert "(toy:0)" in toy
    figures = [[*map(float, re.search(PROGRESS, log).groups())] for log in (cpu, toy)]
    assert figures[1] == pytest.approx(figures[0], abs=2e-3)
    missing = demo(folder, "1", "toy:7")
    assert (missing.returncode, missing.stdout) == (1, b"")
    assert missing.stderr.startswith(b"error: toy:7 is not available")


@pytest.mark.parametrize("demo", COMMANDS, indirect=True)
def test_rewrites_one_line_on_a_terminal(demo, folder):
    write_dataset(folder, train_count=641)
    screen, terminal = pty.openpty()
    assert demo(folder, "1", stdout=terminal).returncode == 0
    shown = b""
    while not shown.endswith(b"%\r\n"):
        shown += os.read(screen, 4096)
    os.close(terminal)
    os.close(screen)
    _, progress, _ = shown.decode().split("\r\n", 2)
    early, final = progress.split("\r")
    assert re.fullmatch(PROGRESS, early)
    assert re.fullmatch(PROGRESS, final)
    assert len(final) >= len(early)


@pytest.mark.parametrize("suffix", [".gz", ""])
@pytest.mark.parametrize("pack", [gzip.compress, bytes], ids=["gzipped", "unpacked"])
def test_reads_either_form_under_either_name(demo, folder, pack, suffix):
    write_dataset(folder, pack=pack, suffix=suffix)
    result = demo(folder, "1")
    assert result.returncode == 0
    assert b"12 training and 10 test images" in result.stdout


@pytest.mark.parametrize("name", [IMAGES, LABELS, TEST_IMAGES, TEST_LABELS])
def test_missing_file(demo, folder, name):
    write_dataset(folder)
    (folder / f"{name}.gz").unlink()
    assert_refused(demo(folder), folder / name, "no such file, with or without .gz")


def test_folder_in_place_of_a_file(demo, folder):
    write_dataset(folder, suffix="")
    (folder / LABELS).unlink()
    (folder / LABELS).mkdir()
    assert_refused(demo(folder), folder / LABELS, "Is a directory")


def flip(data, position):
    return data[:position] + bytes([data[position] ^ 0xFF]) + data[position:][1:]


def with_number(position, value):
    return lambda data: data[:position] + struct.pack(">I", value) + data[position + 4 :]


TRUNCATED, CORRUPT = "the file is truncated", "the compressed data is corrupt"
DAMAGED_ARCHIVES = {
    "empty": (lambda data: b"", TRUNCATED),
    "cut in the header": (lambda data: data[:5], TRUNCATED),
    "cut in half": (lambda data: data[: len(data) // 2], TRUNCATED),
    "no trailer": (lambda data: data[:-8], TRUNCATED),
    "one byte short": (lambda data: data[:-1], TRUNCATED),
    "bad CRC": (lambda data: flip(data, -6), CORRUPT),
    "bad length": (lambda data: flip(data, -1), CORRUPT),
    "bad block": (lambda data: data[:10] + b"\xff" + data[11:], CORRUPT),
}


@pytest.mark.parametrize("name", [IMAGES, TEST_LABELS])
@pytest.mark.parametrize(("damage", "reason"), DAMAGED_ARCHIVES.values(), ids=DAMAGED_ARCHIVES)
def test_damaged_archive(demo, folder, name, damage, reason):
    write_dataset(folder, train_count=200)  # more than zlib's buffers hold
    path = folder / f"{name}.gz"
    path.write_bytes(damage(path.read_bytes()))
    assert_refused(demo(folder), path, reason)


WRONG_CONTENTS = [
    (IMAGES, lambda data: data[:10], TRUNCATED),
    (IMAGES, lambda data: data[:-1], TRUNCATED),
    (IMAGES, lambda data: data + b"\0", "the file is longer than its header says"),
    (IMAGES, with_number(0, 0x801), "the magic number is 0x00000801, not 0x00000803"),
    (LABELS, lambda data: b"<html>" + data, "the magic number is 0x3c68746d, not 0x00000801"),
    (IMAGES, with_number(4, 0), "the header gives 0 items, not 1 to 1000000"),
    (IMAGES, with_number(4, 2**32 - 1), "the header gives 4294967295 items, not 1 to 1000000"),
    (IMAGES, with_number(4, 100_000), TRUNCATED),
    (IMAGES, with_number(8, 2**31), "the images are 2147483648 by 28, not 28 by 28"),
    (TEST_IMAGES, with_number(12, 27), "the images are 28 by 27, not 28 by 28"),
    (LABELS, lambda data: stripes(11)[1], "there are 11 labels for 12 images"),
    (LABELS, lambda data: data[:-1] + b"\x0a", "the label 10 is not in 0 to 9"),
    (TEST_LABELS, lambda data: data[:-1] + b"\xff", "the label 255 is not in 0 to 9"),
]


@pytest.mark.parametrize(("name", "change", "reason"), WRONG_CONTENTS)
def test_wrong_content(demo, folder, name, change, reason):
    write_dataset(folder, pack=bytes, suffix="")
    path = folder / name
    path.write_bytes(change(path.read_bytes()))
    assert_refused(demo(folder), path, reason)


@pytest.mark.parametrize("args", [[], [".", "0"], [".", "2x"], [".", "1", "cpu", "1"]])
def test_bad_arguments(demo, args):
    result = demo(*args)
    assert result.returncode == 2
    assert result.stderr.startswith(b"usage:")
