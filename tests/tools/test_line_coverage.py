"""The table of `make coverage`, and its bound."""

import json
import runpy
from pathlib import Path

import pytest

TOOL = Path(__file__).resolve().parents[2] / "tools/line_coverage.py"
report = runpy.run_path(str(TOOL))["report"]


def summary(folder, files):
    rows = [{"filename": name, "line_covered": run, "line_total": n} for name, run, n in files]
    (folder / "summary.json").write_text(json.dumps({"files": rows}))
    return folder / "summary.json"


@pytest.mark.parametrize(("run", "passes"), [(700, True), (699, False)])
def test_the_total_decides(tmp_path, capsys, run, passes):
    files = [
        ("src/backend/cpu/simd/a.c", run, 800),
        ("src/ops/b.c", 150, 150),
        ("src/ops/lowered/c.c", 50, 50),
    ]
    assert report(summary(tmp_path, files)) == passes
    table = capsys.readouterr().out
    assert "| src/backend/cpu | 800 | 87." in table
    assert "| src/ops | 200 | 100.0% |" in table


def test_no_counts_is_a_failure(tmp_path):
    assert not report(summary(tmp_path, []))
