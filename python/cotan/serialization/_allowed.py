"""The names that a file may use, and what each stands for."""

from __future__ import annotations

import collections
import contextlib
import importlib
import importlib.util
import sys
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType, MethodType
from typing import Any, NamedTuple, TypeAlias

import cotan as ct
from cotan import _results
from cotan._C import ops
from cotan.serialization import _arrays
from cotan.serialization._nodes import LoadError, quoted

Global: TypeAlias = Callable[..., Any] | tuple[Callable[..., Any], str]

# Their classes hold state and open nothing. They are rebuilt without a call of `__init__`.
_PACKAGES = (
    "cotan.amp",
    "cotan.distributions",
    "cotan.nn",
    "cotan.optim",
    "cotan.sparse",
    "cotan.utils.hooks",
)

# Private functions that Cotan's modules refer to, and whether a file may call each.
_HELPERS = {
    "cotan.nn.modules.lazy._initialize": False,
    "cotan.nn.modules.lazy._take_shapes": False,
    "cotan.nn.utils.parametrize._new_parametrized": True,
}

_added: list[Global] = []


class Allowed(NamedTuple):
    value: Any
    make: Callable[..., Any] | None = None  # what runs when the file asks for a call of the value
    is_users: bool = False


def _taking(kind: type, accepted: tuple[type, ...], wanted: str) -> Allowed:
    """With other arguments, a few bytes of a file could ask for any amount of memory."""

    def make(*args: Any) -> Any:
        if args and not isinstance(args[0], accepted):
            raise TypeError(f"a {kind.__name__} is made from {wanted}")
        return kind(*args)

    return Allowed(kind, make)


def _method(owner: object, name: str) -> Callable[..., Any]:
    """All that a file gets of `getattr`: an ordinary method, such as a module's own hook."""
    function = next((vars(kind)[name] for kind in type(owner).__mro__ if name in vars(kind)), None)
    if not isinstance(function, FunctionType) or name.startswith("__"):
        raise LoadError(f"the file asks for the attribute {quoted(name)}, which is not allowed")
    return MethodType(function, owner)


_CONTAINERS = (
    *(bytearray, bytes, dict, frozenset, list, set, tuple, ct.Size),
    *(collections.Counter, collections.OrderedDict, collections.deque),
)
_ITEMS = (bytes, dict, list, tuple)
_SCALARS = (bool, float, int, str)
_VALUES = (complex, range, slice, collections.defaultdict, ct.Generator, ct.device)


def _plain_name(value: Any) -> str:
    return f"{value.__module__}.{value.__qualname__}"


_BUILT_IN = {
    **{_plain_name(kind): _taking(kind, _ITEMS, "its items") for kind in _CONTAINERS},
    **{_plain_name(kind): _taking(kind, _SCALARS, "a number or text") for kind in _SCALARS},
    **{_plain_name(kind): Allowed(kind, kind) for kind in _VALUES},
    "cotan.Tensor": Allowed(ct.Tensor),
    "builtins.Ellipsis": Allowed(...),
    "builtins.getattr": Allowed(None, _method),
    "cotan._results._rebuild": Allowed(None, _results._rebuild),
    "numpy.array": Allowed(None, _arrays.array),
    "numpy.dtype": Allowed(None, _arrays.dtype),
    "numpy.scalar": Allowed(None, _arrays.scalar),
}


def is_within(name: str, *packages: str) -> bool:
    return any(name == package or name.startswith(f"{package}.") for package in packages)


def _enclosing(module: str) -> list[str]:
    """The module and the packages that it is in, outermost first."""
    parts = module.split(".")
    return [".".join(parts[:count]) for count in range(1, len(parts) + 1)]


