"""Writes docs/reference-python.md: each public name's signature and its docstring's first part."""

import inspect
import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import python_api
from api_record import ROOT
from python_api import Name

PAGE = ROOT / "docs/reference-python.md"
INTRODUCTION = """\
Generated from the package by `make generate`. `help()` has the full texts, and
[coming from PyTorch](pytorch.md) what differs. A name is described once, under its shortest path,
and a class lists only what it adds to its bases. A name in brackets stands for a class that calls
return."""


def summary(value: Any) -> str:
    doc = getattr(value, "__doc__", None)
    text = " ".join(inspect.cleandoc(doc).partition("\n\n")[0].split()) if doc else ""
    # Outside of code, these would be markup.
    return re.sub(r"(`[^`]*`)|([*<])", lambda m: m[1] or f"\\{m[2]}", text.replace("``", "`"))


def entry(heading: str, value: Any, indent: str = "") -> str:
    return f"{indent}- `{heading}` {summary(value)}".rstrip()


def listing(title: str, names: list[str], indent: str = "") -> Iterator[str]:
    if names:
        yield f"{indent}- {title}: `{' '.join(names)}`"


def is_form_of_another(name: str, value: Any, siblings: dict[str, Any]) -> bool:
    return name.endswith("_") and name[:-1] in siblings and not inspect.isfunction(value)


def class_lines(each: Name, public: dict[type, str], functions: dict[str, Any]) -> Iterator[str]:
    cls = each.value
    bases = [base for base in cls.__mro__[1:] if base in public]
    constructor = python_api.parameters(cls) if each.has_public_constructor else ""
    parent = f" Base: `{public[bases[0]].removeprefix('cotan.')}`." if bases else ""
    yield entry(f"class {each.name}{constructor}", cls) + parent
    members = python_api.members(cls, public)
    plain: dict[str, list[str]] = {"As the functions": [], "In place": [], "Attributes": []}
    for name, member in members.items():
        if name.startswith("_") or any(hasattr(base, name) for base in bases):
            continue
        if not python_api.is_method(member):
            if inspect.isdatadescriptor(member) and not summary(member).startswith("Alias for"):
                yield entry(name, member, "  ")
            else:
                plain["Attributes"].append(name)
        elif is_form_of_another(name, member, members):
            plain["In place"].append(name)
        elif name in functions and summary(member) == summary(functions[name]):
            plain["As the functions"].append(name)
        else:
            yield entry(name + python_api.parameters(member, is_member=True), member, "  ")
    for title, names in plain.items():
        yield from listing(title, names, "  ")


def module_lines(names: list[Name], public: dict[type, str]) -> Iterator[str]:
    values = {each.name: each.value for each in names}
    plain: dict[str, list[str]] = {"In place": [], "Values": []}
    for each in names:
        if is_form_of_another(each.name, each.value, values):
            plain["In place"].append(each.name)
        elif each.home != each.full:
            home, _, name = each.home.rpartition(".")
            if name == each.name:
                plain.setdefault(f"From `{home}`", []).append(name)
            else:
                yield f"- `{each.name}` is `{each.home.removeprefix(f'{each.owner}.')}`."
        elif inspect.isclass(each.value) and each.value in public:
            yield from class_lines(each, public, values)
        elif callable(each.value) and python_api.is_ours(each.value):
            yield entry(each.name + python_api.parameters(each.value), each.value)
        else:
            plain["Values"].append(each.name)
    for title, listed in plain.items():
        yield from listing(title, listed)


def generate() -> str:
    names = sorted(python_api.names(), key=lambda each: each.owner)
    public = python_api.classes(names)
    modules = {module.__name__: module for module in python_api.modules()}
    sections = {}
    for owner, group in groupby(names, lambda each: each.owner):
        own = list(group)
        if any(each.home == each.full for each in own):  # others only hold their package's names
            lines = "\n".join(module_lines(own, public))
            sections[owner] = f"## {owner}\n\n{summary(modules[owner])}\n\n{lines}"
    contents = " · ".join(
        f"[{owner.removeprefix('cotan.')}](#{owner.replace('.', '')})" for owner in sections
    )
    return "\n\n".join(["# Python reference", INTRODUCTION, contents, *sections.values()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(generate())
