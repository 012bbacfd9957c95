"""The command line of a check that compares an API with its stored record.

A record has one entry a line: a name, and after a colon what is promised of it.
"""

import argparse
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
HEADER = (
    "# What programs may rely on: see docs/limits.md. `make generate` adds to it. Do not edit.\n"
)

Entries = dict[str, str]


def read(path: Path) -> Entries:
    lines = (line for line in path.read_text().splitlines() if not line.startswith("#"))
    return {name: promise for name, _, promise in (line.partition(": ") for line in lines)}


def write(path: Path, entries: Entries) -> None:
    lines = (f"{name}: {promise}" if promise else name for name, promise in entries.items())
    path.write_text(HEADER + "".join(f"{line}\n" for line in lines))


def main(
    description: str | None,
    record: str,
    describe: Callable[[Path], Entries],
    breaks: Callable[[Entries, Entries], Iterable[str]],
) -> int:
    """`describe` reads the API of a checkout. `breaks` compares the stored with the present."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--update", action="store_true", help="record what is new, if none broke")
    parser.add_argument("--root", type=Path, default=ROOT)
    args = parser.parse_args()

    path = args.root / record
    if not path.is_file():
        parser.error(f"{record} is missing: restore it from git")
    stored, present = read(path), describe(args.root)
    if not stored and not args.update:
        parser.error(f"{record} is empty: restore it from git")
    if faults := list(breaks(stored, present)):
        print(*faults, f"That breaks programs that rely on {record}.", sep="\n", file=sys.stderr)
        return 1
    if args.update:
        write(path, present)
    print(f"{record}: {len(stored)} entries hold, and {len(present.keys() - stored)} are new")
    return 0
