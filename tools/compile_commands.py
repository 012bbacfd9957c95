"""Reads the compile_commands.json of a build folder."""

import json
import shlex
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Compilation:
    source: Path
    output: Path
    flags: list[str]


def read_compilations(build: Path) -> list[Compilation]:
    compilations = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        flags_end = words.index("-o")
        output = Path(entry["directory"], words[flags_end + 1])
        compilations.append(Compilation(Path(entry["file"]).resolve(), output, words[1:flags_end]))
    return compilations
