"""Runs the example on a few images, from random weights. tests/conformance has the real ones."""

import sys
from pathlib import Path

from test_fashion_mnist import write_dataset

import cotan as ct


def test_it_trains_saves_and_goes_on(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    import finetune_resnet as example

    write_dataset(tmp_path, train_count=4)
    start = example.ResNet18().state_dict()
    ct.save(start, tmp_path / "start")
    monkeypatch.setattr(example, "fetch_weights", lambda: tmp_path / "start")
    monkeypatch.setattr(sys, "argv", ["example", str(tmp_path), "--output", str(tmp_path / "out")])
    example.main()
    first, tuned = capsys.readouterr(), ct.load(tmp_path / "out/resnet18.safetensors")
    assert first.out.startswith("test accuracy") and "epoch 2/2" in first.err
    assert tuned["fc.weight"].shape == (10, 512)
    assert 0 < (tuned["conv1.weight"] - start["conv1.weight"]).abs().max() < 0.01

    example.main()
    assert capsys.readouterr() == (first.out, "")
