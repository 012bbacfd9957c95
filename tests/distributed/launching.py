"""Starting ranks on this machine."""

import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import mpich

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
SECONDS = 200

needs_mpich = pytest.mark.skipif(not mpich.MPIEXEC, reason="needs MPICH's mpiexec")
needs_mpi4py = pytest.mark.skipif(not importlib.util.find_spec("mpi4py"), reason="needs mpi4py")


def launch(count, *command):
    """The exit status and all output. It fails the test if the job hangs."""
    settings = {
        "PYTHONPATH": os.pathsep.join([str(ROOT / "python"), str(HERE)]),
        "COTAN_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            [mpich.MPIEXEC, *mpich.LOCALLY, "-n", str(count), *map(str, command)],
            env=os.environ | settings | mpich.SHARED_MEMORY | mpich.library_settings(Path(folder)),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as job,
    ):
        try:
            output = job.communicate(timeout=SECONDS)[0]
        except subprocess.TimeoutExpired:
            job.send_signal(signal.SIGTERM)  # which it passes on to the ranks
            pytest.fail(f"the job hangs:\n{job.communicate()[0]}")
    return job.returncode, output


def launch_python(count, *arguments):
    return launch(count, sys.executable, "-W", "error", *arguments)
