"""Each layer passes its settings on, starts from the right values, and prints as PyTorch's does."""

import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import cotan as ct
from cotan import nn
from cotan.nn import functional
from cotan.testing import assert_close, check_op

erf = np.vectorize(math.erf)


def sample(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def log_softmax(x, axis):
    return x - np.log(np.exp(x).sum(axis, keepdims=True))


def windows(x, size, stride, pad=((0, 0), (0, 0)), fill=0.0, dilation=1):
    """[batch, channel, row, column, row in the window, column in the window]."""
    x = np.pad(x, [(0, 0), (0, 0), *pad], constant_values=fill)
    spans = [(n - 1) * dilation + 1 for n in size]
    return sliding_window_view(x, spans, (2, 3))[:, :, ::stride, ::stride, ::dilation, ::dilation]


AROUND = ((1, 1), (1, 1))
WITHOUT_WEIGHTS = [
    ("Identity()", lambda x: x),
    ("ReLU()", lambda x: np.maximum(x, 0)),
    ("ReLU(inplace=True)", lambda x: np.maximum(x, 0)),
    ("LeakyReLU(negative_slope=0.2)", lambda x: np.maximum(x, 0.2 * x)),
    ("LeakyReLU(negative_slope=0.2, inplace=True)", lambda x: np.maximum(x, 0.2 * x)),
    ("ELU(alpha=2.0)", lambda x: np.where(x > 0, x, 2 * np.expm1(x))),
    ("ELU(alpha=2.0, inplace=True)", lambda x: np.where(x > 0, x, 2 * np.expm1(x))),
    ("SiLU()", lambda x: x / (1 + np.exp(-x))),
    ("SiLU(inplace=True)", lambda x: x / (1 + np.exp(-x))),
    ("Sigmoid()", lambda x: 1 / (1 + np.exp(-x))),
    ("Tanh()", np.tanh),
    ("GELU(approximate='none')", lambda x: x * (1 + erf(x / 2**0.5)) / 2),
    (
        "GELU(approximate='tanh')",
        lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
    ),
    (
        "Softplus(beta=2, threshold=1)",
        lambda x: np.where(2 * x > 1, x, np.log1p(np.exp(2 * x)) / 2),
    ),
    ("Softmax(dim=2)", lambda x: np.exp(log_softmax(x, 2))),
    ("LogSoftmax(dim=-1)", lambda x: log_softmax(x, -1)),
    ("Flatten(start_dim=1, end_dim=2)", lambda x: x.reshape(1, 8, 6)),
    ("Dropout(p=0, inplace=False)", lambda x: x),
    (
        "MaxPool2d(kernel_size=2, stride=1, padding=1, dilation=2, ceil_mode=False)",
        lambda x: windows(x, (2, 2), 1, AROUND, -np.inf, 2).max((4, 5)),
    ),
    (
        "MaxPool2d(kernel_size=3, stride=2, padding=0, dilation=1, ceil_mode=True)",
        lambda x: windows(x, (3, 3), 2, ((0, 1), (0, 1)), -np.inf).max((4, 5)),
    ),
    (
        "AvgPool2d(kernel_size=(3, 2), stride=2, padding=1)",
        lambda x: windows(x, (3, 2), 2, AROUND).mean((4, 5)),
    ),
    ("AdaptiveAvgPool2d(output_size=2)", lambda x: x.reshape(1, 2, 2, 2, 2, 3).mean((3, 5))),
    ("AdaptiveAvgPool2d(output_size=(None, 1))", lambda x: x.mean(3, keepdims=True)),
]


@pytest.mark.parametrize(("text", "reference"), WITHOUT_WEIGHTS, ids=dict(WITHOUT_WEIGHTS))
def test_layers_without_weights(text, reference):
    layer, x = eval(text, vars(nn)), sample(1, 2, 4, 6)
    assert repr(layer) == text
    check_op(lambda t: layer(t.clone()), reference, [x], order=1)
    given = ct.tensor(x)
    result = layer(given)
    assert_close(given, result if "inplace=True" in text else x)


def test_more_settings_of_pooling():
    x = ct.tensor([[[1.0, 5], [3, 7]]])
    assert [t.item() for t in nn.MaxPool2d(2, return_indices=True)(x)] == [7, 3]
    assert nn.AvgPool2d(2, divisor_override=8)(x).item() == 2
    assert ct.equal(nn.AvgPool2d(2, padding=1, count_include_pad=False)(x), x)


def test_dropout_acts_only_in_training():
    layer, x = nn.Dropout(0.75), ct.ones(20000, requires_grad=True)
    y = layer(x)
    y.sum().backward()
    assert set(y.tolist()) == {0, 4}
    assert y.mean().item() == pytest.approx(1, abs=0.05)
    assert ct.equal(x.grad, y)
    assert not ct.equal(layer(x), y)
    assert ct.equal(layer.eval()(x), x)


def check_with_weights(layer, reference, x):
    """Checks the layer as a function of its input and of its parameters."""
    names = [name for name, _ in layer.named_parameters()]
    weights = [sample(*param.shape, seed=1) for param in layer.parameters()]

    def fn(x, *tensors):
        layer._parameters.update(zip(names, tensors))
        return layer(x)

    check_op(fn, reference, [x, *weights], order=1)


def test_linear():
    check_with_weights(nn.Linear(3, 2), lambda x, w, b: x @ w.T + b, sample(2, 4, 3))
    check_with_weights(nn.Linear(3, 2, bias=False), lambda x, w: w @ x, sample(3))


@pytest.mark.parametrize(
    ("options", "pad"),
    [
        ({"padding": "valid"}, ((0, 0), (0, 0))),
        ({"padding": "same"}, ((0, 1), (1, 1))),
        ({"padding": "same", "dilation": 2}, ((1, 1), (2, 2))),
        ({"padding": (2, 1), "stride": 2, "groups": 2}, ((2, 2), (1, 1))),
    ],
)
def test_conv2d(options, pad):
    def reference(x, weight, bias):
        patches = windows(x, (2, 3), options.get("stride", 1), pad, 0, options.get("dilation", 1))
        groups = options.get("groups", 1)
        pairs = zip(np.split(patches, groups, 1), np.split(weight, groups))
        parts = [np.einsum("ncyxij,ocij->noyx", *pair) for pair in pairs]
        return np.concatenate(parts, 1) + bias[:, None, None]

    check_with_weights(nn.Conv2d(2, 4, (2, 3), **options), reference, sample(1, 2, 4, 5))


def test_layer_norm():
    def standard(x):
        return (x - x.mean((1, 2), keepdims=True)) / np.sqrt(x.var((1, 2), keepdims=True) + 0.1)

    x = sample(2, 3, 4)
    assert_close(nn.LayerNorm((3, 4), epsilon=0.1, dtype=ct.float64)(ct.tensor(x)), standard(x))
    check_with_weights(nn.LayerNorm([3, 4], 0.1), lambda x, w, b: standard(x) * w + b, x)
    check_with_weights(nn.LayerNorm([3, 4], 0.1, bias=False), lambda x, w: standard(x) * w, x)
    check_with_weights(nn.LayerNorm([3, 4], 0.1, elementwise_affine=False), standard, x)


def test_embedding():
    check_with_weights(nn.Embedding(4, 3), lambda i, w: w[i], np.array([[3, 0], [3, 1]]))
    padded = nn.Embedding(3, 1, padding_idx=-1)
    padded(ct.tensor([2, 0, 0])).sum().backward()
    assert (padded.weight[2].item(), padded.weight.grad.tolist()) == (0, [[2], [0], [0]])
    given = nn.Embedding.from_pretrained(ct.tensor([[1.0], [2.0]]))
    assert (given(ct.tensor(1)).item(), given.weight.requires_grad) == (2, False)


@pytest.mark.parametrize(
    ("make", "fan_in"),
    [(lambda: nn.Linear(25, 400), 25), (lambda: nn.Conv2d(8, 400, 3, groups=2), 36)],
)
def test_weights_start_uniform_within_the_root_of_the_fan_in(make, fan_in):
    for param in make().parameters():
        scaled = param.numpy() * fan_in**0.5
        assert -1 <= scaled.min() < -0.95
        assert 0.95 < scaled.max() <= 1


@pytest.mark.parametrize(
    ("options", "reduce"),
    [
        ({}, np.mean),
        ({"reduction": "sum"}, np.sum),
        ({"reduction": "none"}, np.asarray),
        ({"size_average": False}, np.sum),
        ({"reduce": False}, np.asarray),
    ],
)
def test_reductions_of_losses(options, reduce):
    x, y, labels = sample(3, 4), sample(3, 4, seed=1), np.array([2, 0, 3])
    for layer, function, target, terms in [
        (nn.L1Loss, functional.l1_loss, y, abs(x - y)),
        (nn.MSELoss, functional.mse_loss, y, (x - y) ** 2),
        (nn.NLLLoss, functional.nll_loss, labels, -x[range(3), labels]),
        (
            nn.CrossEntropyLoss,
            functional.cross_entropy,
            labels,
            -log_softmax(x, 1)[range(3), labels],
        ),
    ]:
        args = ct.tensor(x), ct.tensor(target)
        assert_close([layer(**options)(*args), function(*args, **options)], [reduce(terms)] * 2)


@pytest.mark.parametrize(
    "loss", [nn.L1Loss(), nn.MSELoss(), functional.l1_loss, functional.mse_loss]
)
def test_a_loss_warns_its_caller_of_broadcasting(loss):
    with pytest.warns(UserWarning, match=r"input is \[2, 1\] but the target is \[2\]") as caught:
        assert loss(ct.tensor([[0.0], [1.0]]), ct.tensor([0.0, 1.0])).item() == 0.5
    assert caught[0].filename == __file__


def test_class_weights_ignored_labels_and_smoothing():
    x, weight, labels = sample(3, 2), np.array([1.0, 3.0]), ct.tensor([1, 7, 0])
    costs = -log_softmax(x, 1)[[0, 2]] * weight
    nll = nn.NLLLoss(ct.tensor(weight), ignore_index=7)
    assert_close(nll(ct.tensor(x), labels), -(3 * x[0, 1] + x[2, 0]) / 4)
    smooth = nn.CrossEntropyLoss(ct.tensor(weight), ignore_index=7, label_smoothing=0.2)
    assert_close(smooth(ct.tensor(x), labels), (costs * [[0.1, 0.9], [0.9, 0.1]]).sum() / 4)
    assert list(smooth.state_dict()) == ["weight"]


@pytest.mark.parametrize(
    "text",
    [
        "Linear(in_features=2, out_features=3, bias=False)",
        "Conv2d(2, 4, kernel_size=(3, 3), stride=(1, 1))",
        "Conv2d(2, 4, kernel_size=(1, 3), stride=(2, 2), padding=(1, 1), groups=2, bias=False)",
        "LayerNorm((4,), eps=1e-05, elementwise_affine=True, bias=True)",
        "Embedding(5, 2, padding_idx=0)",
        "CrossEntropyLoss()",
    ],
)
def test_repr_shows_the_settings(text):
    assert repr(eval(text, vars(nn))) == text


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: nn.Conv2d(3, 4, 1, groups=2), ValueError, "groups"),
        (lambda: nn.Conv2d(1, 1, 3, 2, "same"), ValueError, "stride"),
        (lambda: nn.Conv2d(1, 1, 3, padding="full"), ValueError, "full"),
        (lambda: nn.Conv2d(1, 1, (1, 2, 3)), ValueError, "kernel_size"),
        (lambda: nn.Conv2d(1, 1, 1, padding_mode="mirror"), ValueError, "padding_mode"),
        (lambda: nn.Embedding(2, 2, padding_idx=2), IndexError, "padding_idx"),
        (lambda: nn.Dropout(1.5), ValueError, "1.5"),
        (lambda: nn.Linear(3, 2)(ct.ones(4)), RuntimeError, "linear"),
        (lambda: nn.L1Loss(reduction="max")(ct.ones(1), ct.ones(1)), ValueError, "max"),
    ],
)
def test_bad_settings_are_named(make, error, message):
    with pytest.raises(error, match=message):
        make()


