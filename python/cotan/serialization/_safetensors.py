"""The JSON of a safetensors file. The library does the checking, reading and writing."""

from __future__ import annotations

import functools
import json
import os
from collections import Counter
from typing import Any

from cotan._C import Tensor, _files
from cotan._errors import DTypeError
from cotan.serialization._nodes import LoadError, Stored, quoted
from cotan.serialization._source import File, Source, is_path, writer

METADATA = "__metadata__"
VERSION_KEY = "cotan.version"
OBJECT_KEY = "cotan.object"

_LENGTH_BYTES = 8


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"{quoted(name)} appears twice")
    return result


def _parse_header(text: bytes) -> tuple[dict[str, Any], dict[str, str]]:
    try:
        header = json.loads(text.decode(), object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise LoadError(f"the header is damaged: its JSON gives the error: {error}") from None
    if not isinstance(header, dict):
        raise LoadError("the header is damaged: it is no JSON object")
    metadata = header.pop(METADATA, None)
    metadata = {} if metadata is None else metadata
    if not isinstance(metadata, dict) or not all(type(text) is str for text in metadata.values()):
        raise LoadError("the header is damaged: its metadata is not all text")
    return header, metadata


def _read_entry(
    source: Source, data_start: int, name: str, entry: dict[str, Any], device: str = "cpu"
) -> Tensor:
    dtype = _files.entry_dtype(name, entry["dtype"])
    position = data_start + entry["data_offsets"][0]
    return _files.read_elements(source.for_library, position, dtype, entry["shape"]).to(
        device=device
    )


def _dtype_name(kind: str) -> str:
    try:
        return _files.entry_dtype("", kind).name
    except DTypeError:
        return kind


def read(source: Source) -> tuple[dict[str, Stored], dict[str, str]]:
    """The tensors, in the header's order, and the metadata."""
    text = _files.read_header(source.for_library)
    entries, metadata = _parse_header(text)
    data_start = _LENGTH_BYTES + len(text)
    _files.check_table(entries, source.size - data_start, metadata.get(VERSION_KEY))
    tensors = {
        name: Stored(
            _dtype_name(entry["dtype"]),
            tuple(entry["shape"]),
            functools.partial(_read_entry, source, data_start, name, entry),
        )
        for name, entry in entries.items()
    }
    return tensors, metadata


def write(file: File, tensors: dict[str, Tensor], metadata: dict[str, str]) -> None:
    # Libraries that load models for PyTorch ask for this "format".
    metadata = {"format": "pt", VERSION_KEY: str(_files.FORMAT_VERSION), **metadata}

    def to_json(entries: dict[str, Any]) -> bytes:
        header = {METADATA: metadata, **entries}
        return json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()

    target: Any = file
    target = os.fspath(target) if is_path(target) else writer(target)
    _files.write_file(target, tuple(tensors), tensors.values(), to_json)