def name_of(value: Any) -> str | None:
    """The name of a class or a function, if it has one that leads back to it.

    Cotan's own go by their public names, which last when the code moves.
    """
    module, path = getattr(value, "__module__", None), getattr(value, "__qualname__", "")
    if not isinstance(module, str):
        return None
    places = [module]
    if is_within(module, "cotan"):
        places = [*_enclosing(module)[:1], "cotan.nn.functional", *_enclosing(module)[1:]]
    for place in places:
        found: Any = ops if place == ops.__name__ else sys.modules.get(place)
        for part in path.split("."):
            found = getattr(found, "__dict__", {}).get(part)
        if found is value:
            return f"{place}.{path}"
    return None


def _own_class(module: str, leaf: str) -> type | None:
    """PyTorch's files for a layer may be named otherwise, so the packages around it count too."""
    found = None
    for place in _enclosing(module)[1:]:
        parent = sys.modules[place.rpartition(".")[0]]
        if place not in sys.modules and not (
            getattr(parent, "__path__", None) and importlib.util.find_spec(place)
        ):
            break
        value = vars(importlib.import_module(place)).get(leaf)
        if isinstance(value, type) and is_within(value.__module__, *_PACKAGES):
            found = value
    return found


def _own(name: str) -> Any:
    """One of Cotan's constants, classes or arithmetic functions, or None."""
    module, _, leaf = name.rpartition(".")
    if not all(part.isidentifier() for part in name.split(".")) or leaf.startswith("__"):
        return None
    if module == "cotan.nn.functional":
        functions = importlib.import_module(module)
        return getattr(functions, leaf) if leaf in functions.__all__ else None
    if module == ops.__name__:
        return getattr(ops, leaf, None)
    if module == "cotan":
        if hasattr(ops, leaf):
            return getattr(ct, leaf, None)
        value = vars(ct).get(leaf)
        return value if isinstance(value, ct.dtype | ct.layout | ct.memory_format) else None
    if module == "cotan.distributions.constraints":
        constraints = importlib.import_module(module)
        if isinstance(value := vars(constraints).get(leaf), constraints.Constraint):
            return value
    return _own_class(module, leaf) if is_within(module, *_PACKAGES) else None


def find(name: str) -> Allowed | None:
    """What a name in a file stands for. It imports nothing outside Cotan."""
    if name in _BUILT_IN:
        return _BUILT_IN[name]
    for entry in reversed(_added):
        value, known_as = entry if isinstance(entry, tuple) else (entry, _plain_name(entry))
        if name == known_as:
            return Allowed(value, value, is_users=True)
    if is_within(name, "torch"):
        return find("cotan" + name.removeprefix("torch").replace("._C._nn.", ".nn.functional."))
    if name in _HELPERS:
        module, _, leaf = name.rpartition(".")
        helper = getattr(importlib.import_module(module), leaf)
        return Allowed(helper, helper if _HELPERS[name] else None)
    own = _own(name)
    return None if own is None else Allowed(own)


def _checked(entries: Iterable[Global]) -> list[Global]:
    listed = list(entries)
    for entry in listed:
        is_pair = isinstance(entry, tuple) and len(entry) == 2 and isinstance(entry[1], str)
        if not is_pair and not (hasattr(entry, "__qualname__") and hasattr(entry, "__module__")):
            raise TypeError(
                f"safe globals are classes, functions or pairs of one and a name, not {entry!r}"
            )
    return listed


def add_safe_globals(safe_globals: Iterable[Global]) -> None:
    """Lets `load` rebuild these classes and call these functions, with a file's arguments.

    A pair `(value, "module.name")` stands in for what the file knows by that name.
    """
    _added.extend(_checked(safe_globals))


def get_safe_globals() -> list[Global]:
    """What has been allowed, besides Cotan's own classes."""
    return list(dict.fromkeys(_added))


def clear_safe_globals() -> None:
    """Withdraws all that has been allowed."""
    _added.clear()


@contextlib.contextmanager
def safe_globals(safe_globals: Iterable[Global]) -> Iterator[None]:
    """Like `add_safe_globals`, for the length of a `with` block."""
    entries = _checked(safe_globals)
    _added.extend(entries)
    try:
        yield
    finally:
        for entry in entries:
            with contextlib.suppress(ValueError):  # the block may have cleared them
                _added.remove(entry)
