"""Fails if a public C name has gone, or if its type, value or layout has changed.

libabigail reads these from a probe, a small library with a pointer to each declared function. So
Cotan need not be built with debug information: check_layers.py holds its exports to the headers.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, fromstring

import api_record
from api_record import Entries

# Everything must be reachable from these. The real <mpi.h> turns on the inline code of Cotan's.
INCLUDES = "#include <mpi.h>\n#include <cotan/cotan.h>\n#include <cotan/mpi.h>\n"
COMPILER = shutil.which("mpicc.mpich") or "mpicc"
PROBE = "probe_"
PROBE_FLAGS = (
    "-g -fno-eliminate-unused-debug-types -shared -fPIC -w -Wno-incompatible-pointer-types"
)


def run(*command: str | Path, source: str | None = None) -> str:
    return subprocess.check_output(command, input=source, text=True)


class Types:
    """The types in libabigail's description of a library."""

    def __init__(self, corpus: Element) -> None:
        self.by_id = {node.get("id"): node for node in corpus.iter()}

    def of(self, node: Element) -> Element:
        return self.by_id[node.attrib["type-id"]]

    def spell(self, node: Element) -> str:
        """Reads from left to right: `char const*` points to constant characters.

        Typedefs are resolved, since libabigail merges the types that differ only by them.
        """
        match node.tag:
            case "typedef-decl":
                return self.spell(self.of(node))
            case "pointer-type-def":
                return self.spell(self.of(node)) + "*"
            case "qualified-type-def":
                qualifiers = [word for word in ("const", "volatile") if node.get(word)]
                return " ".join([self.spell(self.of(node)), *qualifiers])
            case "array-type-def":
                lengths = "".join(f"[{axis.get('length')}]" for axis in node)
                return self.spell(self.of(node)) + lengths
            case "function-type":
                *parameters, result = (
                    "..." if part.get("is-variadic") else self.spell(self.of(part)) for part in node
                )
                return f"{result}({', '.join(parameters)})"
        name = node.attrib["name"]
        return "anonymous" if node.get("is-anonymous") else name.replace("long int", "long")


def declarations(corpus: Element) -> Iterator[tuple[str, str]]:
    types = Types(corpus)
    for node in corpus.iterfind("abi-instr/*"):
        name = node.get("name", "")
        if node.tag == "var-decl" and name.startswith(PROBE):
            yield f"function {name.removeprefix(PROBE)}", types.spell(types.of(types.of(node)))
        elif node.tag == "enum-decl":
            for item in node.iterfind("enumerator"):
                if item.attrib["name"].startswith("CT_"):
                    value = f"{item.get('value')} in {types.spell(node)}"
                    yield f"constant {item.get('name')}", value
        elif name.startswith("ct_") and node.tag == "typedef-decl":
            yield f"typedef {name}", types.spell(types.of(node))
        elif name.startswith("ct_") and (bits := node.get("size-in-bits")):
            yield f"struct {name}", f"{int(bits) // 8} bytes"
            for member in node.iterfind("data-member"):
                field, offset = member[0], int(member.get("layout-offset-in-bits", 0)) // 8
                place = f"{types.spell(types.of(field))} at {offset}"
                yield f"field {name}.{field.get('name')}", place


def describe(root: Path) -> Entries:
    compiler = (COMPILER, f"-I{root / 'include'}", "-x", "c", "-")
    code = run(*compiler, "-E", "-P", source=INCLUDES)
    functions = set(re.findall(r"\b((?:ct|cotan)_\w+)\(", re.sub(r"\btypedef\b[^;]*;", "", code)))
    # libabigail reads `const void` as `void`, but a program that passes constant data would not.
    code = "struct const_void;\n" + re.sub(r"\bconst void\b", "struct const_void", code)
    pointers = "".join(f"__typeof__({name}) *{PROBE}{name};\n" for name in sorted(functions))
    with tempfile.TemporaryDirectory() as folder:
        probe = Path(folder, "probe.so")
        run(*compiler, *PROBE_FLAGS.split(), "-o", probe, source=code + pointers)
        entries = dict(declarations(fromstring(run("abidw", "--load-all-types", probe))))

    macros = run(*compiler, "-E", "-dM", source=INCLUDES)
    for name, value in re.findall(r"^#define ((?:CT|ct)_\w+) ?(.*)", macros, re.MULTILINE):
        entries[f"macro {name}"] = value
    for header in (root / "include/cotan").glob("*.h"):
        entries[f"header cotan/{header.name}"] = ""
    return dict(sorted(entries.items()))


def growth_faults(struct: str, stored: Entries, present: Entries) -> Iterator[str]:
    """The rule of "Adding an option" in docs/contributing.md."""
    old_size = int(stored[f"struct {struct}"].split()[0])
    new_size = int(present[f"struct {struct}"].split()[0])
    fields = [
        name for name in present if name.startswith(f"field {struct}.") and name not in stored
    ]
    if not fields and new_size == old_size:
        return
    if stored.get(f"field {struct}.size") != "unsigned long at 0" or new_size < old_size:
        yield f"struct {struct} has changed, and only one that starts with its size can grow"
        return
    for name in fields:
        if int(present[name].rpartition(" at ")[2]) < old_size:
            yield f"{name} starts within the {old_size} bytes that older programs pass"


def breaks(stored: Entries, present: Entries) -> Iterator[str]:
    for name, promise in stored.items():
        if name not in present:
            yield f"{name} is gone"
        elif name.startswith("struct "):
            yield from growth_faults(name.removeprefix("struct "), stored, present)
        elif present[name] != promise:
            yield f"{name} was {promise}, and is {present[name]}"


if __name__ == "__main__":
    sys.exit(api_record.main(__doc__, "tests/api/c.txt", describe, breaks))
