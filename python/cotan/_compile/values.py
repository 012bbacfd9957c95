"""The kinds of Python value that a trace tells apart."""

from __future__ import annotations

import collections
import copy
import sys
from collections.abc import Iterable
from types import BuiltinFunctionType, CellType, SimpleNamespace
from typing import Any

from cotan._C import Tensor
from cotan._compile.origins import is_user_class
from cotan._placement import device


class _Marker:
    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return self._name


MISSING: Any = _Marker("nothing")  # an unbound variable, or an absent attribute or item
ANY: Any = _Marker("anything")  # a value on a path that will never read it

SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes, range, type(...), device})
_BARE_CLASSES = (object, SimpleNamespace)
NUMBER_KINDS: tuple[type, ...] = (bool, int, float)


class Traced:
    """A Python value that only a run of the graph will know.

    The names of subclasses start with this one's, which shows when Python refuses one.
    """

    __slots__ = ()

    def leaves(self) -> tuple[Any, ...]:
        """What a run has to deliver for `rebuilder`."""
        raise NotImplementedError

    def rebuilder(self) -> Any:
        """A function from the real leaves to the real value. It holds no tensor."""
        raise NotImplementedError


class TracedOptional(Traced):
    """`value` on the paths where `flag` is true. On the others it is None, or else unusable."""

    __slots__ = ("flag", "problem", "value")

    def __init__(self, flag: Any, value: Any, problem: str | None) -> None:
        self.flag, self.value, self.problem = flag, value, problem

    def leaves(self) -> tuple[Any, ...]:
        return self.flag, self.value

    def rebuilder(self) -> Any:
        return lambda flag, value: value if flag else None

    def __bool__(self) -> bool:
        raise TypeError("a TracedOptional has no truth")

    def __eq__(self, other: object) -> bool:
        raise TypeError("a TracedOptional cannot be compared inside a container")

    __hash__ = None  # type: ignore[assignment]


class Unusable:
    """What a variable holds when the paths to here gave it values that cannot be merged."""

    __slots__ = ("problem",)

    def __init__(self, problem: str) -> None:
        self.problem = problem


def is_traced_value(value: object) -> bool:
    return issubclass(type(value), Traced)


def is_array(value: object) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(value, numpy.ndarray)


def is_module(value: object) -> bool:
    defining = sys.modules.get("cotan.nn.modules.module")
    return defining is not None and isinstance(value, defining.Module)


def is_optimizer(value: object) -> bool:
    defining = sys.modules.get("cotan.optim.optimizer")
    return defining is not None and isinstance(value, defining.Optimizer)


def is_scheduler(value: object) -> bool:
    defining = sys.modules.get("cotan.optim.lr_scheduler._base")
    return defining is not None and isinstance(value, defining.LRScheduler)


def is_plain(value: Any) -> bool:
    """Whether it never changes and holds nothing that does, so that an equal one is as good."""
    kind = type(value)
    if kind in SCALARS:
        return True
    if issubclass(kind, tuple | frozenset):
        return not hasattr(value, "__dict__") and all(map(is_plain, value))
    if kind is slice:
        return is_plain((value.start, value.stop, value.step))
    return kind.__module__ == "numpy" and issubclass(kind, sys.modules["numpy"].generic)


def is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and is_plain(a) and is_plain(b) and repr(a) == repr(b))


def is_record(value: object) -> bool:
    """Whether it is an object that consists of its attributes."""
    kind = type(value)
    if issubclass(kind, SimpleNamespace) or kind.__module__ == "argparse":
        return True
    return is_user_class(kind) and not isinstance(value, Tensor | type) and not _is_enum(value)


def _is_enum(value: object) -> bool:
    return hasattr(type(value), "_member_map_")


def attributes_of(value: object) -> dict[str, Any]:
    """Those in its `__dict__` and in its slots."""
    found = dict(getattr(value, "__dict__", ()))
    for cls in type(value).__mro__:
        if vars(cls).get("__slots__"):
            for name, member in vars(cls).items():
                if type(member).__name__ == "member_descriptor" and hasattr(value, name):
                    found[name] = getattr(value, name)
    return found


def class_attribute(cls: type, name: str) -> Any:
    """What the class or a base defines under this name, unbound, or MISSING."""
    for base in cls.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return MISSING


def cell_value(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def set_cell(cell: CellType, value: Any) -> None:
    if value is MISSING:
        del cell.cell_contents
    else:
        cell.cell_contents = value


class Outline:
    """A tuple, list, dict or record without its parts. Equal outlines hold parts alike."""

    def __init__(self, value: Any, keys: Iterable[Any], names: Iterable[str]) -> None:
        self.kind: Any = type(value)
        self.keys, self.names = tuple(keys), tuple(names)
        self.empty = None
        if isinstance(value, dict | list | collections.deque):
            self.empty = copy.copy(value)  # which keeps a default factory or a greatest length
            self.empty.clear()
            getattr(self.empty, "__dict__", {}).clear()

    def fits(self, other: Outline) -> bool:
        return (
            (self.kind, self.names, len(self.keys)) == (other.kind, other.names, len(other.keys))
        ) and all(map(is_same, self.keys, other.keys))

    def fill(self, parts: list[Any]) -> Any:
        items = parts[: len(self.keys)]
        made: Any
        if issubclass(self.kind, tuple):
            made = tuple.__new__(self.kind, items)
        elif self.empty is None:
            made = self.kind.__new__(self.kind)
        elif isinstance(made := copy.copy(self.empty), dict):
            for key, item in zip(self.keys, items):
                made[key] = item
        else:
            made.extend(items)
        for name, part in zip(self.names, parts[len(self.keys) :]):
            object.__setattr__(made, name, part)
        return made


def _has_only_attributes(cls: type) -> bool:
    """False if a base that is written in C keeps state of its own, as a file does."""
    makers = (vars(base).get("__new__") for base in cls.__mro__ if base not in _BARE_CLASSES)
    return not any(isinstance(maker, BuiltinFunctionType) for maker in makers)


def take_apart(value: Any) -> tuple[Outline, list[Any]] | None:
    """The outline and the parts of a tuple, list, dict or record, or None for anything else."""
    if is_traced_value(value):
        return None
    attributes = attributes_of(value) if is_record(value) else {}
    if isinstance(value, dict):
        return Outline(value, value, attributes), [*value.values(), *attributes.values()]
    if isinstance(value, tuple | list | collections.deque):
        return Outline(value, range(len(value)), attributes), [*value, *attributes.values()]
    if is_record(value) and _has_only_attributes(type(value)):
        return Outline(value, (), attributes), list(attributes.values())
    return None
