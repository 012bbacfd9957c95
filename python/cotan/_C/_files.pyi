"""The library's reading, checking and writing of files."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from cotan._C import Tensor
from cotan._dtypes import dtype

# A descriptor or a function read(position, count), and the size.
_Source: TypeAlias = tuple[int | Callable[[int, int], bytes], int]

FORMAT_VERSION: int

def read_header(source: _Source, /) -> bytes: ...
def check_table(entries: dict[str, Any], data_bytes: int, version: str | None, /) -> None: ...
def entry_dtype(name: str, type: str, /) -> dtype: ...
def read_elements(
    source: _Source, position: int, element: dtype, shape: list[int], /
) -> Tensor: ...
def write_file(
    target: str | bytes | Callable[[bytes], None],
    names: tuple[str, ...],
    tensors: Iterable[Tensor],
    to_json: Callable[[dict[str, Any]], bytes],
    /,
) -> None: ...
def replace(path: str | bytes, chunks: Iterable[bytes], /) -> None: ...
