"""examples/finetune_gpt2.py, on the real weights, against the GPT-2 of `transformers`."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoTokenizer, GPT2LMHeadModel

import cotan as ct

ROOT = Path(__file__).parents[2]
EXAMPLE = runpy.run_path(str(ROOT / "examples" / "finetune_gpt2.py"))
TEXT = ROOT / "docs" / "architecture.md"


def test_the_logits_are_pytorchs():
    name = EXAMPLE["MODEL"]
    tokens = AutoTokenizer.from_pretrained(name)(TEXT.read_text()[:2000]).input_ids
    batch = np.reshape(tokens[:150], (2, 75))
    with torch.no_grad():
        expected = GPT2LMHeadModel.from_pretrained(name).eval()(torch.tensor(batch)).logits.numpy()
    model = EXAMPLE["pretrained"]()
    for run in model, ct.compile(model):
        with ct.no_grad():
            logits = run(ct.tensor(batch)).numpy()
        assert logits.shape == expected.shape
        assert abs(logits - expected).max() <= 1e-4 * abs(expected).max()


def run_example(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["finetune_gpt2.py", *map(str, arguments)])
    EXAMPLE["main"]()


def test_fine_tuning_lowers_the_held_out_loss_and_continues_the_prompt(monkeypatch, capsys):
    run_example(monkeypatch, TEXT, "--steps=5", "--context=32", "--length=5", "--prompt=Each op")
    output = capsys.readouterr().out
    before, after = map(float, re.findall(r"held-out loss \w+: (\S+)", output))
    assert after < before
    assert re.search(r"\nEach op.{5}", output, re.DOTALL)


@pytest.mark.parametrize(
    ("content", "message"), [(b"Too short.", "has 3 tokens"), (b"\xff\x00", "cannot read")]
)
def test_an_unusable_text_is_refused(monkeypatch, capsys, tmp_path, content, message):
    (tmp_path / "text").write_bytes(content)
    with pytest.raises(SystemExit):
        run_example(monkeypatch, tmp_path / "text")
    assert message in capsys.readouterr().err
