"""Modules that hold other modules, or parameters, in a list or a dict."""

from __future__ import annotations

import itertools
import operator
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Generic, Self, TypeVar, overload

from cotan import Tensor
from cotan.nn.modules.module import _MODULES, _PARAMETERS, Module
from cotan.nn.parameter import Parameter

__all__ = ["ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential"]

Item = TypeVar("Item")


class _Container(Module, Generic[Item]):
    """Members of one kind, in order. A subclass says which kind."""

    _item_kind: str

    def _items(self) -> dict[str, Item]:
        items: dict[str, Item] = getattr(self, self._item_kind)
        return items

    def _put(self, items: Mapping[str, Item]) -> None:
        """Stores all of them, or on failure none."""
        for name, item in items.items():
            self._check_member(self._item_kind, name, item)
        for name, item in items.items():
            self._store(self._item_kind, name, item)

    def __len__(self) -> int:
        return len(self._items())


class _OfModules(_Container[Module]):
    _item_kind = _MODULES


def _as_parameter(item: Tensor) -> Tensor:
    return Parameter(item) if isinstance(item, Tensor) and not isinstance(item, Parameter) else item


class _OfParameters(_Container[Tensor]):
    _item_kind = _PARAMETERS

    def _put(self, items: Mapping[str, Tensor]) -> None:
        super()._put({name: _as_parameter(item) for name, item in items.items()})

    def _describe_type(self, param: Tensor) -> str:
        return str(param.dtype)

    def _describe_children(self) -> list[str]:
        return [
            f"  ({name}): Parameter containing: "
            f"[{self._describe_type(param)} of size {'x'.join(map(str, param.shape))}]"
            for name, param in self._own_parameters.items()
            if param is not None
        ] + super()._describe_children()


class _List(_Container[Item]):
    """A list whose items are named by their positions, unless they came with names.

    Each subclass gives the parameters of `append` and `extend` the names that PyTorch has.
    """

    def _name_at(self, index: int) -> str:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"{type(self).__name__}: no item {index} among {len(self)}")
        return list(self._items())[index]

    def _refill(self, items: list[Item]) -> None:
        for name in list(self._items()):
            delattr(self, name)
        self.extend(items)

    def _from_named(self, items: Iterable[tuple[str, Item]]) -> Any:
        """A new container, for a slice or a sum."""
        raise NotImplementedError

    def __iter__(self) -> Iterator[Item]:
        return iter(self._items().values())

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._from_named(list(self._items().items())[index])
        return self._items()[self._name_at(index)]

    def __setitem__(self, index: int, item: Item) -> None:
        self._put({self._name_at(index): item})

    def __delitem__(self, index: int | slice) -> None:
        items = list(self)
        del items[index]
        self._refill(items)

    def __iadd__(self, items: Iterable[Item]) -> Self:
        return self.extend(items)

    def __add__(self, items: Iterable[Item]) -> Self:
        joined: Self = self._from_named([])
        return joined.extend([*self, *items])

    def append(self, item: Item, /) -> Self:
        """Adds an item at the end."""
        return self.extend([item])

    def extend(self, items: Iterable[Item], /) -> Self:
        """Adds items at the end."""
        names = (name for name in map(str, itertools.count(len(self))) if name not in self._items())
        self._put(dict(zip(names, items)))
        return self

    def insert(self, index: int, module: Item) -> Self:
        """Adds an item before position `index`, and numbers them all afresh."""
        index = operator.index(index)
        *items, checked = self.append(module)
        items.insert(index, checked)
        self._refill(items)
        return self

    def pop(self, key: int = -1) -> Item:
        """Removes and returns the item at a position, and numbers the others afresh."""
        item = self[key]
        del self[key]
        return item


class _Dict(_Container[Item]):
    """A dict with string keys, in the order of insertion."""

    def __iter__(self) -> Iterator[str]:
        return iter(self._items())

    def __contains__(self, key: object) -> bool:
        return key in self._items()

    def __getitem__(self, key: str) -> Item:
        return self._items()[key]

    def __setitem__(self, key: str, item: Item) -> None:
        self._put({key: item})

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def keys(self) -> KeysView[str]:
        """The keys."""
        return self._items().keys()

    def values(self) -> ValuesView[Item]:
        """The items, without their keys."""
        return self._items().values()

    def items(self) -> ItemsView[str, Item]:
        """Pairs of a key and its item."""
        return self._items().items()

    def pop(self, key: str) -> Item:
        """Removes and returns an item."""
        item = self[key]
        delattr(self, key)
        return item

    def clear(self) -> None:
        """Removes every item."""
        for key in list(self):
            delattr(self, key)


