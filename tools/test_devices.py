"""Runs the tests on each device that this machine has, and reports every failure at the end.

It needs only pytest and NumPy. Several processes share the tests, and one that crashes, hangs or
loses its device is replaced. Arguments that it does not know go to pytest.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import NamedTuple

import pytest

from cotan._C import devices

ROOT = Path(__file__).resolve().parents[1]
TESTS = ROOT / "tests/python"

# In order of importance, in case time runs out.
REUSED = """
    logsumexp normalize gradient_norms optimizers control_flow effects bprop numerics
    graph/graph_numerics graph/training ops autograd grad_transform batch_norm layers losses
    spatial_layers recurrent_layers transformer linalg statistics random sampling distributions
    graph/statements graph/copies
"""
LEFT_OUT = "tests/python/test_ops.py::test_every_case_in_graphs"
SILENT_SECONDS = 600  # a test that takes longer has hung
PROGRESS_SECONDS = 60
LINES_OF_A_FAILURE = 20


class Outcome(NamedTuple):
    test: str
    result: str
    detail: str


def test_files() -> list[str]:
    names = (name.rpartition("/") for name in REUSED.split())
    reused = (TESTS / folder / f"test_{name}.py" for folder, _, name in names)
    return [str(path) for path in (TESTS / "devices", *reused)]


def choose_devices() -> list[str]:
    """CUDA, or else OpenCL, and the example plug-in."""
    for kind in ("cuda", "opencl"):
        count, reason = devices.count(kind)
        if count:
            return [kind, "toy"]
        print(f"skipped: {kind} is not available: {reason}")
    return ["toy"]


def tail(text: str) -> str:
    return "\n".join(text.splitlines()[-LINES_OF_A_FAILURE:])


def wait_for(process: subprocess.Popen[bytes], record: Path, deadline: float) -> str:
    """Why it had to be ended, if it had."""
    while True:
        try:
            process.wait(1)
            return ""
        except subprocess.TimeoutExpired:
            is_late = time.time() > deadline
            if is_late or time.time() > record.stat().st_mtime + SILENT_SECONDS:
                process.kill()
                process.wait()
                return "late" if is_late else f"it hung for {SILENT_SECONDS} seconds"


def run_share(command: list[str], folder: Path, deadline: float) -> list[Outcome]:
    """Starts pytest again after each test that ends it."""
    folder.mkdir()
    record, log = folder / "record", folder / "log"
    outcomes: list[Outcome] = []
    while True:
        record.write_text("")
        options = [f"--record={record}", f"--after={len(outcomes)}", f"--basetemp={folder}/tmp"]
        with log.open("w") as output:
            process = subprocess.Popen([*command, *options], stdout=output, stderr=output, cwd=ROOT)
            ended = wait_for(process, record, deadline)
        # The first line lists the tests, and each later one has a result.
        lines = [json.loads(line) for line in record.read_text().split("\n")[:-1]]
        if not lines or process.returncode == pytest.ExitCode.USAGE_ERROR:
            problem = ended or tail(log.read_text(errors="replace"))
            return [*outcomes, Outcome("collecting the tests", "failed", problem)]
        planned, *results = lines
        outcomes += [Outcome(test, *result) for test, result in zip(planned, results)]
        left = planned[len(results) :]
        if not left or ended == "late":
            return outcomes + [Outcome(test, "not run", "") for test in left]
        if process.returncode != pytest.ExitCode.INTERRUPTED or not results:
            crash = ended or f"pytest ended with status {process.returncode}"
            fatal = log.read_text(errors="replace").rpartition("Fatal Python error: ")[2]
            outcomes.append(Outcome(left[0], "failed", f"{crash}: {fatal[:600]}"))


def progress(scratch: Path) -> str:
    records = [path.read_text().split("\n")[:-1] for path in scratch.glob("*/record")]
    left = sum(len(json.loads(lines[0])) + 1 - len(lines) for lines in records if lines)
    return f"{left} tests to go"


def report(outcomes: list[Outcome]) -> bool:
    for outcome in sorted(each for each in outcomes if each.result == "failed"):
        print(f"\nFAILED {outcome.test}\n{tail(outcome.detail)}")
    print()
    for reason, count in Counter(x.detail for x in outcomes if x.result == "skipped").items():
        print(f"skipped {count}: {reason}")
    counts = Counter(outcome.result for outcome in outcomes)
    print(", ".join(f"{count} {result}" for result, count in sorted(counts.items())))
    return counts["passed"] > 0 and not counts["failed"] and not counts["not run"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--device", action="append", help="(default: cuda or opencl, and toy)")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--minutes", type=float, help="(default: 7 on CUDA, and else no limit)")
    parser.add_argument("--files", nargs="+", default=test_files(), help="(default: all that suit)")
    args, for_pytest = parser.parse_known_args()
    names = args.device or choose_devices()
    minutes = args.minutes or (7 if any(name.startswith("cuda") for name in names) else 1e9)
    deadline = time.time() + 60 * minutes
    print(f"testing {' and '.join(names)} in {args.jobs} processes", flush=True)

    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", ""]
    command.append("--continue-on-collection-errors")
    command += [*args.files, f"--deselect={LEFT_OUT}", *(f"--device={name}" for name in names)]
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(args.jobs) as pool:
        # On a GPU of NVIDIA's, running the kernels has compiled them already.
        dumps = "opencl" in names and not devices.count("cuda")[0]
        if dumps:
            os.environ.setdefault("COTAN_DUMP_KERNELS", f"{scratch}/kernels")
        os.environ.setdefault("COTAN_NUM_THREADS", "1")
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        shares = [
            pool.submit(
                run_share,
                [*command, *for_pytest, f"--share={number}/{args.jobs}"],
                Path(scratch, str(number)),
                deadline,
            )
            for number in range(args.jobs)
        ]
        while wait(shares, PROGRESS_SECONDS).not_done:
            print(progress(Path(scratch)), flush=True)
        passed = report([outcome for share in shares for outcome in share.result()])
        if dumps and any(Path(os.environ["COTAN_DUMP_KERNELS"]).glob("*.cl")):
            sys.stdout.flush()
            tool = ROOT / "tools/compile_kernels.py"
            status = subprocess.call([sys.executable, tool, os.environ["COTAN_DUMP_KERNELS"]])
            passed &= status in (0, 77)  # it says so if it has no NVRTC
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
