"""An object as named tensors, and the JSON that says how they fit together."""

from __future__ import annotations

import base64
import copyreg
import enum
import json
import math
import re
import sys
from collections.abc import Iterable
from types import BuiltinFunctionType, FunctionType
from typing import Any

from cotan import _C, _dtypes
from cotan._C import Tensor
from cotan._errors import ArgumentError
from cotan.serialization import _allowed, _modules, _sharing
from cotan.serialization._nodes import MAX_DEPTH
from cotan.serialization._safetensors import METADATA, OBJECT_KEY

Path = tuple[Any, ...]  # the keys that lead to a value, with None for a step that has no name

_UNFIT_FOR_NAMES = re.compile("[\0\ud800-\udfff]")


def _dotted(path: Path) -> str:
    return ".".join(str(key) for key in path if key is not None)


def _refusal(path: Path, problem: str) -> TypeError:
    return TypeError(f"save: cannot save {_dotted(path) or 'the object'}: {problem}")


def _is_plain_tensor(value: object) -> bool:
    return type(value) is Tensor and not value.requires_grad and not vars(value)


class _Encoder:
    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        self.tensor_nodes: dict[str, dict[str, Any]] = {}
        # By id. An entry holds its object, so that no other takes that id.
        self._seen: dict[int, tuple[object, dict[str, Any]]] = {}
        self._shared_count = 0

    def store(self, tensor: Tensor, path: Path) -> dict[str, Any]:
        """Adds the tensor to the file, under a name that is as near to its path as can be."""
        name = _UNFIT_FOR_NAMES.sub("?", "" if path == ("",) else _dotted(path) or "tensor")
        while name in self.tensors or name == METADATA:
            name += f"#{len(self.tensors)}"
        self.tensors[name] = tensor
        node = self.tensor_nodes[name] = {"tensor": name}
        if not tensor.is_cpu:
            node["device"] = str(tensor.device)
        return node

    def value(self, value: Any, path: Path) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str):
            return value
        if kind is float:
            return value if math.isfinite(value) else {"float": repr(value)}
        if kind is bytes:
            return {"bytes": base64.b64encode(value).decode()}
        if len(path) >= MAX_DEPTH:
            raise ArgumentError(
                f"save: objects nest more than {MAX_DEPTH} deep, which is the limit"
            )
        if kind is tuple:
            return {"tuple": self._values(value, path)}
        if isinstance(value, type | FunctionType | BuiltinFunctionType):
            return {"name": self._name(value, path)}
        if _modules.is_module(value) and hasattr(kind, "_orig_mod"):
            value = value._orig_mod
        if id(value) in self._seen:
            return self._reference(self._seen[id(value)][1])
        node: dict[str, Any] = self.store(value, path) if _is_plain_tensor(value) else {}
        self._seen[id(value)] = value, node
        if not node:
            node.update(self._object(value, path))
        return node

    def _reference(self, node: dict[str, Any]) -> dict[str, Any]:
        if "name" in node:
            return node
        if "id" not in node:
            node["id"] = self._shared_count
            self._shared_count += 1
        return {"ref": node["id"]}

    def _values(self, values: Iterable[Any], path: Path) -> list[Any]:
        return [self.value(item, (*path, number)) for number, item in enumerate(values)]

    def _arguments(self, values: Iterable[Any], path: Path) -> list[Any]:
        return [self.value(item, (*path, None)) for item in values]

    def _pairs(self, pairs: Iterable[tuple[Any, Any]], path: Path) -> list[Any]:
        encoded = []
        for number, (key, item) in enumerate(pairs):
            step = key if isinstance(key, str | int) else number
            # Without these, a whole module's tensors have the names of its state_dict.
            inner = (*path, None if step in _modules.MEMBER_LISTS else step)
            encoded.append([self.value(key, (*path, None)), self.value(item, inner)])
        return encoded

    def _name(self, value: Any, path: Path) -> str:
        name = _allowed.name_of(value)
        if name is None:
            raise _refusal(
                path,
                f"{value!r} is not defined at the top level of a module, so a file cannot name "
                "it; save a state_dict instead",
            )
        return name

    def _object(self, value: Any, path: Path) -> dict[str, Any]:
        numpy = sys.modules.get("numpy")
        if type(value) is list:
            return {"list": self._values(value, path)}
        if type(value) is dict:
            return {"dict": self._pairs(value.items(), path)}
        if isinstance(value, Tensor):
            return self._tensor(value, path)
        if numpy and (type(value) in (numpy.ndarray, numpy.memmap)):
            return self._array(value, path)
        if numpy and isinstance(value, numpy.generic):
            data = self.value(value.tobytes()[: value.itemsize], path)
            return {"call": "numpy.scalar", "args": [self._element(value.dtype, path), data]}
        if numpy and isinstance(value, numpy.dtype):
            return self._element(value, path)
        return self._reduced(value, path)

    def _tensor(self, tensor: Tensor, path: Path) -> dict[str, Any]:
        args = [self.store(tensor, path), tensor.requires_grad]
        node = {"new": self._name(type(tensor), path), "args": args}
        if vars(tensor):
            node["state"] = self.value(vars(tensor), (*path, None))
        return node

    def _element(self, dtype: Any, path: Path) -> dict[str, Any]:
        if dtype.kind not in "biufcmMOSU":
            raise _refusal(path, f"files do not hold NumPy's {dtype}; convert it, or split it up")
        return {"call": "numpy.dtype", "args": [dtype.str]}

    def _array(self, array: Any, path: Path) -> dict[str, Any]:
        element, flat = self._element(array.dtype, path), array.ravel()
        if array.dtype.hasobject:
            data = self.value(flat.tolist(), (*path, None))
        elif array.dtype.isnative and _dtypes.find_dtype(array.dtype):
            data = self.store(_C.from_buffer(flat).view(array.shape), path)
        else:
            data = self.store(_C.from_buffer(flat.view("uint8")), path)
        return {"call": "numpy.array", "args": [data, element, {"tuple": list(array.shape)}]}

    def _reduced(self, value: Any, path: Path) -> dict[str, Any]:
        """Any other object describes itself, as it does to pickle."""
        reduce: Any = copyreg.dispatch_table.get(type(value))
        try:
            parts = reduce(value) if reduce else value.__reduce_ex__(4)
        except TypeError as error:
            raise _refusal(path, str(error)) from None
        if isinstance(value, enum.Enum):  # some versions of Python go through getattr
            parts = type(value), (value.value,)
        if isinstance(parts, str):
            return {"name": f"{getattr(value, '__module__', 'builtins')}.{parts}"}
        padded: list[Any] = [*parts, None, None, None, None]
        maker, args, state, items, pairs, setter = padded[:6]
        if setter is not None:
            raise _refusal(path, "its __reduce__ gives a function to set the state")
        verb, keywords = "call", {}
        if getattr(maker, "__name__", None) == "__newobj__":
            verb, maker, args = "new", args[0], args[1:]
        elif getattr(maker, "__name__", None) == "__newobj_ex__":
            verb, (maker, args, keywords) = "new", args
        if _modules.is_module(value) and isinstance(state, dict):
            state = _modules.state_for_file(state)
        fields = {
            verb: self._name(maker, path),
            "args": self._arguments(args, path),
            "keywords": self._pairs(keywords.items(), path),
            "items": self._values(items or (), path),
            "pairs": self._pairs(pairs or (), path),
            "state": self.value(state, (*path, None)),
        }
        return {key: field for key, field in fields.items() if field is not None and field != []}


def encode(root: object) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors and the metadata of the file for `root`."""
    encoder = _Encoder()
    is_flat = isinstance(root, dict) and all(
        isinstance(key, str) and isinstance(item, Tensor) for key, item in root.items()
    )
    tree = encoder.value(root, ())
    notes = _sharing.placements(encoder.tensors)
    for name, note in notes.items():
        encoder.tensor_nodes[name].update(note)
    if not is_flat:
        return encoder.tensors, _described(tree)
    assert isinstance(root, dict)
    is_ordinary = type(root) is dict and not notes and list(encoder.tensors) == list(root)
    if is_ordinary and all(_is_plain_tensor(each) and each.is_cpu for each in root.values()):
        return encoder.tensors, {}
    # Other readers find a tensor that is there twice under both of its keys.
    for key, tensor in root.items():
        if key not in encoder.tensors and key != METADATA and not _UNFIT_FOR_NAMES.search(key):
            encoder.tensors[key] = tensor
    return encoder.tensors, _described(tree)


def _described(tree: Any) -> dict[str, str]:
    return {OBJECT_KEY: json.dumps(tree, separators=(",", ":"))}
