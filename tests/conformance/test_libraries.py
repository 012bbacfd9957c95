"""Libraries that were written for PyTorch, under `python -m cotan`."""

import os
import subprocess
import sys
from pathlib import Path

import safetensors.torch
import torch

import cotan as ct

SCRIPT = """
import torch
from safetensors.torch import load_file, save_file

save_file({name: 2 * tensor for name, tensor in load_file("in").items()}, "out")
torch.ones(1, dtype=torch.complex64)
"""


def test_safetensors_loads_and_saves_though_it_names_a_complex_dtype(tmp_path):
    dtypes = torch.float32, torch.bfloat16, torch.int8, torch.int64
    given = {str(dtype): torch.arange(3, dtype=dtype) for dtype in dtypes}
    safetensors.torch.save_file(given, tmp_path / "in")
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run(
        [sys.executable, "-m", "cotan", "script.py"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(Path(ct.__file__).parents[1])},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert "DTypeError: ones: torch.complex64 (which Cotan lacks)" in done.stderr
    doubled = {name: 2 * tensor for name, tensor in given.items()}
    torch.testing.assert_close(safetensors.torch.load_file(tmp_path / "out"), doubled)
