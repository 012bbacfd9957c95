"""Keeps the tables of a Markdown page up to date. Each lies between two comments that name it."""

from pathlib import Path

from contest import BenchError


def replace_table(path: Path, name: str, text: str) -> None:
    start, end = f"<!-- bench: {name} -->", "<!-- end -->"
    before, found, rest = path.read_text("utf-8").partition(start)
    _, ended, after = rest.partition(end)
    if not (found and ended):
        raise BenchError(f"{path} has no place for a table between {start} and {end}")
    path.write_text(f"{before}{start}\n\n{text}\n\n{end}{after}", "utf-8")
