"""Runs the Python examples of graph mode. Each fails by itself if its answer is wrong."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run(name):
    command = [sys.executable, "-W", "error", ROOT / "examples" / name]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "python")}
    printed = subprocess.check_output(command, text=True, timeout=300, env=environment)
    assert "traces: 1\n" in printed
    return printed


def test_the_network_solves_its_equation():
    assert float(run("pinn.py").split()[-1]) < 0.01


def test_training_through_the_solver_changes_its_steps_and_finds_the_constants():
    printed = run("adaptive_ode.py")
    assert len(set(re.findall(r"solver steps (\d+)", printed))) > 1
    damping, stiffness = re.search(r"damping (\S+) .* stiffness (\S+)", printed).groups()
    assert abs(float(damping) - 0.4) < 0.002 and abs(float(stiffness) - 4) < 0.002
