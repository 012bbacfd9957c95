"""Layers that PyTorch's own samples leave out, or use in few ways, built from the same source."""

import numpy as np
import pytest
import torch

import cotan as ct

pytestmark = pytest.mark.filterwarnings("ignore")  # PyTorch's, about its older spellings

SIGNALS, IMAGES, VOLUMES = (2, 4, 7), (2, 4, 6, 8), (2, 4, 3, 4, 5)

LAYERS = [
    ("Conv1d(4, 2, 4, padding='same', dilation=3, padding_mode='circular')", SIGNALS),
    ("Conv2d(4, 6, (2, 3), padding='same', groups=2, bias=False)", IMAGES),
    ("Conv2d(4, 2, 3, padding=(2, 1), padding_mode='reflect')", IMAGES[1:]),
    ("Conv3d(4, 2, 2, 2, (1, 0, 2), padding_mode='replicate')", VOLUMES),
    ("ConvTranspose2d(4, 6, 3, (2, 1), 1, (1, 2), 2, dilation=(1, 3))", IMAGES),
    ("ConvTranspose2d(4, 2, 1, 3, 2)", IMAGES),
    ("ConvTranspose3d(4, 2, 3, 2, 1, 1)", VOLUMES[1:]),
    ("MaxPool1d(7)", SIGNALS),
    ("MaxPool2d((6, 8), ceil_mode=True)", IMAGES),
    ("LPPool2d(2, 4, ceil_mode=True)", IMAGES),
    ("AdaptiveMaxPool3d((2, None, 3))", VOLUMES),
    ("AdaptiveAvgPool1d(9)", SIGNALS),
    ("AvgPool3d(2, 2, 1, True, False)", VOLUMES),
    ("ZeroPad2d((1, -2, 0, 3))", IMAGES),
    ("ConstantPad1d(2, 1.5)", SIGNALS),
    ("ReflectionPad3d(2)", VOLUMES),
    ("ReplicationPad2d((3, -1, 2, 0))", IMAGES),
    ("CircularPad2d((3, -1, 2, 0))", IMAGES),
    ("Upsample(scale_factor=(1.3, 2.7))", IMAGES),
    ("Upsample(scale_factor=1.1, mode='nearest-exact')", IMAGES),
    ("Upsample(scale_factor=1.3, mode='bicubic')", IMAGES),
    ("Upsample(scale_factor=(1.1, 1.6), mode='bilinear')", IMAGES),
    ("Upsample(scale_factor=1.7, mode='trilinear', recompute_scale_factor=True)", VOLUMES),
    ("UpsamplingBilinear2d((5, 11))", IMAGES),
    ("UpsamplingNearest2d(scale_factor=2)", IMAGES),
    ("PixelShuffle(2)", IMAGES),
    ("PixelUnshuffle(2)", IMAGES),
    ("ChannelShuffle(2)", IMAGES),
    ("Unfold((2, 3), 2, 1, (1, 2))", IMAGES),
    ("Fold((3, 6), 2, (2, 1), (0, 1))", SIGNALS),
    ("Unflatten(1, (2, -1))", SIGNALS),
    ("LocalResponseNorm(2, 0.5)", IMAGES),
    ("Dropout2d(1.0)", IMAGES),
    ("Embedding(5, 3, -1, 1.0, 1.0, True)", None),
    ("EmbeddingBag(5, 3, max_norm=1.0, mode='max', padding_idx=1)", None),
    ("EmbeddingBag(5, 3)", None),
    ("utils.weight_norm(Conv1d(4, 2, 3), dim=2)", SIGNALS),
    ("utils.spectral_norm(ConvTranspose1d(4, 2, 3), n_power_iterations=2)", SIGNALS),
    ("utils.parametrizations.weight_norm(Linear(7, 2), dim=None)", SIGNALS),
    ("utils.parametrizations.spectral_norm(Conv2d(4, 3, 2))", IMAGES),
    ("utils.parametrizations.orthogonal(Linear(7, 7))", SIGNALS),
    ("utils.parametrizations.orthogonal(Linear(7, 3))", SIGNALS),
    ("utils.parametrizations.orthogonal(Linear(7, 9), orthogonal_map='cayley')", SIGNALS),
]

CALLS = [
    "interpolate(x, (4, 3), mode='bicubic', antialias=True)",
    "interpolate(x, scale_factor=(0.7, 1.6), mode='bilinear', antialias=True)",
    "interpolate(x, (3, 13), mode='bilinear', antialias=True, align_corners=True)",
    "interpolate(x, (9, 3), mode='lanczos', antialias=True)",
    "grid_sample(x, affine_grid(x[:, 0, :2, :3], x.shape, False), align_corners=False)",
    "max_unpool2d(*max_pool2d(x, 3, 3, return_indices=True), 3, output_size=x.shape)",
]


def results(lib, output, *inputs):
    weights = lib.tensor(np.random.default_rng(1).normal(size=tuple(output.shape)))
    grads = lib.autograd.grad(output, [x for x in inputs if x.requires_grad], weights)
    return [tensor.detach().numpy() for tensor in (output, *grads)]


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9, strict=True)


@pytest.mark.parametrize("wrap", [lambda f: f, ct.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize(("source", "shape"), LAYERS)
def test_layer(source, shape, wrap):
    torch.manual_seed(0)
    theirs, ours = (eval(source, dict(vars(lib.nn))).double() for lib in (torch, ct))
    assert repr(ours) == repr(theirs)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for param in theirs.parameters():
        param.data.mul_(1.01).add_(torch.randn_like(param).tril(-1) / 4 if param.dim() > 1 else 0)
    ours.load_state_dict({key: ct.tensor(x.numpy()) for key, x in theirs.state_dict().items()})
    random = np.random.default_rng(0)
    values = random.normal(size=shape) if shape else random.integers(0, 5, (3, 4))

    def run(lib, layer):
        x = lib.tensor(values, requires_grad=shape is not None)
        found = results(lib, layer(x), x, *layer.parameters())
        return found + [tensor.numpy() for tensor in layer.state_dict().values()]

    assert_same(run(ct, wrap(ours)), run(torch, theirs))


@pytest.mark.parametrize("source", CALLS)
def test_call(source):
    def run(lib):
        x = lib.tensor(np.random.default_rng(0).normal(size=IMAGES), requires_grad=True)
        return results(lib, eval(source, {**vars(lib.nn.functional), "x": x}), x)

    assert_same(run(ct), run(torch))
