"""A module's members of one kind, under the private names by which PyTorch's users know them."""

from __future__ import annotations

from collections.abc import ItemsView, Iterator, KeysView, Mapping, MutableMapping, ValuesView
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cotan.nn.modules.module import Module


class _Members(MutableMapping[str, Any]):
    """A dict whose changes reach the module's attributes too."""

    def __init__(self, module: Module, kind: str) -> None:
        self._module = module
        self._kind = kind
        self._members: dict[str, Any] = vars(module)[kind]

    def __getitem__(self, name: str) -> Any:
        return self._members[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._module._store(self._kind, name, value)

    def __delitem__(self, name: str) -> None:
        if name not in self._members:
            raise KeyError(name)
        delattr(self._module, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __reversed__(self) -> Iterator[str]:
        return reversed(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def __repr__(self) -> str:
        return repr(self._members)

    # The dict's own views can be reversed.

    def keys(self) -> KeysView[str]:
        return self._members.keys()

    def values(self) -> ValuesView[Any]:
        return self._members.values()

    def items(self) -> ItemsView[str, Any]:
        return self._members.items()

    def copy(self) -> dict[str, Any]:
        return self._members.copy()


def members_property(kind: str) -> Any:
    """`kind` is the attribute that lists them."""

    def replace(module: Module, members: Mapping[str, Any]) -> None:
        given, own = dict(members), _Members(module, kind)
        own.clear()
        own.update(given)

    return property(lambda module: _Members(module, kind), replace)
