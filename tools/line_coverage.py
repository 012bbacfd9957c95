"""Prints the share of the lines of src/ that the tests have run, by folder, from gcovr's counts.

It fails if the total is too low. Code that only runs on CUDA is left out.
"""

import argparse
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

LEAST_PERCENT = 90


def run_gcovr(tree: Path, jobs: int) -> Path:
    """Also lists the lines that did not run, in missed.txt."""
    summary = tree / "summary.json"
    command = ["gcovr", "-j", str(jobs), "--filter=src/", "--exclude=src/backend/gpu/cuda/"]
    command += ["--gcov-ignore-parse-errors"]  # threads can leave a branch a negative count
    command += ["--object-directory=build/release"]  # ccache makes some paths relative to it
    command += [f"--json-summary={summary.name}", "--txt=missed.txt", "build"]
    subprocess.run(command, cwd=tree, check=True)
    return summary


def folder_of(source: str) -> str:
    parts = Path(source).parent.parts
    return "/".join(parts[: 3 if parts[1] == "backend" else 2])


def report(summary: Path) -> bool:
    lines: Counter[str] = Counter()
    run: Counter[str] = Counter()
    for source in json.loads(summary.read_text())["files"]:
        for row in folder_of(source["filename"]), "total":
            lines[row] += source["line_total"]
            run[row] += source["line_covered"]
    if not lines["total"]:
        print(f"{summary} counts no lines")
        return False
    print("| folder | lines | run |\n|---|---:|---:|")
    for row in sorted(+lines):
        print(f"| {row} | {lines[row]:,} | {run[row] / lines[row]:.1%} |")
    is_enough = 100 * run["total"] >= LEAST_PERCENT * lines["total"]
    if not is_enough:
        print(f"\nThe tests run under {LEAST_PERCENT}% of the lines.")
    return is_enough


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tree", type=Path, help="has src/, and in build/ the counts of a run")
    parser.add_argument("--jobs", type=int, default=1)
    args = parser.parse_args()
    is_enough = report(run_gcovr(args.tree, args.jobs))
    print(f"\n{args.tree / 'missed.txt'} lists the lines that did not run.")
    return 0 if is_enough else 1


if __name__ == "__main__":
    sys.exit(main())
