"""Trains both demos on the real data. `make test-demo` names its folder in FASHION_MNIST."""

import gzip
import hashlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
COMMANDS = {
    "c": [ROOT / "build/release/examples/fashion_mnist"],
    "python": [sys.executable, ROOT / "examples/fashion_mnist.py"],
}


def test_the_data_has_the_checksums_that_a_download_must_have():
    lines = (ROOT / "tools/fashion-mnist.sha256").read_text().splitlines()
    assert len(lines) == 4
    for checksum, name in map(str.split, lines):
        content = max(Path(os.environ["FASHION_MNIST"]).glob(f"{name}*")).read_bytes()
        content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
        assert hashlib.sha256(content).hexdigest() == checksum


@pytest.mark.parametrize("language", COMMANDS)
def test_three_epochs_reach_88_percent(language):
    output = subprocess.check_output(
        [*COMMANDS[language], os.environ["FASHION_MNIST"]],
        text=True,
        env=os.environ | {"PYTHONPATH": str(ROOT / "python")},
        timeout=900,
    )
    print(output)
    assert "epoch 3/3 100%" in output
    assert float(re.search(r"\ntest accuracy ([\d.]+)%\n\Z", output)[1]) >= 88
