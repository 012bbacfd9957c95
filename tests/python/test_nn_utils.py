"""Reparametrized weights, lazy layers, and the other tools of `nn.utils`."""

import copy
import pickle

import numpy as np
import pytest

import cotan as ct
from cotan import nn
from cotan.nn import utils
from cotan.nn.utils import parametrizations, parametrize
from cotan.testing import assert_close

NORMS = [
    utils.weight_norm,
    utils.spectral_norm,
    parametrizations.weight_norm,
    parametrizations.spectral_norm,
    parametrizations.orthogonal,
]


@pytest.fixture(autouse=True)
def seeded():
    ct.manual_seed(0)


@pytest.mark.parametrize(
    ("norm", "keys"),
    list(
        zip(
            NORMS,
            [
                "weight_g weight_v",
                "weight_orig weight_u weight_v",
                "*original0 *original1",
                "*original *0._u *0._v",
                "*original *0.base",
            ],
        )
    ),
)
def test_state_keys_are_pytorchs(norm, keys):
    expected = ["bias", *keys.replace("*", "parametrizations.weight.").split()]
    assert list(norm(nn.Linear(3, 2)).state_dict()) == expected


@pytest.mark.parametrize("norm", NORMS)
def test_compiled_training_with_two_calls_a_step_follows_eager(norm):
    def train(wrap):
        ct.manual_seed(0)
        layer = norm(nn.Linear(3, 2, dtype=ct.float64))
        optimizer = ct.optim.SGD(layer.parameters(), 0.1)

        @wrap
        def step(x):
            optimizer.zero_grad()
            (layer(x).square().sum() + layer(-x).sum() + layer.weight.sum()).backward()
            optimizer.step()

        before = copy.deepcopy(layer.state_dict())
        for mode in True, True, False:
            layer.train(mode)
            step(ct.randn(4, 3, dtype=ct.float64))
        assert not any(param.equal(before[name]) for name, param in layer.named_parameters())
        return layer.state_dict()

    assert_close(train(ct.compile), train(lambda f: f))


@pytest.mark.parametrize(("dim", "others"), [(0, (1, 2)), (2, (0, 1)), (None, None)])
def test_weight_norm_scales_each_slice_to_its_length(dim, others):
    layer, x = nn.Conv1d(2, 3, 4, bias=False), ct.randn(2, 5)
    weight, before = layer.weight.numpy().copy(), layer(x)
    utils.weight_norm(layer, dim=dim)
    lengths = np.sqrt((weight**2).sum(others, keepdims=dim is not None))
    assert_close(layer.weight_g, ct.tensor(lengths))
    layer.weight_g.data *= 2
    layer.weight_v.data *= 5
    newer = parametrizations.weight_norm(nn.Conv1d(2, 3, 4, bias=False), dim=dim)
    newer.load_state_dict(layer.state_dict())
    for same in layer, newer, utils.remove_weight_norm(layer):
        assert_close(same(x), 2 * before)
    assert list(layer.state_dict()) == ["weight"]


@pytest.mark.parametrize("norm", [utils.spectral_norm, parametrizations.spectral_norm])
def test_spectral_norm_reaches_one_and_rests_in_eval_mode(norm):
    layer, x = norm(nn.ConvTranspose1d(2, 3, 2), n_power_iterations=50), ct.ones(2, 1)
    layer(x)
    matrix = layer.weight.numpy().swapaxes(0, 1).reshape(3, -1)
    assert np.linalg.norm(matrix, 2) == pytest.approx(1, abs=1e-4)
    for vector in layer.buffers():
        vector.fill_(1)
    layer.eval()(x)
    assert all((vector == 1).all() for vector in layer.buffers())


def test_norms_refuse_what_is_not_there():
    layer = utils.spectral_norm(nn.Linear(2, 2))
    with pytest.raises(RuntimeError, match="already"):
        utils.spectral_norm(layer)
    with pytest.raises(ValueError, match="no such norm"):
        utils.remove_weight_norm(layer)
    assert list(utils.remove_spectral_norm(layer).state_dict()) == ["bias", "weight"]


@pytest.mark.parametrize("how", ["matrix_exp", "cayley", "householder"])
@pytest.mark.parametrize("sizes", [(2, 4), (4, 2)])
def test_an_orthogonal_weight_stays_so_and_can_be_assigned(how, sizes):
    layer = parametrizations.orthogonal(nn.Linear(*sizes), orthogonal_map=how)
    layer.parametrizations.weight.original.data += ct.randn(sizes[::-1]) / 4
    np.testing.assert_allclose(np.linalg.svd(layer.weight.numpy())[1], 1, atol=1e-5)
    layer.weight = wanted = nn.init.orthogonal_(ct.empty(sizes[::-1]))
    assert_close(layer.weight, wanted)


