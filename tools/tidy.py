"""Runs clang-tidy once over each C file of a build folder, on all cores.

The folder needs a compile_commands.json, from GCC or Clang.
"""

import argparse
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from compile_commands import Compilation, read_compilations

# A SIMD file has up to six builds, which differ only in the vector headers. The portable one is
# the quickest to check, so just one file, which includes those headers, shows their intrinsics.
# The others that are named here hold code for AVX-512 alone.
SHOWS_INTRINSICS = ("map_real.c", "amx_", "gemm_bfloat.c")
DROPPED_FLAGS = re.compile(r"-mtls-dialect=|-fno-semantic-interposition|-Werror$")
NOISE = re.compile(r"^\d+ warnings? (and \d+ errors? )?generated\.\n", re.MULTILINE)


def build_to_check(source: Path, compilations: list[Compilation]) -> Compilation:
    preferred = (
        "cotan_avx512.dir" if source.name.startswith(SHOWS_INTRINSICS) else "cotan_portable.dir"
    )
    builds = [each for each in compilations if each.source == source]
    return max(builds, key=lambda each: preferred in each.output.parts)


def tidy(compilation: Compilation) -> bool:
    flags = [flag for flag in compilation.flags if not DROPPED_FLAGS.match(flag)]
    result = subprocess.run(
        ["clang-tidy", "--quiet", str(compilation.source), "--", *flags],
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

    compilations = read_compilations(args.build)
    built = {each.source for each in compilations}
    sources = {file.resolve() for file in args.files} or built
    for source in sources - built:
        parser.error(f"{args.build} does not build {source}")
    jobs = [build_to_check(source, compilations) for source in sources]
    jobs.sort(key=lambda job: -job.source.stat().st_size)  # so that no long job starts last
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        passed = list(pool.map(tidy, jobs))
    print(f"clang-tidy: {sum(passed)} of {len(passed)} files are clean")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
