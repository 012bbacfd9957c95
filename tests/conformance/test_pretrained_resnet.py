"""The example's ResNet-18 against torchvision's, with the published weights."""

from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import torchvision

import cotan as ct


@pytest.mark.parametrize("compiled", [False, True])
def test_the_logits(monkeypatch, compiled):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    from finetune_resnet import ResNet18, fetch_weights

    ours, theirs, path = ResNet18(), torchvision.models.resnet18(), fetch_weights()
    ours.load_state_dict(ct.load(path))
    theirs.load_state_dict(safetensors.torch.load_file(path))
    images = np.random.default_rng(0).normal(size=(2, 3, 224, 224)).astype("float32")
    with torch.no_grad():
        expected = theirs.eval()(torch.from_numpy(images)).numpy()
    found = ct.Model(ours, compile=compiled).predict(images).numpy()
    assert np.abs(found - expected).max() <= 1e-4 * np.abs(expected).max()