class Sequential(_OfModules, _List[Module]):
    """Calls its modules in turn, each on the output of the one before.

    It takes the modules themselves, or one dict that names them.
    """

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        super().__init__()
        first = modules[0] if len(modules) == 1 else None
        named: Any = first.items() if isinstance(first, Mapping) else enumerate(modules)
        for name, module in named:
            self.add_module(str(name), module)

    def _from_named(self, items: Iterable[tuple[str, Module]]) -> Sequential:
        return Sequential(dict(items))

    def append(self, module: Module) -> Self:
        return super().append(module)

    def extend(self, sequential: Iterable[Module]) -> Self:
        return super().extend(sequential)

    def __mul__(self, count: int) -> Sequential:
        if operator.index(count) < 1:
            raise ValueError(f"Sequential: it repeats once or more, not {count} times")
        return Sequential(*list(self) * count)

    __rmul__ = __mul__

    def forward(self, input: Any) -> Any:
        module: Any
        for module in self._own_modules.values():
            input = module.__call__(input)  # quicker than module(input), which goes through C
        return input


class ModuleList(_OfModules, _List[Module]):
    """A list whose modules are registered as submodules."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)

    def _from_named(self, items: Iterable[tuple[str, Module]]) -> ModuleList:
        return ModuleList(module for _, module in items)

    def append(self, module: Module) -> Self:
        return super().append(module)

    def extend(self, modules: Iterable[Module]) -> Self:
        return super().extend(modules)

    def _describe_children(self) -> list[str]:
        lines, start = [], 0
        for text, run in itertools.groupby(map(repr, self)):
            count = len(list(run))
            last = start + count - 1
            lines.append(
                f"({start}-{last}): {count} x {text}" if count > 1 else f"({start}): {text}"
            )
            start += count
        return lines


class ModuleDict(_OfModules, _Dict[Module]):
    """A dict whose modules are registered as submodules."""

    def __init__(
        self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None
    ) -> None:
        super().__init__()
        self.update(() if modules is None else modules)

    def update(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]]) -> None:
        """Adds or replaces modules, from a mapping or from pairs."""
        self._put(dict(modules))


class ParameterList(_OfParameters, _List[Tensor]):
    """A list of registered parameters. A plain tensor becomes a `Parameter` as it is added."""

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)

    def _from_named(self, items: Iterable[tuple[str, Tensor]]) -> ParameterList:
        return ParameterList(param for _, param in items)

    def append(self, value: Tensor) -> Self:
        return super().append(value)

    def extend(self, values: Iterable[Tensor]) -> Self:
        return super().extend(values)


class ParameterDict(_OfParameters, _Dict[Tensor]):
    """A dict of registered parameters. A plain tensor becomes a `Parameter` as it is added."""

    def __init__(
        self, parameters: Mapping[str, Tensor] | Iterable[tuple[str, Tensor]] | None = None
    ) -> None:
        super().__init__()
        self.update(() if parameters is None else parameters)

    def update(self, parameters: Mapping[str, Tensor] | Iterable[tuple[str, Tensor]]) -> None:
        """Adds or replaces parameters. As in PyTorch, those of a plain dict go in by sorted key."""
        self._put(dict(sorted(parameters.items()) if type(parameters) is dict else parameters))

    def get(self, key: str, default: Tensor | None = None) -> Tensor | None:
        """The parameter with this key, or else `default`."""
        return self._items().get(key, default)

    def setdefault(self, key: str, default: Tensor) -> Tensor:
        """The parameter with this key, which `default` becomes if there is none."""
        if key not in self:
            self[key] = default
        return self[key]

    def popitem(self) -> tuple[str, Tensor]:
        """Removes and returns the last key with its parameter."""
        if not self:
            raise KeyError("popitem: the ParameterDict is empty")
        key = next(reversed(self._items()))
        return key, self.pop(key)

    def copy(self) -> ParameterDict:
        """Another dict of the same parameters."""
        return ParameterDict(self.items())

    def _describe_type(self, param: Tensor) -> str:
        return str(param.type())
