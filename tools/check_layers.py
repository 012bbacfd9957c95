"""Checks the library's structure, from the symbols of a build.

A layer uses only itself and earlier layers, every global symbol has the library's prefix, and the
shared library exports exactly the functions of the public headers.
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from compile_commands import read_compilations

LAYERS = (
    ("base",),
    ("tensor",),
    ("ir",),
    ("backend",),
    ("dispatch",),
    ("ops",),
    ("autograd",),
    ("compiler",),
    ("optim", "io", "dist"),
    ("nn",),
)
LEVELS = {layer: level for level, layers in enumerate(LAYERS) for layer in layers}


def symbols(binaries: list[Path], *options: str) -> dict[Path, set[str]]:
    """One call for all, since nm takes longer to start than to read an object."""
    command = ["nm", "--portability", "--print-file-name", *options, *binaries]
    found: dict[Path, set[str]] = {binary: set() for binary in binaries}
    for line in subprocess.check_output(command, text=True).splitlines():
        binary, _, symbol = line.rpartition(": ")
        found[Path(binary)].add(symbol.split()[0])
    return found


def public_functions(include: Path) -> set[str]:
    text = "\n".join(header.read_text() for header in include.rglob("*.h"))
    text = re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)
    text = re.sub(r"\btypedef\b[^;]*;", "", text)
    text = re.sub(r"^static inline .*?^}", "", text, flags=re.DOTALL | re.MULTILINE)
    return set(re.findall(r"\b(ct_\w+)\(", text))


def layer_faults(objects: list[tuple[Path, Path]]) -> Iterator[str]:
    """Takes each object file after its source, which is relative to src/."""
    binaries = [binary for _, binary in objects]
    defined = symbols(binaries, "--extern-only", "--defined-only")
    used = symbols(binaries, "--undefined-only")
    homes = {}
    for source, binary in objects:
        if source.parts[0] not in LEVELS:
            yield f"src/{source} is in no known layer"
            return
        for name in defined[binary]:
            homes[name] = source
            if not name.startswith(("ct_", "cti_")):
                yield f"src/{source} defines {name}, which could clash in a static link"
    for source, binary in objects:
        for name in used[binary] & homes.keys():
            if LEVELS[homes[name].parts[0]] > LEVELS[source.parts[0]]:
                yield f"src/{source} uses {name} of src/{homes[name]}, a later layer"


def export_faults(library: Path, include: Path) -> Iterator[str]:
    exported = symbols([library], "--dynamic", "--defined-only")[library]
    declared = public_functions(include)
    for name in declared - exported:
        yield f"{name} is in a public header, but {library.name} does not export it"
    for name in exported - declared:
        yield f"{library.name} exports {name}, which is in no public header"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="has libcotan.so and compile_commands.json")
    parser.add_argument("--root", type=Path, default=Path(__file__).parents[1])
    args = parser.parse_args()

    src = args.root.resolve() / "src"
    objects = [
        (each.source.relative_to(src), each.output)
        for each in read_compilations(args.build)
        if each.source.is_relative_to(src)
    ]
    if not objects:
        parser.error(f"{args.build} builds nothing from {src}")
    faults = {
        *layer_faults(objects),
        *export_faults(args.build / "libcotan.so", args.root / "include"),
    }
    print("\n".join(sorted(faults)) or f"layers and exports: {len(objects)} objects are in order")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
