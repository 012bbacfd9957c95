"""PyTorch's checkpoints: a zip archive of one pickle, and one member for each storage."""

from __future__ import annotations

import contextlib
import functools
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any

from cotan import _dtypes
from cotan._C import Tensor, _files
from cotan._errors import DTypeError
from cotan.serialization import _pickle
from cotan.serialization._nodes import Contents, LoadError, Name, Recipe, Stored, quoted
from cotan.serialization._source import Source

MAX_PICKLE_BYTES = 1 << 30
MAX_UNPACKED_BYTES, MAX_UNPACKED_RATIO = 1 << 28, 100  # only an archive past both is refused

_STORAGE_DTYPES = {
    "BFloat16Storage": "bfloat16",
    "BoolStorage": "bool",
    "ByteStorage": "uint8",
    "CharStorage": "int8",
    "ComplexDoubleStorage": "complex128",
    "ComplexFloatStorage": "complex64",
    "DoubleStorage": "float64",
    "FloatStorage": "float32",
    "HalfStorage": "float16",
    "IntStorage": "int32",
    "LongStorage": "int64",
    "ShortStorage": "int16",
    "UntypedStorage": "uint8",
}
_FUNCTION_HOLDERS = ("torch._C._VariableFunctionsClass", "torch._VariableFunctionsClass")


def _known_dtype(name: str) -> _dtypes.dtype:
    if (dtype := _dtypes.find_dtype(name)) is None:
        raise DTypeError(f"a tensor has the dtype {quoted(name)}, which Cotan lacks")
    return dtype


@contextlib.contextmanager
def _reading_zip() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeError) as error:
        raise LoadError(f"the zip archive is truncated or damaged: {error}") from None


class _Archive:
    def __init__(self, source: Source) -> None:
        with _reading_zip():
            self._zip = zipfile.ZipFile(source.file)
        names = self._zip.namelist()
        pickles = [name for name in names if name.rpartition("/")[2] == "data.pkl"]
        if len(pickles) != 1:
            hint = "; read it with numpy.load" if any(n.endswith(".npy") for n in names) else ""
            raise LoadError(f"the file is a zip archive, but no PyTorch checkpoint{hint}")
        unpacked = sum(info.file_size for info in self._zip.infolist())
        if unpacked > (limit := max(MAX_UNPACKED_BYTES, MAX_UNPACKED_RATIO * source.size)):
            raise LoadError(
                f"the zip archive is damaged, or unpacks to {unpacked} bytes, where the limit for "
                f"its size is {limit}; zip it again without compression"
            )
        self._folder = pickles[0].removesuffix("data.pkl")
        if f"{self._folder}constants.pkl" in names:
            raise LoadError("the file is a TorchScript program; save its state_dict() instead")
        if f"{self._folder}byteorder" in names and self.read("byteorder", 16) != b"little":
            raise LoadError("the file is from a big-endian machine, which is not supported")

    @contextlib.contextmanager
    def _member(self, name: str) -> Iterator[tuple[IO[bytes], int]]:
        try:
            info = self._zip.getinfo(self._folder + name)
        except KeyError:
            raise LoadError(f"the zip archive is damaged: it lacks {quoted(name)}") from None
        if info.header_offset < 0 or info.flag_bits & 1:
            raise LoadError(f"the zip archive is damaged or encrypted, at {quoted(name)}")
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise LoadError(
                f"the zip archive is damaged, or {quoted(name)} is not packed by deflate"
            )
        if getattr(info, "CRC", None) == 0:  # PyTorch can be told to leave checksums out
            del info.CRC
        with _reading_zip(), self._zip.open(info) as member:
            yield member, info.file_size

    def read(self, name: str, limit: int) -> bytes:
        with self._member(name) as (member, size):
            if size > limit:
                raise LoadError(f"its {name} has {size} bytes, but the limit is {limit}")
            return member.read(size)

    def read_storage(self, key: str, dtype: str, count: int, device: str) -> Tensor:
        with self._member(f"data/{key}") as (member, size):
            source = (lambda _, wanted: member.read(wanted), size)  # it is read in order
            return _files.read_elements(source, 0, _known_dtype(dtype), [count]).to(device=device)


def _view(storage: Stored, offset: Any, shape: Any, strides: Any, dtype: str) -> Stored:
    if not all(type(number) is int for number in (offset, *shape, *strides)):
        raise TypeError("a tensor's size is no integer")

    def read(device: str = "cpu") -> Tensor:
        if _known_dtype(dtype) is not _known_dtype(storage.dtype):
            raise LoadError(f"the file is damaged: a {dtype} tensor has a {storage.dtype} storage")
        return storage.read(device).as_strided(shape, strides, offset).detach()

    view = Stored(dtype, tuple(shape), read)
    view.location = storage.location
    return view


def _typed(kind: str, data: Any, requires_grad: Any, state: Any = None) -> Recipe:
    if isinstance(data, Recipe):  # a tensor that requires grad
        data, requires_grad = data.args[0], requires_grad or data.args[1]
    recipe = Recipe(kind, data, bool(requires_grad), is_new=True)
    recipe.state = state
    return recipe


