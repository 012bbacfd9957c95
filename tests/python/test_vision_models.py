"""The ResNets. tests/conformance compares them with torchvision's."""

import pytest

import cotan as ct
from cotan.vision import models


def test_resnet18():
    net, x = models.resnet18(zero_init_residual=True).eval(), ct.rand(1, 64, 2, 2)
    assert sum(p.numel() for p in net.parameters()) == 11_689_512
    assert ct.equal(net.layer1(x), x)
    assert net(ct.rand(2, 3, 32, 32)).shape == (2, 1000)


@pytest.mark.parametrize("asked", [{"weights": "DEFAULT"}, {"pretrained": True}])
def test_trained_weights_are_refused(asked):
    with pytest.raises(NotImplementedError, match="load_state_dict"):
        models.resnet50(**asked)
