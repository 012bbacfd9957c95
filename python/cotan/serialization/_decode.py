"""Reading a safetensors file, with the JSON that `_encode` may have put in its metadata."""

from __future__ import annotations

import base64
import json
from collections import defaultdict
from typing import Any

from cotan.serialization import _safetensors
from cotan.serialization._nodes import Contents, LoadError, Name, Recipe, Stored, deeper, quoted
from cotan.serialization._safetensors import OBJECT_KEY, VERSION_KEY
from cotan.serialization._sharing import Memory
from cotan.serialization._source import Source


class _Decoder:
    def __init__(self, tensors: dict[str, Stored]) -> None:
        self._tensors = tensors
        self._memories: defaultdict[int, Memory] = defaultdict(Memory)
        self._shared: dict[int, Any] = {}

    def node(self, tree: Any, depth: int) -> Any:
        if type(tree) not in (dict, list):
            return tree
        match tree:
            case {"ref": int(number)}:
                return self._shared[number]
            case {"float": "inf" | "-inf" | "nan" as text}:
                return float(text)
            case {"bytes": str(text)}:
                return base64.b64decode(text, validate=True)
            case {"name": str(text)}:
                return Name(text)
            case {"tensor": str(name)}:
                return self._noted(tree, self._tensor(name, tree))
            case {"tuple": list(items)}:
                return tuple(self._nodes(items, depth))
            case {"list": list(items)}:
                made = self._noted(tree, [])
                made += self._nodes(items, depth)
                return made
            case {"dict": list(pairs)}:
                made = self._noted(tree, Recipe("builtins.dict"))
                made.pairs = self._pairs(pairs, depth)
                return made
            case {"new": str(maker)} | {"call": str(maker)}:
                made = self._noted(tree, Recipe(maker, is_new="new" in tree))
                made.args = self._nodes(tree.get("args", ()), depth)
                made.keywords = self._pairs(tree.get("keywords", ()), depth)
                made.items = self._nodes(tree.get("items", ()), depth)
                made.pairs = self._pairs(tree.get("pairs", ()), depth)
                made.state = self.node(tree.get("state"), depth + 1)
                return made
        raise LoadError(f"the file is damaged: {quoted(tree)} describes no object")

    def _noted(self, tree: dict[str, Any], node: Any) -> Any:
        if "id" in tree:
            self._shared[tree["id"]] = node
        return node

    def _nodes(self, trees: Any, depth: int) -> list[Any]:
        return [self.node(tree, deeper(depth)) for tree in trees]

    def _pairs(self, pairs: Any, depth: int) -> list[tuple[Any, Any]]:
        return [
            (self.node(key, deeper(depth)), self.node(item, deeper(depth))) for key, item in pairs
        ]

    def _tensor(self, name: str, tree: dict[str, Any]) -> Stored:
        if name not in self._tensors:
            raise LoadError(f"the file is damaged: it lacks the tensor {quoted(name)}")
        stored = self._tensors[name]
        if "memory" in tree:
            stored = self._memories[tree["memory"]].place(stored, tree["offset"], tree["strides"])
        stored.location = str(tree.get("device", "cpu"))
        return stored


def read(source: Source) -> Contents:
    tensors, metadata = _safetensors.read(source)
    kind = "safetensors"
    if VERSION_KEY in metadata:
        kind += f", version {metadata.pop(VERSION_KEY)} of Cotan's format"
    if OBJECT_KEY not in metadata:
        flat = Recipe("builtins.dict")
        flat.pairs = list(tensors.items())
        return Contents(flat, kind, metadata)
    try:
        root = _Decoder(tensors).node(json.loads(metadata.pop(OBJECT_KEY)), 0)
    except LoadError:
        raise
    except (LookupError, RecursionError, TypeError, ValueError) as error:
        raise LoadError(f"the file is damaged: its {OBJECT_KEY} gives {quoted(error)}") from None
    return Contents(root, kind, metadata)
