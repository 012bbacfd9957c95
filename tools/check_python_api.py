"""Fails if a public Python name, parameter or default has gone or changed.

The same holds for the commands and flags of `cotan`, the extras and the COTAN_ variables.
"""

import ast
import inspect
import re
import sys
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import api_record
import python_api
from api_record import Entries


def promise_of(value: Any, is_member: bool = False) -> str:
    if python_api.is_method(value) if is_member else callable(value):
        return python_api.parameters(value, is_member, with_spellings=True)
    return "settable" if isinstance(value, property) and value.fset else ""


def package_entries() -> Iterator[tuple[str, str]]:
    names = python_api.names()
    public = python_api.classes(names)
    yield from ((f"module {module.__name__}", "") for module in python_api.modules())
    for each in names:
        if each.home != each.full:
            yield each.full, f"= {each.home}"
        elif inspect.isclass(each.value) and each.value in public:
            bases = [
                public.get(base, base.__name__)
                for base in each.value.__mro__[1:-1]
                if base in public or base.__module__ == "builtins"
            ]
            constructor = promise_of(each.value) if each.has_public_constructor else ""
            yield each.full, " < ".join([f"class{constructor}", *bases])
            for name, member in python_api.members(each.value, public).items():
                takes_keywords = name == "__call__" or not name.startswith("__")
                yield f"{each.full}.{name}", promise_of(member, True) if takes_keywords else ""
        else:
            yield each.full, promise_of(each.value) if python_api.is_ours(each.value) else ""


def other_names(root: Path) -> Iterator[str]:
    for node in ast.walk(ast.parse((root / "python/cotan/__main__.py").read_text())):
        match node:
            case ast.MatchValue(ast.Constant(word)):
                yield f"command cotan {word}"
    project = tomllib.loads((root / "pyproject.toml").read_text())["project"]
    yield from (f"command {name}" for name in project["scripts"])
    yield from (f"extra {name}" for name in project["optional-dependencies"])
    for path in (*root.glob("src/**/*.c"), *root.glob("python/**/*.py")):
        for name in re.findall(r'"(COTAN_[A-Z_]+)"', path.read_text()):
            yield f"variable {name}"


def describe(root: Path) -> Entries:
    return dict(sorted([*package_entries(), *((name, "") for name in other_names(root))]))


def read_parameters(promise: str) -> dict[str, tuple[str, int, str | None]]:
    """The kind, the position and the default of each."""
    text = promise.removeprefix("class").partition(" < ")[0] or "()"
    args = ast.parse(f"def f{text}: ...").body[0].args
    kinds = ["positional"] * len(args.posonlyargs) + ["either"] * len(args.args)
    defaults = [None] * (len(kinds) - len(args.defaults)) + args.defaults + args.kw_defaults
    kinds += ["keyword"] * len(args.kwonlyargs)
    listed = zip(args.posonlyargs + args.args + args.kwonlyargs, kinds, defaults)
    found = {
        arg.arg if kind != "positional" else f"#{place + 1}": (
            kind,
            place,
            default and ast.unparse(default),
        )
        for place, (arg, kind, default) in enumerate(listed)
    }
    if args.vararg:
        found["*args"] = ("rest", len(args.posonlyargs + args.args), "")
    if args.kwarg:
        found["**kwargs"] = ("keyword", 0, "")
    return found


def parameter_faults(old: str, new: str) -> Iterator[str]:
    """Why a call that fitted the old parameters might not fit the new, or mean something else."""
    left = read_parameters(new)
    by_place = {place: name for name, (kind, place, _) in left.items() if kind == "either"}
    for name, (kind, place, default) in read_parameters(old).items():
        now = by_place.get(place, name) if kind == "positional" else name
        if now not in left:
            yield f"{name} is gone"
            continue
        new_kind, new_place, new_default = left.pop(now)
        if kind != "keyword" and (new_kind == "keyword" or new_place != place):
            yield f"{name} has moved"
        if default is not None and new_default != default:
            yield f"the default of {name} is no longer {default}"
    yield from (f"{name} is new and required" for name, each in left.items() if each[2] is None)


def faults_of(old: str, new: str) -> Iterator[str]:
    if old.startswith("class") and new.startswith("class"):
        lost = [base for base in old.split(" < ")[1:] if base not in new.split(" < ")]
        yield from (f"it is no longer a {base}" for base in lost)
        yield from parameter_faults(old, new)
    elif old.startswith("(") and new.startswith(("(", "class")):
        yield from parameter_faults(old, new)
    elif old:
        yield f"it was {old}, and is {new or 'a plain value'}"


def expanded(entries: Entries) -> Entries:
    """With each alias spelled out, and each member that a class inherits."""
    own: dict[str, Entries] = defaultdict(dict)
    for name, promise in entries.items():
        owner, _, member = name.rpartition(".")
        own[owner][member] = promise
    found = {}
    for name, promise in entries.items():
        home = promise.removeprefix("= ") if promise.startswith("= ") else name
        found[name] = promise = entries[home]
        if promise.startswith("class"):
            for owner in reversed([home, *promise.split(" < ")[1:]]):
                found |= {f"{name}.{member}": each for member, each in own[owner].items()}
    return found


def breaks(stored: Entries, present: Entries) -> list[str]:
    faults, now = [], expanded(present)
    for name, promise in expanded(stored).items():
        if name not in now:
            faults.append((name, "it is gone"))
        elif now[name] != promise:
            faults += [(name, fault) for fault in faults_of(promise, now[name])]
    # A change to a base class would otherwise be listed again for each subclass.
    direct = [each for each in faults if each[0] in stored]
    return [f"{name}: {fault}" for name, fault in direct or faults]


if __name__ == "__main__":
    sys.exit(api_record.main(__doc__, "tests/api/python.txt", describe, breaks))
