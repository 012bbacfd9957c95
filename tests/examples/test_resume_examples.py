"""A step that Python saved in mid-training goes on in C and in Rust."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from programs.saving import batch, losses, training

import cotan as ct

ROOT = Path(__file__).parents[2]
BUILD = ROOT / os.environ.get("COTAN_BUILD", "build/release")


def in_c(folder):
    return BUILD / "examples/resume"


def in_rust(folder):
    if not shutil.which("rustc"):
        pytest.skip("rustc is not installed")
    flags = ["--edition", "2021", "-D", "warnings", "-L", BUILD, "-l", "cotan"]
    command = ["rustc", *flags, ROOT / "examples/resume.rs", "-o", folder / "resume"]
    subprocess.run(command, check=True, timeout=120)
    return folder / "resume"


@pytest.mark.parametrize("build", [in_c, in_rust])
def test_the_next_50_losses_are_pythons_to_the_bit(build, tmp_path):
    program = build(tmp_path)

    def run(*args):
        environment = os.environ | {"LD_LIBRARY_PATH": str(BUILD)}
        options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True}
        return subprocess.run([program, *args], timeout=60, check=False, **options)

    step = ct.compile(training()[2])
    losses(step, range(20))
    step.save(tmp_path / "step", *batch(0))
    stacks = map(ct.stack, zip(*map(batch, range(20, 70))))
    ct.save(dict(zip("xy", stacks)), tmp_path / "data")

    printed = run("step", "data", "50", "later").stdout.split()
    assert np.array(printed, np.float32).tolist() == losses(step, range(20, 70))
    assert losses(ct.load_program(tmp_path / "later"), range(5)) == losses(step, range(5))

    refused = run("data", "data", "1")
    assert refused.returncode == 1 and "holds tensors but no program" in refused.stderr