@pytest.mark.parametrize("layer", [nn.Dropout(inplace=True).eval(), nn.Dropout(0, inplace=True)])
def test_dropout_that_drops_nothing_writes_nothing(layer):
    x = ct.tensor([-1.0, 2.0], requires_grad=True)
    layer(layer(x).relu()).sum().backward()
    assert x.grad.tolist() == [0, 1]


def test_adaptive_pooling_keeps_a_size_of_none():
    x = ct.arange(8.0).view(1, 2, 4)
    assert functional.adaptive_avg_pool2d(x, (None, 2)).tolist() == [[[0.5, 2.5], [4.5, 6.5]]]


def test_in_place_activations():
    x = ct.tensor([-2.0, 3.0])
    assert functional.leaky_relu_(x, 0.5) is x
    assert functional.elu_(x).tolist() == pytest.approx([math.expm1(-1), 3])
    assert functional.relu_(x).tolist() == x.tolist() == [0, 3]


def test_layers_take_x_for_input():
    x = ct.tensor([-1.0, 2.0])
    assert nn.Sequential(nn.ReLU())(x=x).tolist() == [0, 2]
    assert nn.L1Loss()(x=x, target=-x).item() == 3
    with pytest.raises(TypeError, match="both"):
        nn.ReLU()(x=x, input=x)
    with pytest.raises(TypeError, match="input"):
        nn.ReLU()(x, x=x)


@pytest.mark.parametrize("target", [ct.ones(2, 3, dtype=ct.int64), ct.ones(2, 2)])
@pytest.mark.cpu_only
def test_cross_entropy_explains_a_target_of_neither_kind(target):
    with pytest.raises(ct.ShapeError, match="probabilities are floats in the input's shape"):
        functional.cross_entropy(ct.ones(2, 3), target)
