"""Pickling and deep-copying what is compiled."""

import copy
import pickle

import pytest
from comparing import assert_same

import cotan as ct
from cotan import nn


def double(x):
    return 2 * x


@ct.compile
def triple(x):
    return 3 * x


class Scaled(nn.Linear):
    @ct.compile
    def forward(self, x):
        return 2 * super().forward(x)


@pytest.fixture(params=[copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def copied(request):
    return request.param


def test_a_function_keeps_its_options(copied):
    x = ct.ones(2)
    assert_same(copied(ct.compile(double))(x), 2 * x)
    assert copied(triple) is triple
    assert "logsumexp" not in copied(ct.compile(ct.logsumexp, decompose=True)).graph(x).ops


def with_compiled_forward():
    net = nn.Linear(2, 1)
    net.forward = ct.compile(net.forward)
    return net


@pytest.mark.parametrize(
    "make", [lambda: Scaled(2, 1), lambda: ct.compile(nn.Linear(2, 1)), with_compiled_forward]
)
def test_the_copy_of_a_module_has_its_own_weights(copied, make):
    net, x = make(), ct.ones(2)
    before = net(x)
    twin, method = copied(net), copied(ct.compile(net.forward))
    nn.init.zeros_(net.weight)
    assert_same([twin(x).detach(), method(x).detach()], [before.detach()] * 2)


def test_the_copy_of_a_model_trains_as_it_does(copied):
    net, data = nn.Linear(2, 1), (ct.randn(8, 2), ct.randn(8, 1))
    model = ct.Model(net, nn.MSELoss(), ct.optim.Adam(net.parameters()))
    model.fit(data, progress=False)
    twin = copied(model)
    for each in model, twin:
        each.fit(data, shuffle=False, progress=False)
    assert twin.net.weight is not net.weight
    assert_same(dict(twin.net.state_dict()), dict(net.state_dict()))
