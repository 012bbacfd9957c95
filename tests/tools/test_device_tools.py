"""Keeps `make test-devices` and `make bench DEVICE=` running, on the example plug-in."""

import os
import re
import subprocess
import sys

from devices.placing import PLUGIN, ROOT, opened

TESTS = """
import os, signal, pytest

def test_passes(device): assert device.type == "toy"
def test_crashes(): os.kill(os.getpid(), signal.SIGSEGV)
def test_fails(): raise ValueError("a message of\\nseveral lines")
def test_is_absent(): pytest.skip("no such card")
def test_passes_after_them(): assert os.getpid()
"""


def run(script, *arguments):
    opened("toy")
    variables = {"PYTHONPATH": str(ROOT / "python"), "COTAN_PLUGINS": str(PLUGIN)}
    command = [sys.executable, ROOT / script, *arguments]
    return subprocess.run(
        command, env=os.environ | variables, text=True, capture_output=True, check=False
    )


def test_every_failure_is_reported_even_after_a_crash(tmp_path):
    (tmp_path / "conftest.py").write_text((ROOT / "tests/python/conftest.py").read_text())
    (tmp_path / "test_mixed.py").write_text(TESTS)
    (tmp_path / "test_broken.py").write_text("import what_is_not_installed")
    options = ["--device=toy", "--jobs=1", "--files", tmp_path, f"-c{ROOT}/pyproject.toml"]
    result = run("tools/test_devices.py", *options)
    assert re.findall(r"^FAILED .*::(\w+)", result.stdout, re.M) == ["test_crashes", "test_fails"]
    assert "No module named 'what_is_not_installed'" in result.stdout
    assert "several lines" in result.stdout
    assert "Segmentation fault" in result.stdout and "no such card" in result.stdout
    assert (result.stdout.splitlines()[-1], result.returncode) == (
        "3 failed, 2 passed, 1 skipped",
        1,
    )


QUICK = ["--rounds=1", "--seconds=0.001", "--side=16"]


def test_the_benchmark_goes_on_without_a_peer_that_fails():
    rows = ["tiny", "normalize_columns_gradient", "adamw"]
    contestants = ["cotan", "cotan-compile", "torch"]
    options = ["--rows", *rows, "--contestants", *contestants, "--peers-python=false"]
    result = run("bench/on_device.py", "toy", *QUICK, *options)
    timed = re.findall(r"^\| `(\w+)` +\| +[\d.,]+ ±", result.stdout, re.M)
    assert timed == ["copy", *rows[1:], "tiny"]
    assert result.returncode == 1 and "error: torch ended" in result.stderr


def test_the_benchmark_says_why_a_device_is_missing():
    result = run("bench/on_device.py", "toy:7")
    assert result.returncode == 1 and "toy:7 is not available" in result.stderr
