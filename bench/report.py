"""The results, as Markdown tables whose columns also line up in a terminal."""

import math
from statistics import median

from contestants import CONTESTANTS, OURS

TITLES = {name: each.title for name, each in CONTESTANTS.items()}
TIMES = "\N{MULTIPLICATION SIGN}"

Rounds = dict[str, list[float]]  # seconds per call in each round, by contestant


def figure(value: float) -> str:
    """Three digits, or the whole number if that is longer."""
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value)))}f}"


def duration(seconds: float) -> str:
    return f"{figure(seconds)} s" if seconds >= 1 else f"{figure(seconds * 1e3)} ms"


def with_spread(values: list[float]) -> str:
    """The median, and half of the range as a share of it."""
    middle = median(values)
    return f"{figure(middle)} ±{(max(values) - min(values)) / 2 / middle:.0%}"


def microseconds(rounds: Rounds, name: str) -> str:
    if name not in rounds:
        return "-"
    return with_spread([1e6 * time for time in rounds[name]]) if rounds[name] else "refuses"


def lead(rounds: Rounds, ours: set[str], peers: set[str]) -> str:
    """The time of the fastest of `peers`, over that of the fastest of `ours`."""
    own, theirs = (
        [median(rounds[name]) for name in side if rounds.get(name)] for side in (ours, peers)
    )
    return f"{min(theirs) / min(own):.2f}{TIMES}" if own and theirs else "-"


def best_lead(rounds: Rounds) -> str:
    return lead(rounds, OURS, rounds.keys() - OURS)


def table(header: list[str], rows: list[list[str]]) -> str:
    widths = [max(3, *map(len, column)) for column in zip(header, *rows)]
    rule = ["-" * widths[0], *(":".rjust(width, "-") for width in widths[1:])]

    def line(cells: list[str]) -> str:
        padded = [cells[0].ljust(widths[0]), *map(str.rjust, cells[1:], widths[1:])]
        return f"| {' | '.join(padded)} |"

    return "\n".join(map(line, [header, rule, *rows]))


def steps_table(results: dict[str, Rounds], contestants: list[str]) -> str:
    header = ["µs", *map(TITLES.get, contestants), "eager against eager", "best against best"]
    rows = [
        [
            f"`{row}`",
            *(microseconds(rounds, name) for name in contestants),
            lead(rounds, {"cotan"}, {"torch"}),
            best_lead(rounds),
        ]
        for row, rounds in results.items()
    ]
    return table(header, rows)


def matmul_table(results: dict[str, Rounds], contestants: list[str]) -> str:
    rows = []
    for row, rounds in results.items():
        _, size, transposes = row.split()
        gflop = 2e-9 * math.prod(map(int, size.split("x")))
        speeds = [with_spread([gflop / time for time in rounds[name]]) for name in contestants]
        label = f"{size.replace('x', TIMES)} {transposes}"
        rows.append([label, *speeds, best_lead(rounds)])
    return table(["GFLOP/s", *map(TITLES.get, contestants), "against the best"], rows)


def ops_table(results: dict[str, Rounds], contestants: list[str]) -> str:
    rows = []
    for row, rounds in results.items():
        _, op, shape, layout = row.split()
        label = f"`{op}` {shape.replace('x', TIMES)} {layout}"
        rows.append(
            [label, *(microseconds(rounds, name) for name in contestants), best_lead(rounds)]
        )
    return table(["µs", *map(TITLES.get, contestants), "against PyTorch"], rows)


def startup_table(results: dict[str, dict[str, str]]) -> str:
    labels = next(iter(results.values()))
    rows = [[label, *(figures[label] for figures in results.values())] for label in labels]
    return table(["start-up", *map(TITLES.get, results)], rows)
