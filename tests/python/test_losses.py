"""Activations and losses: far from the origin, at their corners, and as modules."""

import inspect
import math

import pytest

import cotan as ct
import cotan.nn.functional as F
from cotan import nn
from cotan.testing import assert_close

INF, NAN = math.inf, math.nan
SELU_RISE, SELU_DEPTH = 1.0507009873554805, 1.0507009873554805 * 1.6732632423543772

modes = pytest.mark.parametrize("mode", [lambda f: f, ct.compile], ids=["eager", "compiled"])


def like(x, *values):
    return ct.tensor(values, dtype=x.dtype)


def check(mode, f, point, values, slopes, dtype=ct.float32):
    x = ct.tensor(point, dtype=dtype, requires_grad=True)
    y = mode(f)(x)
    (slope,) = ct.autograd.grad(y.sum(), x, create_graph=True)
    assert_close([y, slope], [like(x, *values), like(x, *slopes)], rtol=2e-6, atol=1e-35)
    assert ct.autograd.grad(slope.sum(), x)[0].isfinite().all()


@modes
@pytest.mark.parametrize("dtype", [ct.float32, ct.float64])
@pytest.mark.parametrize("far", [1e30, INF])
@pytest.mark.parametrize(
    ("f", "floor", "rise"),
    [
        (F.elu, -1, 1),
        (F.selu, -SELU_DEPTH, SELU_RISE),
        (lambda x: F.celu(x, 0.5), -0.5, 1),
        (F.mish, 0, 1),
        (F.hardswish, 0, 1),
        (lambda x: -F.logsigmoid(-x), 0, 1),
    ],
)
def test_ramps_far_from_the_origin(mode, dtype, far, f, floor, rise):
    check(mode, f, [-far, far], [floor, rise * far], [0, rise], dtype)


def logit_loss(*target, **options):
    return lambda x: F.binary_cross_entropy_with_logits(
        x, like(x, *target), reduction="none", **options
    )


@modes
@pytest.mark.parametrize(
    ("f", "point", "values", "slopes"),
    [
        (F.softsign, [-INF, 0, 1e30], [-1, 0, 1], [0, 1, 0]),
        (F.relu6, [-INF, 0, 6, INF], [0, 0, 6, 6], [0, 0, 0, 0]),
        (F.hardtanh, [-1, 0.5, 1], [-1, 0.5, 1], [0, 1, 0]),
        (F.hardsigmoid, [-3, 3], [0, 1], [0, 0]),
        (F.hardswish, [-3, 3], [0, 3], [0, 1]),
        (F.softshrink, [0.5, -INF], [0, -INF], [0, 1]),
        (F.logsigmoid, [0, 50], [-math.log(2), -math.exp(-50)], [0.5, math.exp(-50)]),
        (F.mish, [-50], [-50 * math.exp(-50)], [-49 * math.exp(-50)]),
        (logit_loss(1, 0, 1, 0), [INF, -INF, -1e30, INF], [0, 0, 1e30, INF], [0, 0, -1, 1]),
        (logit_loss(1, 1), [0, 50], [math.log(2), math.exp(-50)], [-0.5, -math.exp(-50)]),
        (
            lambda x: F.binary_cross_entropy(x, like(x, 0, 1), reduction="none"),
            [0, 0],
            [0, 100],
            [0, -1e12],
        ),
        (
            lambda x: F.soft_margin_loss(x, like(x, 1, -1), reduction="none"),
            [-1e4, -1e4],
            [1e4, 0],
            [-1, 0],
        ),
        (lambda x: F.huber_loss(x, like(x, 0, 0), "none", 2), [1e30, -INF], [2e30, INF], [2, -2]),
    ],
)
def test_corners_and_extremes(mode, f, point, values, slopes):
    check(mode, f, point, values, slopes)


@pytest.mark.parametrize(
    "f",
    [
        F.selu,
        F.mish,
        F.relu6,
        F.hardswish,
        F.hardshrink,
        F.softshrink,
        F.softsign,
        logit_loss(1),
        lambda p: F.binary_cross_entropy(p, ct.ones(1)),
        nn.Threshold(0, 1),
    ],
)
def test_nan_is_not_hidden(f):
    assert f(ct.tensor([NAN])).isnan().item()


