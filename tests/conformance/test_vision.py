"""cotan.vision against torchvision."""

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from test_vision_datasets import MNIST_FILES, write

import cotan as ct
import cotan.vision

PIXELS = np.random.default_rng(0).integers(0, 256, (22, 31, 3), np.uint8)
BILINEAR, BICUBIC, NEAREST = Image.BILINEAR, Image.BICUBIC, Image.NEAREST
CALLS = [
    ("resize", 11),
    ("resize", (40, 9)),
    ("resize", [30], BICUBIC, 35),
    ("resize", (9, 50), NEAREST),
    ("resize", 8, BILINEAR, None, False),
    *(("center_crop", size) for size in (7, 8, (25, 10), (26, 36))),
    ("crop", -2, 25, 9, 9),
    ("resized_crop", 1, 2, 9, 12, (16, 16)),
    ("pad", 2, 1),
    ("pad", (-1, 2)),
    *(("pad", (1, 2, 3, 4), 0, mode) for mode in ("edge", "reflect", "symmetric")),
    ("hflip",),
    ("vflip",),
    ("rotate", 33.0),
    ("rotate", -100.0, BILINEAR, False, (5, 9), 1),
    ("affine", 20.0, (3, -2), 1.3, (10.0, -15.0)),
    ("affine", -70.0, (0, 1), 0.8, 12.0, BILINEAR, 1, (4, 4)),
    ("rgb_to_grayscale", 1),
    ("rgb_to_grayscale", 3),
    *(
        (f"adjust_{name}", f)
        for name in ("brightness", "contrast", "saturation")
        for f in (0.4, 1.7)
    ),
    *(("adjust_hue", turn) for turn in (-0.3, 0.1)),
    ("gaussian_blur", 3),
    ("gaussian_blur", [3, 7], [0.5, 2.0]),
]


def forms(library, kind):
    if kind in ("RGB", "L"):
        return Image.fromarray(PIXELS).convert(kind)
    pixels = library.tensor(PIXELS).permute(2, 0, 1)
    return pixels if kind == "bytes" else library.stack([pixels / 255, pixels / 300])


def assert_same(ours, theirs, atol=0):
    assert getattr(ours, "mode", 0) == getattr(theirs, "mode", 0) or isinstance(ours, ct.Tensor)
    ours, theirs = (
        np.asarray(ours),
        theirs.numpy() if torch.is_tensor(theirs) else np.asarray(theirs),
    )
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    np.testing.assert_allclose(ours.astype(float), theirs.astype(float), rtol=0, atol=atol)


@pytest.mark.filterwarnings("ignore:Anti-alias option")
@pytest.mark.parametrize("kind", ["RGB", "L", "bytes", "floats"])
@pytest.mark.parametrize("call", CALLS, ids=str)
def test_functions(call, kind):
    ours, theirs = (
        getattr(vision.transforms.functional, call[0])(forms(library, kind), *call[1:])
        for library, vision in [(ct, cotan.vision), (torch, torchvision)]
    )
    is_rounded = kind == "bytes" or call[0] == "gaussian_blur"  # from floats, which may tie
    assert_same(ours, theirs, 1e-5 if kind == "floats" else int(is_rounded))


@pytest.mark.parametrize("mode", ["1", "L", "P", "I", "F", "LA", "RGB", "RGBA", "CMYK"])
def test_conversions(mode):
    image = Image.fromarray(PIXELS).convert(mode)
    for name in "ToTensor", "PILToTensor":
        ours, theirs = (getattr(v.transforms, name)()(image) for v in (cotan.vision, torchvision))
        assert_same(ours, theirs)
        if mode != "1":
            assert_same(
                cotan.vision.transforms.ToPILImage()(ours),
                torchvision.transforms.ToPILImage()(theirs),
            )


@pytest.mark.parametrize("given", ["uint8", "int16", "float32"])
@pytest.mark.parametrize("wanted", ["uint8", "int16", "float64"])
def test_dtypes(given, wanted):
    def convert(library, vision):
        x, change = forms(library, "bytes"), vision.transforms.functional.convert_image_dtype
        return change(change(x, getattr(library, given)), getattr(library, wanted))

    assert_same(convert(ct, cotan.vision), convert(torch, torchvision))


@pytest.mark.parametrize("shape", [(4, 5), (1, 4, 5), (7, 1, 4, 5), (3, 3, 4, 5)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"nrow": 2, "padding": 1, "pad_value": 0.5, "normalize": True},
        {"normalize": True, "scale_each": True, "padding": 0},
        {"normalize": True, "value_range": (-1, 1)},
    ],
)
def test_grids(shape, options, tmp_path):
    images = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    cotan.vision.utils.save_image(ct.tensor(images), tmp_path / "a.png", **options)
    torchvision.utils.save_image(torch.tensor(images), tmp_path / "b.png", **options)
    assert_same(
        cotan.vision.io.read_image(tmp_path / "a.png"),
        torchvision.io.read_image(tmp_path / "b.png"),
    )


def test_the_data_sets_have_the_same_sources_and_layout(tmp_path):
    write(tmp_path / "MNIST/raw", MNIST_FILES)
    for ours, theirs in zip(
        *(v.datasets.MNIST(tmp_path) for v in (cotan.vision, torchvision)), strict=True
    ):
        assert ours == theirs
    for name in "MNIST", "FashionMNIST", "KMNIST":
        ours, theirs = (getattr(v.datasets, name) for v in (cotan.vision, torchvision))
        assert (ours.resources, ours.classes) == (theirs.resources, theirs.classes)
        assert set(ours.mirrors) <= set(theirs.mirrors)
    for name in "CIFAR10", "CIFAR100":
        ours, theirs = (getattr(v.datasets, name) for v in (cotan.vision, torchvision))
        for trait in "base_folder", "url", "filename", "tgz_md5":
            assert getattr(ours, trait) == getattr(theirs, trait)


@pytest.mark.parametrize(
    ("block", "options"),
    [
        ("BasicBlock", {}),
        ("Bottleneck", {"groups": 2, "width_per_group": 2}),
        ("Bottleneck", {"width_per_group": 4, "replace_stride_with_dilation": [False, True, True]}),
    ],
)
def test_resnets(block, options):
    ours, theirs = (
        v.models.ResNet(getattr(v.models.resnet, block), [1, 2, 2, 1], 5, **options)
        for v in (cotan.vision, torchvision)
    )
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict({k: ct.tensor(v.numpy()) for k, v in theirs.state_dict().items()})
    images = np.random.default_rng(0).random((4, 3, 40, 40), np.float32)
    assert_same(ours(ct.tensor(images)).detach(), theirs(torch.tensor(images)).detach(), 1e-4)


@pytest.mark.parametrize("name", [n for n in cotan.vision.models.resnet.__all__ if n.islower()])
def test_the_named_resnets_are_as_large(name):
    count = sum(p.numel() for p in getattr(cotan.vision.models, name)().parameters())
    assert count == torchvision.models.get_model_weights(name).DEFAULT.meta["num_params"]