def _tensor(view: Stored, requires_grad: Any, flags: Any) -> Stored | Recipe:
    if isinstance(flags, Recipe) and any(is_set for _, is_set in flags.pairs):
        raise LoadError("a tensor is stored negated or conjugated; clone it before saving")
    return _typed("cotan.Tensor", view, True) if requires_grad else view


def _without_hooks(state: Recipe) -> list[tuple[Any, Any]]:
    """PyTorch gives each module a dozen lists of hooks, nearly always empty."""
    kept = []
    for name, value in state.pairs:
        if not (isinstance(name, str) and name.startswith("_") and "_hook" in name):
            kept.append((name, value))
        elif isinstance(value, Recipe) and value.pairs:
            raise LoadError(f"a module in the file has {quoted(name)}; save its state_dict instead")
    return kept


class _Dialect:
    """Rewrites the calls by which PyTorch and NumPy rebuild their objects."""

    def __init__(self, archive: _Archive) -> None:
        self._archive = archive
        self._storages: dict[tuple[str, str], Stored] = {}
        self._encoded = functools.cache(str.encode)  # a pickle may name one text many times

    def persistent(self, key: Any) -> Stored:
        match key:
            case ("storage", Name(text=kind), str(member), str(location), int(count)):
                kind = kind.rpartition(".")[2]
                dtype = _STORAGE_DTYPES.get(kind, kind)
                read = functools.partial(self._archive.read_storage, member, dtype, count)
                once = functools.cache(read)
                storage = Stored(dtype, (count,), lambda device="cpu": once(device))
                storage.location = location
                return self._storages.setdefault((member, dtype), storage)
        raise TypeError("a storage is not described")

    def call(self, recipe: Recipe) -> Any:
        name = recipe.maker.text.replace("numpy.core.", "numpy._core.")
        match name.removeprefix("torch._utils."), recipe.args:
            case "_rebuild_tensor", [Stored() as storage, offset, shape, strides]:
                return _view(storage, offset, shape, strides, storage.dtype)
            case "_rebuild_tensor_v2", [Stored() as storage, offset, shape, strides, grad, *rest]:
                view = _view(storage, offset, shape, strides, storage.dtype)
                return _tensor(view, grad, rest[1] if rest[1:] else None)
            case "_rebuild_tensor_v3", [
                Stored() as storage,
                at,
                shape,
                strides,
                grad,
                _,
                kind,
                *rest,
            ]:
                view = _view(storage, at, shape, strides, kind.text.removeprefix("torch."))
                return _tensor(view, grad, rest[0] if rest else None)
            case "_rebuild_parameter" | "_rebuild_parameter_with_state", [data, grad, _, *state]:
                return _typed("cotan.nn.Parameter", data, grad, *state)
            case "torch._tensor._rebuild_from_type_v2", [
                Name() as maker,
                Name() as kind,
                args,
                state,
            ]:
                data = self.call(Recipe(maker.text, *args))
                is_dense = isinstance(data, Stored) or data.maker.text == "cotan.Tensor"
                return _typed(kind.text, data, False, state) if is_dense else data
            case "torch.serialization._get_layout", [str(layout)]:
                return Name(layout)
            case "torch.torch_version.TorchVersion", [str(version)]:
                return version
            case "builtins.getattr", [Name(text=holder), str(leaf)] if holder in _FUNCTION_HOLDERS:
                return Name(f"torch.{leaf}")
            case "_codecs.encode", [str(text), "latin1"]:
                return self._encoded(text, "latin1")
            case "numpy._core.multiarray.scalar", args:
                return Recipe("numpy.scalar", *args)
            case "numpy._core.multiarray._reconstruct", [Name(text="numpy.ndarray"), *_]:
                return Recipe("numpy.array")  # its state follows
            case "numpy._core.numeric._frombuffer", [data, element, shape, "C" | "F" as order, *_]:
                return Recipe("numpy.array", data, element, shape, order == "F")
        return recipe

    def set_state(self, recipe: Recipe, state: Any) -> None:
        match recipe.maker.text, state:
            case "numpy.array", (_, shape, element, is_column_major, data):
                recipe.args = [data, element, shape, is_column_major]
            case "numpy.dtype", (_, str(byte_order), None, None, None, _, _, _):
                recipe.args = [byte_order + recipe.args[0]]
            case "numpy.dtype", _:
                raise LoadError(
                    "the file has a NumPy dtype with fields or units, which is not read"
                )
            case _:
                if isinstance(state, Recipe) and any(key == "_modules" for key, _ in state.pairs):
                    state.pairs = _without_hooks(state)
                recipe.state = state


def read(source: Source) -> Contents:
    archive = _Archive(source)
    root = _pickle.parse(archive.read("data.pkl", MAX_PICKLE_BYTES), _Dialect(archive))
    return Contents(root, "PyTorch checkpoint", {})
