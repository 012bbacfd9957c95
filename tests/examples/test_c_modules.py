"""C's modules beside Python's, and the GPT that is written with them."""

import math
import os
import re
import subprocess
from pathlib import Path

import pytest

import cotan as ct
from cotan import nn

ROOT = Path(__file__).parents[2]
BUILD = ROOT / os.environ.get("COTAN_BUILD", "build/release")


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(50, 25)
        self.conv = nn.Conv2d(4, 6, (3, 2), (1, 2), (2, 0), (2, 1), groups=2)
        self.batch = nn.BatchNorm2d(6)
        self.group = nn.GroupNorm(3, 6)
        self.attention = nn.MultiheadAttention(12, 3, batch_first=True)
        self.layer = nn.LayerNorm(12)
        self.linear = nn.Linear(12, 20)
        self.lstm = nn.LSTM(20, 16)
        self.lstm2 = nn.LSTM(16, 16)
        self.gru = nn.GRU(16, 14, bias=False)
        self.rms = nn.RMSNorm(14, eps=1e-5)
        self.head = nn.Linear(14, 3, bias=False)

    def forward(self, symbols):
        x = self.group(self.batch(self.conv(self.embedding(symbols)))).flatten(1, 2)
        future = ct.ones(18, 18, dtype=ct.bool).triu(1)
        x, state = self.lstm(self.linear(self.layer(self.attention(x, x, x, attn_mask=future)[0])))
        return self.head(self.rms(self.gru(self.lstm2(x, state)[0])[0]))


def test_layers_have_the_names_starts_and_results_of_pythons(tmp_path):
    ct.manual_seed(0)
    net = Layers()
    starts = {name: tensor.detach().clone() for name, tensor in net.named_parameters()}
    with ct.no_grad():
        for parameter in net.parameters():
            parameter += 0.1 * ct.randn_like(parameter)
    ct.save(dict(net.state_dict()), tmp_path / "python.safetensors")

    source, program = Path(__file__).with_name("layers.c"), tmp_path / "layers"
    flags = [f"-I{ROOT}/include", f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lcotan"]
    subprocess.run(["cc", source, "-o", program, *flags], check=True)
    subprocess.run([program, tmp_path], check=True, timeout=60)

    results = ct.load(tmp_path / "results.safetensors")
    ct.testing.assert_close(results["training"], net(results["symbols"]))
    ct.testing.assert_close(results["evaluation"], net.eval()(results["symbols"]))
    fresh = ct.load(tmp_path / "fresh.safetensors")
    net.load_state_dict(fresh)
    for name, start in starts.items():
        spread = pytest.approx(start.norm().item(), rel=2 / math.sqrt(start.numel()))
        assert fresh[name].norm().item() == spread, name


def gpt(*arguments):
    command = [BUILD / "examples/char_gpt", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, errors="replace", timeout=120, check=False)


def test_the_gpt_learns_and_resumes(tmp_path):
    text = tmp_path / "text"
    text.write_text("".join(f"{n} squared is {n * n}.\n" for n in range(10)) * 5)
    whole = gpt(text, 60)
    assert (whole.returncode, whole.stderr) == (0, "")
    assert float(re.search(r"step 60  loss (\S+)", whole.stdout)[1]) < 0.5
    assert whole.stdout.count(" squared is ") > 10

    assert gpt(text, 53, tmp_path / "checkpoint").returncode == 0
    resumed = gpt(text, 60, tmp_path / "checkpoint").stdout
    assert resumed.startswith("step 60") and whole.stdout.endswith(resumed)


@pytest.mark.parametrize(("content", "reason"), [(None, "No such file"), ("abc", "too short")])
def test_the_gpt_names_a_bad_text(tmp_path, content, reason):
    if content:
        (tmp_path / "text").write_text(content)
    result = gpt(tmp_path / "text")
    assert result.returncode == 1
    assert reason in result.stderr
