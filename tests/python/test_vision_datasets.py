"""The data sets, on small files made here. Downloads come from a server on this machine."""

import gzip
import hashlib
import io
import os
import pickle
import struct
import tarfile

import numpy as np
import pytest
from PIL import Image

import cotan as ct
from cotan.utils.data import DataLoader, default_collate
from cotan.vision import datasets, transforms

DIGITS = np.random.default_rng(0).integers(0, 256, (3, 28, 28), np.uint8)
ROWS = np.random.default_rng(1).integers(0, 256, (2, 3072), np.uint8)


def idx(array):
    return struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


def md5(content):
    return hashlib.md5(content).hexdigest()


MNIST_FILES = {
    "train-images-idx3-ubyte": idx(DIGITS),
    "train-labels-idx1-ubyte": idx(np.uint8([7, 0, 9])),
    "t10k-images-idx3-ubyte": idx(DIGITS[2:]),
    "t10k-labels-idx1-ubyte": idx(np.uint8([4])),
}


def cifar_files(protocol=2):
    batch = pickle.dumps({"data": ROWS, "labels": [1, 0]}, protocol)
    names = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]
    return dict.fromkeys(names, batch) | {"batches.meta": pickle.dumps({"label_names": ["a", "b"]})}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


@pytest.mark.parametrize("packed", [False, True])
def test_mnist(tmp_path, packed):
    files = {f"{k}.gz": gzip.compress(v) for k, v in MNIST_FILES.items()} if packed else MNIST_FILES
    write(tmp_path / "FashionMNIST/raw", files)
    train = datasets.FashionMNIST(tmp_path)
    image, label = train[-1]
    assert (len(train), image.mode, label, train.classes[label]) == (3, "L", 9, "Ankle boot")
    np.testing.assert_array_equal(image, DIGITS[2])
    steps = transforms.Compose([transforms.ToTensor(), transforms.Normalize([0.5], [0.25], True)])
    test = pickle.loads(pickle.dumps(datasets.FashionMNIST(str(tmp_path), False, steps, str)))
    [(pixels, label)] = test
    ct.testing.assert_close((pixels, int(label)), (steps(image), 4))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("train-images-idx3-ubyte", idx(DIGITS)[:-1], "holds 2351 values"),
        ("train-images-idx3-ubyte", b"", "cannot read"),
        ("train-images-idx3-ubyte", b"<html>Not found</html>", "no IDX file"),
        ("train-images-idx3-ubyte", idx(DIGITS[:2]), "3 labels for 2 images"),
        ("train-images-idx3-ubyte.gz", gzip.compress(idx(DIGITS))[:-20], "ended before"),
        ("other", b"", "download=True"),
    ],
    ids=range(6),
)
def test_a_damaged_mnist_file_is_named(tmp_path, name, content, message):
    labels = "train-labels-idx1-ubyte"
    write(tmp_path / "MNIST/raw", {name: content, labels: MNIST_FILES[labels]})
    with pytest.raises(RuntimeError, match=message) as caught:
        datasets.MNIST(tmp_path)
    assert str(tmp_path / "MNIST/raw") in str(caught.value)


