"""Keeps the benchmarks running. The peers are not needed."""

import math
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import contest
import ops
import problems
import report

ROOT = Path(__file__).parents[2]


def bench(options):
    return subprocess.check_output(
        [sys.executable, ROOT / "bench/run.py", "--rounds=1", "--seconds=0.001", *options.split()],
        text=True,
        env=os.environ | {"PYTHONPATH": str(ROOT / "python")},
        timeout=600,
    )


def test_every_row_runs_with_cotan():
    output = bench("--contestants cotan numpy --sizes 37x75x50")
    assert re.findall(r"^\| `(\w+)` +\| +[\d.,]+ ±", output, re.MULTILINE) == list(problems.ROWS)
    assert len(re.findall(rf" [NT][NT] .* [\d.]+{report.TIMES} \|", output)) == 4
    assert re.search(r"stripped +\| +[\d.]+ MB", output)


def test_every_op_runs_with_cotan():
    output = bench("--contestants cotan --rows ops --shapes 7x13")
    assert re.findall(r"^\| `(\w+)` 7.13 T +\| +[\d.,]+ ±", output, re.MULTILINE) == list(ops.OPS)


def test_compiled_steps_agree_with_eager_ones():
    output = bench("--contestants cotan cotan-compile --rows add tiny loop pinn mlp")
    assert len(re.findall(r"^\| `\w+`( +\| +[\d.,]+ ±0%){2}", output, re.MULTILINE)) == 5


@pytest.mark.parametrize("wrong", [[[1.0], [2.002]], [[1.0], [math.nan]], [[1.0]]])
def test_contestants_must_agree(wrong):
    right = {"cotan": [[1.0], [2.0]], "torch": [[1.00001], [2.0]]}
    contest.check_agreement("mlp", right)
    with pytest.raises(contest.BenchError, match="mlp: the results of jax and cotan differ"):
        contest.check_agreement("mlp", right | {"jax": wrong})


def test_ratios_are_of_medians_and_pass_over_a_refusal():
    ours = {"cotan": [1e-6, 2e-6, 3e-6], "cotan-compile": [1e-6]}
    rounds = ours | {"torch": [1e-2], "torch-compile": [], "jax": [3e-6]}
    row = report.steps_table({"pinn": rounds}, list(rounds)).splitlines()[-1]
    cells = [cell.strip(" " + report.TIMES) for cell in row.strip("|").split("|")]
    assert cells[:6] == ["`pinn`", "2.00 ±50%", "1.00 ±0%", "10,000 ±0%", "refuses", "3.00 ±0%"]
    assert cells[6:] == ["5000.00", "3.00"]
