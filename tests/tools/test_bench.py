"""Keeps the benchmarks running. The peers are not needed."""

import math
import os
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import chart
import contest
import ops
import page
import report
import sizes

ROOT = Path(__file__).parents[2]


def bench(options):
    return subprocess.check_output(
        [sys.executable, ROOT / "bench/run.py", "--rounds=1", "--seconds=0.001", *options.split()],
        text=True,
        env=os.environ | {"PYTHONPATH": str(ROOT / "python")},
        timeout=600,
    )


def timed_rows(output):
    return re.findall(r"^\| `(\w+)` +\| +[\d.,]+ ±", output, re.MULTILINE)


def test_the_rows_run_with_cotan():
    rows = [row for row in sizes.ROWS if row not in sizes.LARGE_STEPS]
    output = bench(
        f"--contestants cotan numpy --sizes 37x75x50 --rows matmul startup {' '.join(rows)}"
    )
    assert timed_rows(output) == rows
    assert re.search(r"`gpt` .* \d+% of [\d.]+ GFLOP/s \| +[\d.]+ / - / - \|", output)
    assert len(re.findall(rf" [NT][NT] .* [\d.]+{report.TIMES} \|", output)) == 4
    assert re.search(r"stripped +\| +[\d.]+ MB", output)


@pytest.mark.slow
def test_the_large_rows_run_with_cotan():
    output = bench(f"--contestants cotan --rows {' '.join(sizes.LARGE_STEPS)}")
    assert timed_rows(output) == list(sizes.LARGE_STEPS)


def test_the_variants_run_with_cotan():
    output = bench(
        "--contestants cotan --rows mlp --variants odd large-batch one-thread busy crowded"
    )
    assert timed_rows(output) == ["mlp"] * 3
    assert re.search(rf"`mlp`, Cotan +(\| +[\d.]+{report.TIMES} ){{2}}\|", output)


def test_a_page_gets_only_the_tables_that_were_measured(tmp_path):
    path, kept = tmp_path / "page.md", "text\n<!-- bench: odd -->\nkept\n<!-- end -->\n"
    path.write_text(f"<!-- bench: steps -->\nstale\n<!-- end -->\n{kept}")
    bench(f"--contestants cotan --rows add --page {path}")
    text = path.read_text()
    assert timed_rows(text) == ["add"]
    assert '--contestants cotan --rows add"`' in text
    assert "stale" not in text
    assert text.endswith(kept)
    with pytest.raises(contest.BenchError, match="no place"):
        page.replace_table(path, "matmul", "")


def test_the_sweep_is_summed_up_by_its_worst_cases():
    times = {"op exp 7x13 N": 0.25, "op log 7x13 N": 2.0, "op sin 7x13 T": 0.25}
    results = {row: contest.Result({"cotan": [time], "torch": [1]}) for row, time in times.items()}
    lines = report.ops_summary(results, ["cotan", "torch"]).splitlines()
    assert "2 of 3 cases" in lines[0]
    assert f"2.00{report.TIMES}" in lines[0]
    assert "`log`" in lines[4]


def test_the_work_of_a_step_is_counted():
    gflop = {"mlp": 0.064, "cnn": 1.6, "gpt": 4.0, "resnet": 107, "lstm": 56, "gpt_large": 253}
    counted = {row: sizes.work_of(row).amount / 1e9 for row in gflop}
    assert counted == pytest.approx(gflop, rel=0.01)


def test_the_chart_draws_ratios_from_1_on_a_logarithmic_scale():
    svg = ElementTree.fromstring(chart.draw({"a<b": 0.5, "twice": 2, "more": 8}))
    bars = [(int(bar.get("x")), int(bar.get("width"))) for bar in svg.findall("{*}rect[@x]")]
    (start, width), *ahead = bars
    assert ahead == [(start + width, width), (start + width, 3 * width)]
    assert "a<b" in [text.text for text in svg.findall("{*}text")]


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
    row = report.steps_table(
        {"pinn": contest.Result(rounds, {"cotan": 2.5, "torch": 1200})}, list(rounds)
    ).splitlines()[-1]
    cells = [cell.strip(" " + report.TIMES) for cell in row.strip("|").split("|")]
    assert cells[:6] == ["`pinn`", "2.00 ±50%", "1.00 ±0%", "10,000 ±0%", "refuses", "3.00 ±0%"]
    assert cells[6:] == ["5000.00", "3.00", "-", "2.5 / - / 1,200"]