@pytest.mark.parametrize("log_target", [False, True])
def test_a_class_that_both_rule_out_adds_nothing_to_the_divergence(log_target):
    x = ct.tensor([-INF, -2.0], requires_grad=True)
    target = ct.tensor([-INF, 0.0] if log_target else [0.0, 1.0], requires_grad=True)
    loss = F.kl_div(x, target, reduction="sum", log_target=log_target)
    loss.backward()
    assert (loss.item(), x.grad.tolist(), target.grad.tolist()) == (2, [0, -1], [0, 3])


def test_distances_of_huge_tiny_and_equal_vectors():
    a, b = ct.tensor([[3e30, 4e30], [0, 0]]), ct.tensor([[4e30, 3e30], [1, 1]])
    assert F.cosine_similarity(a, b).tolist() == pytest.approx([0.96, 0])
    assert F.cosine_embedding_loss(a, b, ct.ones(2)).item() == pytest.approx(0.52)
    assert F.pairwise_distance(a, 0 * a, eps=0).tolist() == pytest.approx([5e30, 0])
    same = ct.ones(1, 2, requires_grad=True)
    F.triplet_margin_loss(same, same.detach(), same.detach(), eps=0).backward()
    assert same.grad.tolist() == [[0, 0]]


def test_a_variance_below_eps_keeps_its_gradient():
    var = ct.zeros(1, requires_grad=True)
    F.gaussian_nll_loss(ct.ones(1), ct.zeros(1), var, eps=0.5).backward()
    assert var.grad.item() == -1


@modes
def test_probabilities_are_checked_at_each_call(mode):
    loss = mode(lambda p: F.binary_cross_entropy(p, ct.ones(1)))
    assert loss(ct.ones(1)).item() == 0
    with pytest.raises(ValueError, match="input must be between 0 and 1"):
        loss(ct.tensor([1.5]))


def test_a_target_that_cannot_fit_spoils_no_gradient():
    logits = ct.zeros(2, 2, 2, requires_grad=True)
    losses = nn.CTCLoss(reduction="none")(logits.log_softmax(2), ct.ones(3).long(), [2, 2], (2, 1))
    losses.sum().backward()
    assert losses.tolist() == pytest.approx([INF, -math.log(0.75)])
    assert_close(logits.grad, ct.tensor([[0, 0], [1 / 6, -1 / 6]]).expand(2, 2, 2))


def test_hard_gumbel_samples_follow_the_softmax_and_have_the_soft_gradient():
    logits = ct.tensor([0.2, 0.0, 0.8]).log().repeat(4000, 1).requires_grad_()
    grads = []
    for hard in False, True:
        ct.manual_seed(0)
        samples = F.gumbel_softmax(logits, tau=0.5, hard=hard)
        grads += ct.autograd.grad(samples[:, 0].sum(), logits)
    assert set(samples.flatten().tolist()) == {0, 1}
    assert samples.mean(0).tolist() == pytest.approx([0.2, 0, 0.8], abs=0.03)
    assert_close(*grads)


@pytest.mark.parametrize(
    ("layer", "args"),
    [
        *((name, ()) for name in ("SELU", "Mish", "ReLU6", "Hardsigmoid", "Hardswish")),
        *((name, ()) for name in ("LogSigmoid", "Softsign", "Tanhshrink")),
        *((name, (2,)) for name in ("CELU", "Hardshrink", "Softshrink")),
        *((name, (0.25, 0.5)) for name in ("Hardtanh", "Threshold", "RReLU")),
        *((name, (0,)) for name in ("GLU", "Softmin")),
    ],
)
def test_an_activation_module_is_its_function(layer, args):
    x, kind = ct.linspace(-7, 7, 12).view(4, 3), getattr(nn, layer)
    expected = getattr(F, layer.lower())(x, *args)
    assert_close(kind(*args).eval()(x), expected)
    if "inplace" in inspect.signature(kind).parameters:
        assert kind(*args, inplace=True).eval()(x) is x
        assert_close(x, expected)


