"""Runs clang-tidy over the C files of a build folder, on all cores.

The folder needs a compile_commands.json, from GCC or Clang.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# A SIMD file has up to six builds, which differ in little but the vector header.
SIMD_BUILDS = ("/cotan_avx512.dir/", "/cotan_portable_f64.dir/")
GCC_ONLY = re.compile(r"-mtls-dialect=|-fno-semantic-interposition|-Werror$")
NOISE = re.compile(r"^\d+ warnings? (and \d+ errors? )?generated\.\n", re.MULTILINE)


def commands_by_file(build: Path) -> dict[Path, list[list[str]]]:
    commands: dict[Path, list[list[str]]] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        commands.setdefault(Path(entry["file"]).resolve(), []).append(shlex.split(entry["command"]))
    return commands


def builds_to_check(commands: list[list[str]]) -> list[list[str]]:
    chosen = [c for c in commands if any(build in " ".join(c) for build in SIMD_BUILDS)]
    return chosen or commands[:1]


def tidy(source: Path, command: list[str]) -> bool:
    flags = [flag for flag in command[1 : command.index("-o")] if not GCC_ONLY.match(flag)]
    result = subprocess.run(
        ["clang-tidy", "--quiet", str(source), "--", *flags],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    print(NOISE.sub("", result.stdout), end="", flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("files", type=Path, nargs="*", help="by default, all that it builds")
    args = parser.parse_args()

    commands = commands_by_file(args.build)
    sources = [file.resolve() for file in args.files] or list(commands)
    for source in sources:
        if source not in commands:
            parser.error(f"{args.build} does not build {source}")
    sources.sort(key=lambda source: -source.stat().st_size)  # so that no long job starts last
    jobs = [(source, build) for source in sources for build in builds_to_check(commands[source])]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        passed = list(pool.map(lambda job: tidy(*job), jobs))
    print(f"clang-tidy: {sum(passed)} of {len(passed)} translation units are clean")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