class Exp(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return x.exp()

    def right_inverse(self, y):
        return y.log()


def test_a_parametrization_from_start_to_end():
    layer = nn.LayerNorm(2)
    weight = layer.weight
    parametrize.register_parametrization(layer, "weight", exp := Exp())
    assert layer.parametrizations.weight.original is weight and weight.tolist() == [0, 0]
    assert type(layer).__name__ == "ParametrizedLayerNorm" and parametrize.is_parametrized(layer)
    layer.weight = ct.tensor([2.0, 3.0])
    calls = exp.calls
    with parametrize.cached():
        assert layer.weight is layer.weight and exp.calls == calls + 1
    parametrize.register_parametrization(layer, "weight", nn.Softmax(0))
    twins = copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))
    parametrize.remove_parametrizations(layer, "weight")
    assert type(layer) is nn.LayerNorm and layer.weight is weight
    for same in layer, *twins:
        assert_close(same.weight, ct.tensor([0.268941, 0.731059]))


def test_a_parametrization_that_changes_the_shape_is_refused_and_leaves_no_trace():
    layer = nn.Linear(2, 2)
    with pytest.raises(ValueError, match=r"\[2, 2\], not .* \[4\]"):
        parametrize.register_parametrization(layer, "weight", nn.Flatten(0))
    assert type(layer) is nn.Linear and list(layer.state_dict()) == ["weight", "bias"]


@pytest.mark.parametrize(
    ("lazy", "plain", "shape"),
    [
        (lambda: nn.LazyLinear(2), lambda: nn.Linear(4, 2), (3, 4)),
        (lambda: nn.LazyConv2d(2, 1, groups=2), lambda: nn.Conv2d(4, 2, 1, groups=2), (4, 3, 3)),
        (
            lambda: nn.LazyConvTranspose1d(2, 3, 2),
            lambda: nn.ConvTranspose1d(4, 2, 3, 2),
            (1, 4, 3),
        ),
        (nn.LazyBatchNorm1d, lambda: nn.BatchNorm1d(4), (3, 4)),
        (nn.LazyInstanceNorm1d, lambda: nn.InstanceNorm1d(4, 1e-5, 0.1, True, True), (4, 3)),
    ],
)
def test_a_lazy_layer_becomes_the_plain_one_by_a_call_or_a_load(lazy, plain, shape):
    called, loaded, expected = copy.deepcopy(lazy()).double(), lazy().double(), plain().double()
    params, x = list(called.parameters()), ct.randn(shape, dtype=ct.float64)
    with pytest.raises(ct.CompileError, match="call it once"):
        ct.compile(called)(x)
    called(x)
    assert repr(called) == repr(expected)
    assert all(a is b and type(a) is nn.Parameter for a, b in zip(params, called.parameters()))
    for layer in loaded, expected:
        layer.load_state_dict(called.state_dict())
    assert_close(loaded(x), expected(x))
    assert repr(loaded) == repr(expected)


def test_parameters_as_a_vector():
    layer = nn.Linear(2, 2)
    utils.vector_to_parameters(ct.arange(6.0), layer.parameters())
    assert (layer.weight.tolist(), layer.bias.tolist()) == ([[0, 1], [2, 3]], [4, 5])
    with pytest.raises(ct.ShapeError, match="6 elements"):
        utils.vector_to_parameters(ct.zeros(5), layer.parameters())
    assert utils.parameters_to_vector(layer.parameters()).tolist() == [0, 1, 2, 3, 4, 5]


def test_clipping_in_two_halves():
    params = [nn.Parameter(ct.zeros(1)) for _ in range(3)]
    params[0].grad, params[1].grad = ct.tensor([3.0]), ct.tensor([4.0])
    total = utils.get_total_norm(param.grad for param in params[:2])
    utils.clip_grads_with_norm_(params, 1, total)
    assert [total.item(), params[0].grad.item()] == pytest.approx([5, 0.6])


@pytest.mark.parametrize("transposed", [False, True])
def test_a_fused_batch_norm_gives_the_same(transposed):
    net = nn.Sequential(
        (nn.ConvTranspose1d if transposed else nn.Conv1d)(2, 3, 2), nn.BatchNorm1d(3)
    )
    for tensor in net[1].weight, net[1].bias, net[1].running_mean, net[1].running_var:
        nn.init.uniform_(tensor, 1, 2)
    x = ct.randn(1, 2, 4)
    assert_close(utils.fuse_conv_bn_eval(*net.eval(), transposed)(x), net(x))


def test_skip_init_draws_nothing():
    state = ct.get_rng_state()
    assert utils.skip_init(nn.Linear, 2, 3).weight.shape == (3, 2)
    assert ct.get_rng_state().equal(state)


def test_dirac_passes_channels_on_and_sparse_zeroes_a_share_of_each_column():
    layer, x = nn.Conv2d(4, 6, 3, padding=1, groups=2, bias=False), ct.randn(4, 3, 3)
    nn.init.dirac_(layer.weight, groups=2)
    assert_close(layer(x), ct.stack([x[0], x[1], 0 * x[0], x[2], x[3], 0 * x[0]]))
    zeros = nn.init.sparse_(ct.empty(10, 20), 0.25) == 0
    assert zeros.sum(0).tolist() == [3] * 20 and not (zeros == zeros[:, :1]).all()
