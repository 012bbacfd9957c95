"""Jobs of several ranks. Starting one is slow, so each makes many checks."""

import os
import re
import shutil
import subprocess

import pytest
from launching import HERE, ROOT, launch, launch_python, needs_mpi4py, needs_mpich

import cotan as ct

BUILD = ROOT / os.environ.get("COTAN_BUILD", "build/release")
MODULES = ["collective_checks", "training_checks", "fit_checks"]

pytestmark = needs_mpich


@needs_mpi4py
@pytest.mark.parametrize("count", [2, 4])
def test_python(count, tmp_path, monkeypatch):
    if (plugin := BUILD / "examples/plugin/libcotan_toy.so").exists():
        monkeypatch.setenv("TOY_PLUGIN", str(plugin))
    status, output = launch_python(count, HERE / "checking.py", tmp_path, *MODULES)
    checks = sum((HERE / f"{name}.py").read_text().count("\ndef check_") for name in MODULES)
    assert status == 0 and output.count(f"passed {checks} checks") == count, output


@needs_mpi4py
def test_a_script_for_torchrun():
    status, output = launch_python(2, "-m", "cotan", HERE / "torch_script.py")
    assert (status, output) == (0, "gradient 3.0\n" * 2)


@needs_mpi4py
def test_a_rank_that_fails_ends_the_job_which_then_resumes(tmp_path):
    def run(name, how):
        status, output = launch_python(2, HERE / "failing.py", tmp_path / name, how)
        return status, output, set(map(int, re.findall(r"starts at step (\d+)", output)))

    for how, start, message in [
        ("SIGKILL", 0, "Killed"),
        ("raises", 2, "a fault of rank 1"),
        ("exits", 4, "has ended"),
        ("SIGTERM", 6, "Terminated"),  # which saves, at step 9
    ]:
        status, output, starts = run("resumed", how)
        assert status != 0 and message in output and starts == {start}, output
    assert run("resumed", "lasts")[::2] == (0, {9})
    assert run("whole", "lasts")[::2] == (0, {0})
    resumed, whole = (ct.load(tmp_path / name) for name in ("resumed", "whole"))
    assert whole["position"]["step"] == 15
    ct.testing.assert_close(resumed["net"], whole["net"], rtol=0, atol=0)


@needs_mpi4py
@pytest.mark.parametrize(
    ("how", "message"), [("exits", "has ended"), ("hangs", "waiting 1 seconds")]
)
def test_a_rank_that_never_comes_to_a_new_group(how, message):
    status, output = launch_python(2, HERE / "subgroup.py", how)
    assert status != 0 and message in output, output


@pytest.mark.skipif(not shutil.which("mpicc.mpich"), reason="needs MPICH's compiler wrapper")
@pytest.mark.skipif(not (BUILD / "libcotan.so").exists(), reason="needs the built library")
def test_c(tmp_path):
    program = tmp_path / "ranks"
    flags = ["-std=c11", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/include", "-o", program]
    linking = [f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lcotan", "-lm"]
    subprocess.run(["mpicc.mpich", *flags, HERE / "ranks.c", *linking], check=True)
    for count in 2, 4:
        status, output = launch(count, program)
        assert status == 0 and output.count("passed") == count, output
    status, output = launch(2, program, "leaves early")
    assert status != 0 and "has ended" in output, output
    assert b"MPI_" not in (BUILD / "libcotan.so").read_bytes()
