"""The results, as Markdown tables whose columns also line up in a terminal."""

import math
from statistics import geometric_mean, median

from conditions import USUAL
from contest import Result
from contestants import CONTESTANTS, OURS
from sizes import kind_of, work_of

TITLES = {name: each.title for name, each in CONTESTANTS.items()}
TIMES = "\N{MULTIPLICATION SIGN}"
WORST_OPS = 8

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


def fastest(rounds: Rounds, names: set[str]) -> float | None:
    return min((median(rounds[name]) for name in names if rounds.get(name)), default=None)


def lead(rounds: Rounds, ours: set[str], peers: set[str]) -> float | None:
    """The time of the fastest of `peers`, over that of the fastest of `ours`."""
    own, theirs = fastest(rounds, ours), fastest(rounds, peers)
    return theirs / own if own and theirs else None


def best_lead(rounds: Rounds) -> float | None:
    return lead(rounds, OURS, rounds.keys() - OURS)


def times(ratio: float | None) -> str:
    return f"{ratio:.2f}{TIMES}" if ratio else "-"


def share_of_limit(row: str, result: Result) -> str:
    work, seconds = work_of(row), fastest(result.rounds, OURS)
    if not (work and seconds and result.limit):
        return "-"
    unit = "GFLOP/s" if work.limit == "arithmetic" else "GB/s"
    return f"{work.amount / seconds / result.limit:.0%} of {figure(result.limit / 1e9)} {unit}"


def peak_memory(result: Result) -> str:
    """Of Cotan, `ct.compile` and PyTorch. The peers' compilers would count their own."""
    peaks = (result.memory.get(name) for name in ("cotan", "cotan-compile", "torch"))
    return " / ".join("-" if peak is None else f"{peak:,.{int(peak < 100)}f}" for peak in peaks)


def table(header: list[str], rows: list[list[str]]) -> str:
    widths = [max(3, *map(len, column)) for column in zip(header, *rows)]
    rule = ["-" * widths[0], *(":".rjust(width, "-") for width in widths[1:])]

    def line(cells: list[str]) -> str:
        padded = [cells[0].ljust(widths[0]), *map(str.rjust, cells[1:], widths[1:])]
        return f"| {' | '.join(padded)} |"

    return "\n".join(map(line, [header, rule, *rows]))


def steps_table(
    results: dict[str, Result], contestants: list[str], title: str = "", with_memory: bool = True
) -> str:
    header = [
        f"µs, {title}" if title else "µs",
        *map(TITLES.get, contestants),
        *("eager against eager", "best against best", "share of the limit"),
        "peak MiB: Cotan / ct.compile / PyTorch",
    ]
    rows = [
        [
            f"`{kind_of(row)}`",
            *(microseconds(result.rounds, name) for name in contestants),
            times(lead(result.rounds, {"cotan"}, {"torch"})),
            times(best_lead(result.rounds)),
            share_of_limit(row, result),
            peak_memory(result),
        ]
        for row, result in results.items()
    ]
    end = None if with_memory else -1
    return table(header[:end], [cells[:end] for cells in rows])


def slowdown_table(results: dict[tuple[str, str], Result]) -> str:
    """For results by row and contestant, whose rounds go by condition."""
    titles = [title for title in next(iter(results.values())).rounds if title != USUAL.title]
    rows = [
        [
            f"`{row}`, {TITLES[contestant]}",
            *(times(lead(result.rounds, {USUAL.title}, {title})) for title in titles),
        ]
        for (row, contestant), result in results.items()
    ]
    return table(["a step takes longer by", *(f"with {title}" for title in titles)], rows)


def matmul_table(results: dict[str, Result], contestants: list[str]) -> str:
    rows = []
    for row, result in results.items():
        rounds = result.rounds
        _, size, transposes = row.split()
        gflop = 2e-9 * math.prod(map(int, size.split("x")))
        speeds = [with_spread([gflop / time for time in rounds[name]]) for name in contestants]
        label = f"{size.replace('x', TIMES)} {transposes}"
        rows.append([label, *speeds, times(best_lead(rounds))])
    return table(["GFLOP/s", *map(TITLES.get, contestants), "against the best"], rows)


def ops_table(results: dict[str, Result], contestants: list[str]) -> str:
    rows = []
    for row, result in results.items():
        rounds = result.rounds
        _, op, shape, layout = row.split()
        label = f"`{op}` {shape.replace('x', TIMES)} {layout}"
        rows.append(
            [label, *(microseconds(rounds, name) for name in contestants), times(best_lead(rounds))]
        )
    return table(["µs", *map(TITLES.get, contestants), "against PyTorch"], rows)


def ops_summary(results: dict[str, Result], contestants: list[str]) -> str:
    """The sweep in a sentence, and the cases that Cotan loses by the most."""
    leads = {row: best_lead(result.rounds) for row, result in results.items()}
    worst = sorted(leads, key=leads.get)[:WORST_OPS]
    return (
        f"Cotan is faster in {sum(lead > 1 for lead in leads.values())} of {len(leads)} cases, and "
        f"the geometric mean of all is {times(geometric_mean(leads.values()))}. Its worst:\n\n"
        + ops_table({row: results[row] for row in worst}, contestants)
    )


def startup_table(results: dict[str, dict[str, str]]) -> str:
    labels = next(iter(results.values()))
    rows = [[label, *(figures[label] for figures in results.values())] for label in labels]
    return table(["start-up", *map(TITLES.get, results)], rows)