def test_mnist_downloads_from_the_first_mirror_that_is_right(tmp_path, serve, monkeypatch):
    packed = {f"{name}.gz": gzip.compress(content) for name, content in MNIST_FILES.items()}
    url = serve(packed | {f"cut/{name}": content[:-1] for name, content in packed.items()})
    monkeypatch.setattr(datasets.MNIST, "resources", [(k, md5(v)) for k, v in packed.items()])
    monkeypatch.setattr(datasets.MNIST, "mirrors", [f"{url}absent/", f"{url}cut/"])
    with pytest.raises(RuntimeError, match=r"cannot download(.|\n)*404(.|\n)*checksum"):
        datasets.MNIST(tmp_path, download=True)
    assert os.listdir(tmp_path / "MNIST/raw") == []
    datasets.MNIST.mirrors.append(url)
    assert datasets.MNIST(tmp_path, download=True).targets.tolist() == [7, 0, 9]
    assert sorted(os.listdir(tmp_path / "MNIST/raw")) == sorted([*packed, *MNIST_FILES])
    datasets.MNIST.mirrors.clear()
    assert len(datasets.MNIST(tmp_path, train=False, download=True)) == 1


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_cifar(tmp_path, protocol):
    write(tmp_path / "cifar-10-batches-py", cifar_files(protocol))
    train = datasets.CIFAR10(tmp_path)
    assert (train.targets, train.classes, train[0][0].mode) == ([1, 0] * 5, ["a", "b"], "RGB")
    pixels, _ = datasets.CIFAR10(tmp_path, False, transforms.ToTensor())[1]
    np.testing.assert_array_equal(pixels.flatten(), np.float32(ROWS[1]) / 255)
    assert ct.equal(transforms.ToTensor()(train[1][0]), pixels)


@pytest.mark.parametrize("kind", [datasets.MNIST, datasets.CIFAR10])
@pytest.mark.parametrize("last", [transforms.Normalize([0.1], [0.3]), ct.neg])
def test_a_batch_holds_its_items(tmp_path, kind, last):
    write(tmp_path / "MNIST/raw", MNIST_FILES)
    write(tmp_path / "cifar-10-batches-py", cifar_files())
    data = kind(tmp_path, transform=transforms.Compose([transforms.ToTensor(), last]))
    [batch] = DataLoader(data, batch_sampler=[[2, 0, 1]])
    ct.testing.assert_close(batch, default_collate([data[2], data[0], data[1]]), rtol=0, atol=0)
    assert batch[0].is_contiguous()


def test_cifar_runs_no_code_from_its_files(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    write(tmp_path / "cifar-10-batches-py", {"test_batch": pickle.dumps(Trap())})
    with pytest.raises(RuntimeError, match="test_batch.*mkdir"):
        datasets.CIFAR10(tmp_path, train=False)
    assert not (tmp_path / "sprung").exists()


def test_cifar_unpacks_only_its_own_files(tmp_path, serve, monkeypatch):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, content in (cifar_files() | {"../../stray": b"!"}).items():
            member = tarfile.TarInfo(f"cifar-10-batches-py/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    monkeypatch.setattr(datasets.CIFAR10, "url", serve({"all": packed.getvalue()}) + "all")
    monkeypatch.setattr(datasets.CIFAR10, "tgz_md5", md5(packed.getvalue()))
    assert len(datasets.CIFAR10(tmp_path / "data", download=True)) == 10
    assert not (tmp_path / "stray").exists()


def test_image_folder(tmp_path):
    write(tmp_path, {"cat/notes.txt": b"", "é/deep/notes.txt": b"", "stray.png": b""})
    with pytest.raises(FileNotFoundError, match="cat"):
        datasets.ImageFolder(tmp_path)
    for level, name in enumerate(["cat/b.PNG", "cat/a.bmp", "é/deep/a.png"]):
        Image.new("L", (2, 1), level).save(tmp_path / name)
    folder = datasets.ImageFolder(tmp_path, transforms.PILToTensor())
    assert folder.class_to_idx == {"cat": 0, "é": 1}
    assert [(image.tolist(), label) for image, label in folder] == [
        ([[[level] * 2]] * 3, label) for level, label in [(1, 0), (0, 0), (2, 1)]
    ]


def test_fake_data_leaves_the_generator_alone():
    state = ct.get_rng_state()
    items = list(datasets.FakeData(3, (3, 4, 5), transform=transforms.ToTensor()))
    again, _ = datasets.FakeData(3, (3, 4, 5), transform=transforms.ToTensor(), random_offset=1)[0]
    assert len(items) == 3 and ct.equal(items[1][0], again) and not ct.equal(items[0][0], again)
    assert ct.equal(ct.get_rng_state(), state)
