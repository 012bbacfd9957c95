"""Runs the files of out_of_memory/ in a process whose allocations can be made to fail."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent / "out_of_memory"


@pytest.mark.cpu_only
@pytest.mark.parametrize("file", ["training.py", pytest.param("ops.py", marks=pytest.mark.slow)])
def test_each_allocation_may_fail(tmp_path, file):
    library = tmp_path / "refusing.so"
    compiler = os.environ.get("CC", "cc")
    subprocess.run([compiler, "-shared", "-fPIC", FOLDER / "refusing.c", "-o", library], check=True)
    options = ["-qs", "-p", "no:cacheprovider", "--basetemp", tmp_path / "cases"]
    command = [sys.executable, "-m", "pytest", *options, FOLDER / file]
    subprocess.run(command, env={**os.environ, "LD_PRELOAD": str(library)}, check=True)
