"""Times Cotan beside PyTorch, JAX and NumPy, and prints the results as Markdown.

A quick look: make bench ARGS="--rows tiny mlp --contestants cotan torch --rounds 2"
With DEVICE=, make runs on_device.py instead.
"""

import argparse
import os
import platform
import re
import shlex
import signal
import sys
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import chart
import ops
import options
import page
import report
import sizes
from conditions import DISTURBANCES, HANDICAPS, USUAL
from contest import BenchError, Contest, Result
from contestants import CONTESTANTS
from sizes import COMMON_STEPS, ROWS
from startup import measure_startup

STEP_CONTESTANTS = ("cotan", "cotan-compile", "torch", "torch-compile", "jax")
MATMUL_CONTESTANTS = ("cotan", "torch", "numpy")
OP_CONTESTANTS = ("cotan", "torch")
DISTURBED_CONTESTANTS = ("cotan", "cotan-compile", "torch")
OTHER_SIZES = {"odd": "odd sizes", "large-batch": "ten times the batch"}
VARIANTS = (*OTHER_SIZES, *HANDICAPS, *DISTURBANCES)
DEFAULT_ROWS = (*ROWS, "matmul", "startup")
SIZES = ("64", "128", "256", "512", "1024", "2048")
TRANSPOSES = ("NN", "NT", "TN", "TT")

Table = tuple[str, str]  # its name on the page, and its text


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
    add_subset("--variants", ("usual",), *VARIANTS, "all")
    add_subset("--contestants", tuple(dict.fromkeys(STEP_CONTESTANTS + MATMUL_CONTESTANTS)))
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
    options.add_to(parser, rounds=7, seconds=0.25, peers=sys.executable)
    parser.add_argument("--chart", type=Path, help="an SVG file for the ratios of the first table")
    parser.add_argument("--page", type=Path, help="a Markdown file whose tables it replaces")
    args = parser.parse_args()
    if "all" in args.variants:
        args.variants = ("usual", *VARIANTS)
    if args.chart and not args.chart.parent.is_dir():
        parser.error(f"there is no folder {args.chart.parent} for the chart")
    if args.page and not args.page.is_file():
        parser.error(f"there is no page {args.page}")
    return args


def describe_run(contest: Contest, contestants: list[str]) -> str:
    model = re.search(
        r"cpu family\s*: (\d+)\n.*\nmodel name\s*: (.*)", Path("/proc/cpuinfo").read_text()
    )
    cpu = f"{model[2]} (family {model[1]})" if model else platform.machine()
    versions = []
    for name in dict.fromkeys(CONTESTANTS[name].framework for name in contestants):
        with contest.start(name) as process:
            versions.append(
                f"{report.TITLES[name].replace('jax.jit', 'JAX')} {process.ask('version')}"
            )
    return (
        f"{cpu}, cores: {len(os.sched_getaffinity(0))}. "
        f"{', '.join(versions)}.\nMedians of {contest.rounds} rounds, ± half of their range."
    )


def measure_steps(contest: Contest, rows: list[str], contestants: list[str]) -> dict[str, Result]:
    """In fresh processes for each row, so that none inherits another's heap or compiled code."""
    return {row: contest.measure([row], contestants)[row] for row in rows}


def save_chart(path: Path, results: dict[str, Result]) -> None:
    leads = {row: report.best_lead(result.rounds) for row, result in results.items()}
    if not any(leads.values()):
        raise BenchError("the chart needs a row that has both Cotan and a peer")
    path.write_text(chart.draw({row: lead for row, lead in leads.items() if lead}), "utf-8")


def step_sections(args: argparse.Namespace, contest: Contest, names: list[str]) -> Iterator[Table]:
    rows = [row for row in ROWS if row in args.rows]
    if rows and "usual" in args.variants:
        results = measure_steps(contest, rows, names)
        yield "steps", report.steps_table(results, names)
        if args.chart:
            save_chart(args.chart, results)
    for variant, title in OTHER_SIZES.items():
        varied = [f"{row} {variant}" for row in rows]
        varied = [row for row in varied if row in sizes.MODELS or row in sizes.ARRAYS]
        if varied and variant in args.variants:
            yield variant, report.steps_table(measure_steps(contest, varied, names), names, title)
    common = [row for row in rows if row in COMMON_STEPS]
    for variant, condition in HANDICAPS.items():
        if common and variant in args.variants:
            results = contest.measure(common, names, condition)
            yield variant, report.steps_table(results, names, condition.title, with_memory=False)
    conditions = [each for variant, each in DISTURBANCES.items() if variant in args.variants]
    cases = [(row, name) for row in common for name in names if name in DISTURBED_CONTESTANTS]
    if conditions and cases:
        yield (
            "slowdown",
            report.slowdown_table(
                {case: contest.measure_under(*case, [USUAL, *conditions]) for case in cases}
            ),
        )


def sections(args: argparse.Namespace, contest: Contest) -> Iterator[Table]:
    steppers, multipliers, sweepers = (
        [name for name in names if name in args.contestants]
        for names in (STEP_CONTESTANTS, MATMUL_CONTESTANTS, OP_CONTESTANTS)
    )
    if steppers:
        yield from step_sections(args, contest, steppers)
    if "usual" not in args.variants:
        return
    if multipliers and "matmul" in args.rows:
        rows = [f"matmul {size} {each}" for size in args.sizes for each in args.transposes]
        yield "matmul", report.matmul_table(contest.measure(rows, multipliers), multipliers)
    if sweepers and "ops" in args.rows:
        cases = product(args.shapes, ops.LAYOUTS, args.ops)
        rows = [f"op {name} {shape} {layout}" for shape, layout, name in cases]
        tabulate = report.ops_summary if args.page and len(sweepers) > 1 else report.ops_table
        yield "ops", tabulate(contest.measure(rows, sweepers), sweepers)
    if steppers and "startup" in args.rows:
        print("timing start-up", file=sys.stderr, flush=True)
        figures = {name: measure_startup(contest, name) for name in steppers}
        yield "startup", report.startup_table(figures)


def own_command() -> str:
    """The command of this run, without the paths that it was given."""
    words = re.sub(r"--(peers-python|page|chart)[ =]('[^']*'|\S+)", "", shlex.join(sys.argv[1:]))
    return f'make bench ARGS="{" ".join(words.split())}"'


def main() -> None:
    args = parse_arguments()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # unwinding ends the stopped workers
    contest = Contest(args.peers_python, args.rounds, args.seconds)
    try:
        setting = describe_run(contest, args.contestants)
        print(f"{setting}\n", flush=True)
        for name, table in sections(args, contest):
            print(f"{table}\n", flush=True)
            if args.page:
                page.replace_table(args.page, name, f"{table}\n\n`{own_command()}`\n{setting}")
    except BenchError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
