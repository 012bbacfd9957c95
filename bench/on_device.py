"""Times Cotan on a device against its floors, and prints the results as Markdown.

On CUDA, PyTorch runs on the same card. For any other device it runs on the CPU, which checks the
results but makes no fair race. Every failure is reported at the end.
"""

import argparse
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

import gpu_kernels
import options
import report
from contest import BenchError, Contest, Result
from contestants import OURS

# How many times as fast as PyTorch's eager mode a compiled step must be.
STEP_FLOORS = {"tiny": 3, "pinn": 3, "mlp": 3, "cnn": 1, "gpt": 1}
COPY_SHARE = 0.8  # of the copy bandwidth, for the hand kernels
STEP_CONTESTANTS = ("cotan", "cotan-compile", "torch", "torch-compile", "torch-graphs")
KERNEL_CONTESTANTS = ("cotan", "torch", "torch-compile")
COMPILED_PEERS = {"torch-compile", "torch-graphs"}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    rows = [*STEP_FLOORS, *gpu_kernels.KERNELS]
    parser.add_argument("device", help="such as cuda or opencl")
    parser.add_argument("--rows", nargs="+", choices=rows, default=rows)
    parser.add_argument(
        "--contestants", nargs="+", choices=STEP_CONTESTANTS, default=STEP_CONTESTANTS
    )
    parser.add_argument("--side", type=int, help="of the kernels' inputs (8192 on CUDA, else 2048)")
    options.add_to(parser, rounds=5, seconds=0.15, peers=sys.executable)
    args = parser.parse_args()
    args.side = (
        (8192 if args.device.startswith("cuda") else 2048) if args.side is None else args.side
    )
    if args.side < 1 or args.side % gpu_kernels.TILES:
        parser.error(f"--side must be a positive multiple of {gpu_kernels.TILES}")
    return args


def measure(
    contest: Contest, rows: list[str], names: list[str], failures: list[str]
) -> Iterator[tuple[str, Result]]:
    """The rows share processes. After a failure those start afresh, less a peer that failed."""
    while rows and names:
        try:
            with ExitStack() as stack:
                processes = {name: stack.enter_context(contest.start(name)) for name in names}
                while rows:
                    yield rows[0], contest.measure_row(rows[0], processes, with_limit=False)
                    rows = rows[1:]
        except BenchError as error:
            failures.append(str(error))
            culprit = str(error).partition(" ")[0]
            if culprit in names and culprit not in OURS:
                names = [name for name in names if name != culprit]
            else:
                rows = rows[1:]


def verdict(found: float | None, floor: float) -> str:
    return "-" if found is None else "met" if found >= floor else "MISSED"


def timings(result: Result, names: list[str]) -> list[str]:
    return [report.microseconds(result.rounds, name) for name in names]


def steps_table(results: dict[str, Result], names: list[str]) -> str:
    rows = []
    for row, result in results.items():
        lead, floor = report.lead(result.rounds, {"cotan-compile"}, {"torch"}), STEP_FLOORS[row]
        rows.append(
            [
                f"`{row}`",
                *timings(result, names),
                report.times(lead),
                f"{floor}{report.TIMES}: {verdict(lead, floor)}",
                report.times(report.lead(result.rounds, OURS, COMPILED_PEERS)),
            ]
        )
    header = ["ct.compile against PyTorch", "floor", "against torch.compile"]
    return report.table(["µs", *map(report.TITLES.get, names), *header], rows)


def kernels_table(results: dict[str, Result], names: list[str], copiers: set[str]) -> str:
    """`copiers` are the contestants that run on the device."""

    def speed(row: str, among: set[str]) -> float | None:
        seconds = report.fastest(results[row].rounds, among)
        return seconds and gpu_kernels.bytes_moved(row) / seconds

    copy = next(
        (speed(row, copiers) for row in results if gpu_kernels.name_of(row) == "copy"), None
    )
    rows = []
    for row, result in results.items():
        own = speed(row, OURS)
        share = own / copy if own and copy else None
        rows.append(
            [
                f"`{gpu_kernels.name_of(row)}`",
                *timings(result, names),
                report.figure(own / 1e9) if own else "-",
                "-" if share is None else f"{share:.0%}",
                f"{COPY_SHARE:.0%}: {verdict(share, COPY_SHARE)}",
                report.times(report.lead(result.rounds, OURS, COMPILED_PEERS)),
            ]
        )
    header = ["GB/s", "of the fastest copy", "floor", "against torch.compile"]
    return report.table(["µs", *map(report.TITLES.get, names), *header], rows)


def main() -> None:
    args = parse_arguments()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # unwinding ends the stopped workers
    contest = Contest(args.peers_python, args.rounds, args.seconds, args.device)
    try:
        with contest.start("cotan") as process:
            print(f"Cotan {process.ask('version')}. float32, with TF32 off.")
    except BenchError as error:
        sys.exit(f"error: {str(error).splitlines()[-1]}")
    if not args.device.startswith("cuda"):
        print("PyTorch runs on the CPU, so the ratios to it say nothing of either's merit.")
    print(f"Medians of {args.rounds} rounds, ± half of their range.\n", flush=True)

    failures: list[str] = []
    steps = [row for row in STEP_FLOORS if row in args.rows]
    chosen = [name for name in gpu_kernels.KERNELS if name in args.rows]
    kernel_rows = [f"kernel {name} {args.side}" for name in dict.fromkeys(["copy", *chosen])]
    copiers = set(KERNEL_CONTESTANTS) if args.device.startswith("cuda") else OURS
    for rows, contestants, tabulate in (
        (
            kernel_rows if chosen else [],
            KERNEL_CONTESTANTS,
            partial(kernels_table, copiers=copiers),
        ),
        (steps, STEP_CONTESTANTS, steps_table),
    ):
        names = [name for name in contestants if name in args.contestants]
        if results := dict(measure(contest, rows, names, failures)):
            print(f"{tabulate(results, names)}\n", flush=True)
    if failures:
        sys.exit("\n".join(f"error: {failure}" for failure in failures))


if __name__ == "__main__":
    main()
