"""`cotan inspect`: what a file holds. It needs no class to be allowed, and reads tensors only to
verify a program."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from cotan._placement import device
from cotan._program.loaded import TEXT_KEY, Program
from cotan.serialization import _build, _reading
from cotan.serialization._modules import MEMBER_LISTS
from cotan.serialization._nodes import Contents, Recipe, Stored, deeper

_MAX_METADATA_SHOWN = 200


def _parts(node: Any) -> Iterator[tuple[object, Any]]:
    """What a node holds, each with its key, or with None where that is not worth showing."""
    if isinstance(node, Recipe):
        yield from ((None, part) for part in (*node.args, node.state))
        yield from enumerate(node.items)
        for number, (key, part) in enumerate((*node.keywords, *node.pairs)):
            if not isinstance(key, str | int):
                yield number, key
                key = number
            yield None if key in MEMBER_LISTS else key, part
    elif isinstance(node, list | tuple):
        yield from enumerate(node)


def _tensors(node: Any, path: tuple[object, ...], seen: set[int]) -> Iterator[tuple[str, Stored]]:
    if isinstance(node, Stored):
        yield ".".join(str(key) for key in path if key is not None) or "tensor", node
    elif isinstance(node, Recipe | list | tuple) and id(node) not in seen:
        seen.add(id(node))
        for key, part in _parts(node):
            deeper(len(path) - 1)
            yield from _tensors(part, (*path, key), seen)


def _printable(text: str) -> str:
    return text if text.isprintable() else ascii(text)


def _describe_program(contents: Contents) -> None:
    program = Program(contents, device("cpu"))
    print(f"program, version {contents.metadata['cotan.program.version']}: verified")
    groups = {"input": program.inputs, "output": program.outputs, "state": program.state}
    rows = [(kind, _printable(e.name), e) for kind, group in groups.items() for e in group]
    width = max((len(name) for _, name, _ in rows), default=0)
    for kind, name, entry in rows:
        print(f"{kind:6}  {name:{width}}  {entry.dtype.name:8}  {list(entry.shape)}")
    for name, rate in program.learning_rates().items():
        print(f"rate    {_printable(name):{width}}  {rate}")
    print(f"\n{program}", end="")


def inspect(path: str) -> None:
    """Prints a program, or else a file's kind, metadata, classes and tensors."""
    with _reading.contents("inspect", path) as contents:
        if TEXT_KEY in contents.metadata:
            _describe_program(contents)
            return
        tensors = list(_tensors(contents.root, (), set()))
        refused = [name for name, found in _build.look_up_names(contents.root).items() if not found]
    elements = sum(math.prod(stored.shape) for _, stored in tensors)
    plural = "" if len(tensors) == 1 else "s"
    print(f"{contents.kind}: {len(tensors):,} tensor{plural}, {elements:,} elements")
    for key, text in contents.metadata.items():
        ending = "..." if len(text) > _MAX_METADATA_SHOWN else ""
        print(f"metadata {_printable(key)}: {_printable(text[:_MAX_METADATA_SHOWN])}{ending}")
    if refused:
        print("not allowed without safe_globals:", ", ".join(map(_printable, refused)))
    rows = [(_printable(name), _printable(t.dtype), list(t.shape)) for name, t in tensors]
    width = max((len(name) for name, _, _ in rows), default=0)
    for name, dtype, shape in rows:
        print(f"{name:{width}}  {dtype:8}  {shape}")
