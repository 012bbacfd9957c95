"""Transforms and grids, against values worked out by hand. tests/conformance has torchvision's."""

import io

import numpy as np
import pytest
from PIL import Image

import cotan as ct
from cotan.testing import assert_close
from cotan.vision import io as image_io
from cotan.vision import transforms as T
from cotan.vision.transforms import functional as F
from cotan.vision.transforms import v2
from cotan.vision.utils import make_grid, save_image

RAMP = [[1, 2, 3], [4, 5, 6]]


@pytest.fixture(params=["image", "tensor"])
def apply(request):
    """Runs a transform on nested lists of bytes, in each form that it takes."""

    def run(transform, values):
        pixels = ct.tensor(values, dtype=ct.uint8)
        pixels = pixels[None] if pixels.ndim == 2 else pixels
        if request.param == "tensor":
            return transform(pixels).squeeze(0).tolist()
        return F.pil_to_tensor(transform(F.to_pil_image(pixels))).squeeze(0).tolist()

    return run


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (T.RandomHorizontalFlip(1), [[3, 2, 1], [6, 5, 4]]),
        (T.RandomVerticalFlip(1), RAMP[::-1]),
        (T.RandomApply([F.vflip], 0), RAMP),
        (T.RandomChoice([F.hflip, F.vflip], [0, 1]), RAMP[::-1]),
        (T.RandomOrder([F.hflip, T.Lambda(F.vflip)]), [[6, 5, 4], [3, 2, 1]]),
        (T.CenterCrop((2, 1)), [[2], [5]]),
        (T.CenterCrop(3), [*RAMP, [0, 0, 0]]),
        (T.Pad((1, 0, 0, 0), 9), [[9, 1, 2, 3], [9, 4, 5, 6]]),
        (T.Pad((2, 0, 0, 0), padding_mode="edge"), [[1, 1, 1, 2, 3], [4, 4, 4, 5, 6]]),
        (T.Pad((2, 0, 0, 0), padding_mode="reflect"), [[3, 2, 1, 2, 3], [6, 5, 4, 5, 6]]),
        (T.Pad((2, 0, 0, 0), padding_mode="symmetric"), [[2, 1, 1, 2, 3], [5, 4, 4, 5, 6]]),
        (T.Resize(4, T.InterpolationMode.NEAREST), np.kron(RAMP, np.ones((2, 2))).tolist()),
        (T.Resize((2, 1)), [[2], [5]]),
        (T.RandomRotation((180, 180)), [[6, 5, 4], [3, 2, 1]]),
        (lambda x: F.affine(x, 0, (1, 0), 1, 0, fill=9), [[9, 1, 2], [9, 4, 5]]),
        (T.ColorJitter(brightness=(2, 2)), [[2, 4, 6], [8, 10, 12]]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_known_results(apply, transform, expected):
    assert apply(transform, RAMP) == expected


def test_colors(apply):
    red = [[[255]], [[0]], [[0]]]
    assert apply(T.Grayscale(), red) == [[76]]
    assert apply(T.RandomGrayscale(1), red) == apply(T.ColorJitter(saturation=(0, 0)), red)
    assert apply(T.ColorJitter(hue=(1 / 3, 1 / 3)), red) == [[[0]], [[255]], [[0]]]


def test_a_random_crop_reaches_every_place(apply):
    corners = {apply(T.RandomCrop(1), RAMP)[0][0] for _ in range(80)}
    assert corners == {1, 2, 3, 4, 5, 6}
    assert np.shape(apply(T.RandomCrop(5, pad_if_needed=True), RAMP)) == (5, 5)


def test_a_resized_crop_keeps_to_its_bounds():
    image = ct.empty(1, 200, 300)
    for _ in range(50):
        top, left, height, width = T.RandomResizedCrop.get_params(image, (0.2, 0.4), (1, 2))
        assert 0 <= top <= 200 - height and 0 <= left <= 300 - width
        assert 0.19 < height * width / 60_000 < 0.41 and 0.98 < width / height < 2.02
    assert T.RandomResizedCrop.get_params(image, (1, 1), (1, 1)) == (0, 50, 200, 200)


def test_erasing_changes_one_rectangle_of_a_copy():
    image = ct.ones(2, 10, 10)
    erased = T.RandomErasing(1, (0.16, 0.16), (4, 4), [2, 3])(image)
    assert (erased[0] == 2).sum() == 16 and (erased[1] == 3).any(1).sum() == 8
    assert image.min() == image.max() == 1


def test_to_tensor_and_back():
    pixels = np.arange(256, dtype=np.uint8).reshape(8, 8, 4)
    image = Image.fromarray(pixels)
    x = T.ToTensor()(image)
    np.testing.assert_array_equal(x, pixels.transpose(2, 0, 1) / np.float32(255), strict=True)
    assert x.is_contiguous() and T.ToPILImage()(x) == image
    assert ct.equal(v2.Compose([v2.ToImage(), v2.ToDtype(ct.float32, scale=True)])(image), x)


def test_normalize():
    x = ct.ones(2, 1, 1)
    assert T.Normalize([1, 3], [2, 4])(x).flatten().tolist() == [0, -0.5]
    assert T.Normalize(0.5, (0.25,))(x).flatten().tolist() == [2, 2]
    assert x.flatten().tolist() == [1, 1]


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (T.ToTensor(), TypeError, "PIL image or a NumPy array"),
        (lambda x: T.Normalize(0, 1)(F.to_pil_image(x)), TypeError, "ToTensor"),
        (T.Normalize([0], [0]), ValueError, "std"),
        (T.Normalize([0] * 3, [1] * 3), RuntimeError, r"\[3, 4, 4\]"),
        (lambda x: T.Resize(2)(x.numpy()), TypeError, "ndarray"),
        (T.RandomCrop(5), ValueError, "5x5"),
        (T.Pad(1, padding_mode="wrap"), ValueError, "wrap"),
        (lambda x: T.RandomRotation(-5), ValueError, "degrees"),
        (lambda x: T.ColorJitter(hue=0.6), ValueError, "hue"),
    ],
)
def test_mistakes_are_named(use, error, message):
    with pytest.raises(error, match=message):
        use(ct.ones(1, 4, 4))


def test_a_grid_and_its_file():
    images = ct.tensor([2.0, 3, 6], requires_grad=True).view(3, 1, 1, 1)
    grid = make_grid(images, nrow=2, padding=1, normalize=True, pad_value=0.5)
    assert_close(grid[:, 1::2, 1::2], ct.tensor([[0, 0.25], [1, 0.5]]).expand(3, 2, 2))
    assert grid.shape == (3, 5, 5) and (grid[:, ::2] == 0.5).all()
    save_image(grid, file := io.BytesIO(), "png")
    saved = image_io.decode_image(ct.tensor(list(file.getvalue()), dtype=ct.uint8), "gray")
    assert saved[0, 1::2, 1::2].tolist() == [[0, 64], [255, 128]]