def test_prelu_learns_a_slope_for_each_channel():
    layer = nn.PReLU(2, init=0.5)
    out = layer(ct.tensor([[-2.0, 3], [-4, -1]]))
    out.sum().backward()
    assert (out.tolist(), layer.weight.grad.tolist()) == ([[-1, 3], [-2, -0.5]], [-6, -1])


A, B, C = ct.linspace(0.05, 0.9, 18)[ct.arange(18) * 7 % 18].view(3, 2, 3)
SIGNS, WEIGHT = ct.tensor([1, -1]), ct.tensor([1.0, 2, 3])


@pytest.mark.parametrize(
    ("layer", "function", "inputs", "options"),
    [
        (nn.SmoothL1Loss, F.smooth_l1_loss, (A, B), {"beta": 0.1}),
        (nn.HuberLoss, F.huber_loss, (A, B), {"delta": 0.1}),
        (nn.BCELoss, F.binary_cross_entropy, (A, B), {"weight": WEIGHT}),
        (nn.BCEWithLogitsLoss, F.binary_cross_entropy_with_logits, (A, B), {"pos_weight": WEIGHT}),
        (nn.MultiLabelSoftMarginLoss, F.multilabel_soft_margin_loss, (A, B), {"weight": WEIGHT}),
        (nn.SoftMarginLoss, F.soft_margin_loss, (A.T, SIGNS), {}),
        (nn.KLDivLoss, F.kl_div, (A, B), {"log_target": True}),
        (
            nn.PoissonNLLLoss,
            F.poisson_nll_loss,
            (A, 4 * B),
            {"log_input": False, "full": True, "eps": 1},
        ),
        (nn.GaussianNLLLoss, F.gaussian_nll_loss, (A, B, C), {"full": True, "eps": 0.5}),
        (nn.MarginRankingLoss, F.margin_ranking_loss, (A[:, 0], B[:, 0], SIGNS), {"margin": 2}),
        (nn.HingeEmbeddingLoss, F.hinge_embedding_loss, (A.T, SIGNS), {"margin": 2}),
        (nn.CosineEmbeddingLoss, F.cosine_embedding_loss, (A, B, SIGNS), {"margin": 0.5}),
        (
            nn.TripletMarginLoss,
            F.triplet_margin_loss,
            (A, B, C),
            {"margin": 2, "p": 1, "swap": True},
        ),
        (nn.MultiMarginLoss, F.multi_margin_loss, (A, SIGNS + 1), {"p": 2, "weight": WEIGHT}),
        (nn.MultiLabelMarginLoss, F.multilabel_margin_loss, (A, ct.tensor([[1, -1, 0]] * 2)), {}),
    ],
)
def test_a_loss_module_is_its_function(layer, function, inputs, options):
    each = function(*inputs, reduction="none", **options)
    assert_close(layer(**options)(*inputs), each.mean())
    assert_close(layer(reduction="sum", **options)(*inputs), each.sum())
    assert list(layer(**options).state_dict()) == [name for name in options if "weight" in name]
    if "reduce" in inspect.signature(function).parameters:
        assert_close(layer(size_average=False, **options)(*inputs), each.sum())
        assert_close(function(*inputs, reduce=False, **options), each)
    with pytest.raises(ValueError, match="reduction"):
        function(*inputs, reduction="average")


def test_a_triplet_loss_by_any_distance():
    layer = nn.TripletMarginWithDistanceLoss(
        distance_function=nn.PairwiseDistance(1), margin=2, swap=True
    )
    assert_close(layer(A, B, C), F.triplet_margin_loss(A, B, C, margin=2, p=1, swap=True))


@pytest.mark.parametrize("compile", [lambda f: f, ct.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("loss", [F.mse_loss, nn.MSELoss()], ids=["function", "module"])
def test_the_warning_of_a_broadcast_names_the_users_file(loss, compile):
    with pytest.warns(UserWarning, match="were broadcast") as caught:
        compile(lambda x: loss(x, x[:, 0]))(ct.ones(3, 1))
    assert {warning.filename for warning in caught} == {__file__}
