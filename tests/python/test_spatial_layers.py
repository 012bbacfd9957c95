"""What the layers over signals, images and volumes add to their ops."""

import pytest

import cotan as ct
import cotan.nn.functional as F
from cotan import nn
from cotan.testing import assert_close

SIGNAL = [[1.0, 2.0, 3.0]]


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("zeros", [2100, 3210, 321]),
        ("reflect", [2123, 3212, 2321]),
        ("replicate", [2111, 3211, 3321]),
        ("circular", [2132, 3213, 1321]),
    ],
)
def test_a_convolution_pads_in_each_mode(mode, expected):
    layer = nn.Conv1d(1, 1, 4, padding=2, padding_mode=mode, bias=False)
    layer.weight.data = ct.tensor([[[1.0, 10, 100, 1000]]])
    assert layer(ct.tensor(SIGNAL))[0, :3].tolist() == expected


@pytest.mark.parametrize("mode", ["zeros", "replicate"])
def test_same_padding_puts_the_odd_one_after(mode):
    layer = nn.Conv3d(1, 1, (2, 3, 4), padding="same", dilation=(1, 2, 1), padding_mode=mode)
    x = ct.randn(1, 3, 4, 5)
    padded = F.pad(x, (1, 2, 2, 2, 0, 1), "constant" if mode == "zeros" else mode)
    assert_close(layer(x), F.conv3d(padded, layer.weight, layer.bias, dilation=(1, 2, 1)))


def test_a_transposed_convolution_reaches_a_given_size():
    layer, x = nn.ConvTranspose2d(2, 4, 3, 2, 1, groups=2), ct.randn(1, 2, 3, 3)
    assert layer.weight.shape == (2, 2, 3, 3) and layer(x).shape == (1, 4, 5, 5)
    expected = F.conv_transpose2d(x, layer.weight, layer.bias, 2, 1, (1, 0), 2)
    for size in (6, 5), expected.shape:
        assert_close(layer(x, output_size=size), expected)
    with pytest.raises(ct.ShapeError, match=r"from \[5, 5\] to \[6, 6\], not \[7, 5\]"):
        layer(x, output_size=(7, 5))


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (nn.ZeroPad1d((1, -1)), [0, 1, 2]),
        (nn.ConstantPad1d(1, 9), [9, 1, 2, 3, 9]),
        (nn.ReflectionPad1d(1), [2, 1, 2, 3, 2]),
        (nn.ReplicationPad1d(1), [1, 1, 2, 3, 3]),
        (nn.CircularPad1d(1), [3, 1, 2, 3, 1]),
        (nn.MaxPool1d(2, ceil_mode=True), [2, 3]),
        (nn.AvgPool1d(2, 1), [1.5, 2.5]),
        (nn.LPPool1d(1, 2, 1), [3, 5]),
        (nn.AdaptiveAvgPool1d(2), [1.5, 2.5]),
        (nn.AdaptiveMaxPool1d([None]), [1, 2, 3]),
        (nn.Upsample(scale_factor=1.5), [1, 1, 2, 3]),
        (
            nn.Upsample(scale_factor=1.5, mode="nearest-exact", recompute_scale_factor=True),
            [1, 2, 2, 3],
        ),
        (nn.Upsample(5, mode="linear", align_corners=True), [1, 1.5, 2, 2.5, 3]),
        (nn.Upsample(1, mode="area"), [2]),
    ],
    ids=repr,
)
def test_layers_on_a_signal(layer, expected):
    for call in layer, ct.compile(layer):
        assert call(ct.tensor([SIGNAL])).tolist() == [[expected]]


def test_unpooling_puts_the_maxima_back():
    values, indices = nn.MaxPool1d(2, return_indices=True)(ct.tensor(SIGNAL))
    assert nn.MaxUnpool1d(2)(values, indices).tolist() == [[0, 2]]
    assert nn.MaxUnpool1d(2)(values, indices, (1, 3)).tolist() == [[0, 2, 0]]
    with pytest.raises(ct.ShapeError, match="output_size"):
        nn.MaxUnpool1d(2)(values, indices, (4,))


