"""Times Cotan beside PyTorch, JAX and NumPy, and prints the results as Markdown.

A quick look: make bench ARGS="--rows tiny mlp --contestants cotan torch --rounds 2"
"""

import argparse
import os
import platform
import re
import shutil
import signal
import sys
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import ops
import report
from contest import BenchError, Contest
from contestants import CONTESTANTS
from problems import ROWS
from startup import measure_startup

STEP_CONTESTANTS = ("cotan", "cotan-compile", "torch", "torch-compile", "jax")
MATMUL_CONTESTANTS = ("cotan", "torch", "numpy")
OP_CONTESTANTS = ("cotan", "torch")
DEFAULT_ROWS = (*ROWS, "matmul", "startup")
SIZES = ("64", "128", "256", "512", "1024", "2048")
TRANSPOSES = ("NN", "NT", "TN", "TT")


def matmul_size(text: str) -> str:
    if not re.fullmatch(r"[1-9]\d*((x[1-9]\d*){2})?", text):
        raise argparse.ArgumentTypeError(f"{text} is neither N nor MxKxN")
    return text if "x" in text else f"{text}x{text}x{text}"


def op_shape(text: str) -> str:
    if not re.fullmatch(r"[1-9]\d*x([3-9]|[1-9]\d+)", text):
        raise argparse.ArgumentTypeError(f"{text} is not ROWSxCOLUMNS, with at least 3 columns")
    return text


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )

    def add_subset(option: str, default: tuple[str, ...], *on_request: str) -> None:
        listing = ", ".join([*default, *(f"{name} (only if named)" for name in on_request)])
        choices = (*default, *on_request)
        parser.add_argument(
            option, nargs="+", choices=choices, default=default, metavar="NAME", help=listing
        )

    add_subset("--rows", DEFAULT_ROWS, "ops")
    add_subset("--contestants", tuple(CONTESTANTS))
    add_subset("--ops", tuple(ops.OPS))
    parser.add_argument(
        "--shapes", nargs="+", type=op_shape, default=ops.SHAPES, help="of the ops: ROWSxCOLUMNS"
    )
    add_subset("--transposes", TRANSPOSES)
    parser.add_argument(
        "--sizes",
        nargs="+",
        type=matmul_size,
        default=[*map(matmul_size, SIZES)],
        help="of matmul: N or MxKxN (default: 64 to 2048)",
    )
    parser.add_argument("--rounds", type=int, default=7, help="(default: %(default)s)")
    parser.add_argument(
        "--seconds", type=float, default=0.25, help="of each turn (default: %(default)s)"
    )
    parser.add_argument("--peers-python", default=sys.executable, help="has PyTorch and JAX")
    args = parser.parse_args()
    if args.rounds < 1 or not args.seconds > 0:
        parser.error("--rounds and --seconds must be positive")
    if not shutil.which(args.peers_python):
        parser.error(f"there is no interpreter {args.peers_python}")
    return args


def describe_run(contest: Contest, contestants: list[str]) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = []
    for name in dict.fromkeys(CONTESTANTS[name].framework for name in contestants):
        with contest.start(name) as process:
            versions.append(
                f"{report.TITLES[name].replace('jax.jit', 'JAX')} {process.ask('version')}"
            )
    return (
        f"{model[1] if model else platform.machine()}, cores: {len(os.sched_getaffinity(0))}. "
        f"{', '.join(versions)}.\nMedians of {contest.rounds} rounds, ± half of their range."
    )


def sections(args: argparse.Namespace) -> Iterator[str]:
    contest = Contest(os.path.abspath(shutil.which(args.peers_python)), args.rounds, args.seconds)
    steppers, multipliers, sweepers = (
        [name for name in names if name in args.contestants]
        for names in (STEP_CONTESTANTS, MATMUL_CONTESTANTS, OP_CONTESTANTS)
    )
    yield describe_run(contest, args.contestants)

    if steppers and (rows := [row for row in ROWS if row in args.rows]):
        # Fresh processes for each row, so that none inherits another's heap or compiled code.
        results = {row: contest.measure([row], steppers)[row] for row in rows}
        yield report.steps_table(results, steppers)
    if multipliers and "matmul" in args.rows:
        rows = [f"matmul {size} {each}" for size in args.sizes for each in args.transposes]
        yield report.matmul_table(contest.measure(rows, multipliers), multipliers)
    if sweepers and "ops" in args.rows:
        rows = [" ".join(["op", *case]) for case in product(args.ops, args.shapes, ops.LAYOUTS)]
        yield report.ops_table(contest.measure(rows, sweepers), sweepers)
    if steppers and "startup" in args.rows:
        print("timing start-up", file=sys.stderr, flush=True)
        yield report.startup_table({name: measure_startup(contest, name) for name in steppers})


def main() -> None:
    args = parse_arguments()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # unwinding ends the stopped workers
    try:
        for section in sections(args):
            print(f"{section}\n", flush=True)
    except BenchError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