@pytest.mark.parametrize(
    ("layer", "shape", "plane"),
    [
        (nn.Dropout1d(), (32, 3), 3),
        (nn.Dropout2d(), (4, 8, 2, 3), 6),
        (nn.Dropout3d(inplace=True), (32, 2, 2, 2), 8),
    ],
)
def test_dropout_of_channels_keeps_or_drops_each_whole(layer, shape, plane):
    ct.manual_seed(0)
    x = ct.ones(shape)
    output = layer(x)
    assert {tuple(row) for row in output.view(-1, plane).tolist()} == {(0,) * plane, (2,) * plane}
    assert (output is x) == layer.inplace and layer.eval()(x).equal(x)


@pytest.mark.parametrize("wrap", [lambda f: f, ct.compile])
def test_an_embedding_bounds_the_rows_that_it_reads_and_averages_repeats(wrap):
    table = ct.tensor([[3.0, 4], [6, 8], [0, 1]])
    layer = nn.Embedding.from_pretrained(
        table, False, max_norm=2.5, scale_grad_by_freq=True, sparse=True
    )
    wrap(layer)(ct.tensor([0, 2, 0])).backward(ct.tensor([[1.0, 1], [5, 5], [3, 3]]))
    assert_close(table, ct.tensor([[1.5, 2], [6, 8], [0, 1]]))
    assert layer.weight.grad.tolist() == [[2, 2], [0, 0], [5, 5]]


def test_a_bag_gives_the_gradient_to_the_first_of_equal_maxima():
    layer = nn.EmbeddingBag.from_pretrained(ct.tensor([[1.0], [1.0]]), False, mode="max")
    layer(ct.tensor([1, 0]), ct.tensor([0, 2])).sum().backward()
    assert layer.weight.grad.tolist() == [[0], [1]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (F.interpolate, "exactly one"),
        (lambda x: F.interpolate(x, 2, 2), "exactly one"),
        (lambda x: F.interpolate(x, scale_factor=(2, 2)), "scale_factor"),
        (lambda x: F.interpolate(x, scale_factor=0.1), "size"),
        (lambda x: F.interpolate(x, 2, mode="bilinear"), "2 more axes"),
        (lambda x: F.interpolate(x, 2, mode="smooth"), "smooth"),
        (lambda x: F.interpolate(x, 2, align_corners=False), "align_corners"),
        (nn.ReflectionPad1d(3), "too small"),
        (
            nn.Conv1d(2, 1, 1),
            r"conv1d: the input is \[1, 1, 3\] but weight is \[1, 2, 1\]",
        ),
        (lambda x: nn.ConvTranspose1d(1, 1, 1, padding_mode="reflect"), "padding_mode"),
        (lambda x: F.conv_transpose1d(x, x, stride=2**40), "stride"),
        (lambda x: nn.FractionalMaxPool2d(2), "exactly one"),
    ],
)
@pytest.mark.cpu_only
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(ct.tensor([SIGNAL]))


@pytest.mark.parametrize("wrap", [lambda f: f, ct.compile])
@pytest.mark.parametrize(
    "pool",
    [
        lambda x: F.max_pool2d(x, (1, 301), return_indices=True),
        lambda x: F.adaptive_max_pool2d(x, 1, return_indices=True),
        lambda x: F.adaptive_max_pool2d(x, (1, 2), return_indices=True),
    ],
)
def test_a_max_pool_finds_the_first_maximum_but_the_last_nan(pool, wrap):
    x = ct.zeros(2, 1, 301)
    x[0, 0, [3, 9]] = 1
    x[1, 0, [3, 9]] = ct.nan
    values, indices = wrap(pool)(x.requires_grad_())
    assert indices[:, 0, 0].tolist() == [3, 9]
    values[:, 0, 0].sum().backward()
    assert x.grad.nonzero().tolist() == [[0, 0, 3], [1, 0, 9]]


@pytest.mark.parametrize("offsets", [[0, 3, 2], [1, 2, 3], [0, 2, 5]])
def test_a_compiled_bag_checks_its_offsets_on_each_call(offsets):
    bags = ct.compile(lambda starts: F.embedding_bag(ct.arange(4), ct.ones(4, 1), starts))
    assert bags(ct.tensor([0, 4, 4])).tolist() == [[1], [0], [0]]
    with pytest.raises(ValueError, match="offsets must rise"):
        bags(ct.tensor(offsets))
