"""Turning a file's nodes into objects. This is the one place that acts on what a file says."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any

from cotan._C import Tensor
from cotan.serialization import _allowed, _modules
from cotan.serialization._allowed import Allowed
from cotan.serialization._expansion import Expansion
from cotan.serialization._nodes import LoadError, Name, Recipe, Stored, deeper, quoted, walk

_MAX_NAMES_SHOWN = 20


def look_up_names(root: Any) -> dict[str, Allowed | None]:
    """What each name in the file stands for, in alphabetical order."""
    names = {node.text for node in walk(root) if isinstance(node, Name)}
    return {name: _allowed.find(name) for name in sorted(names)}


def _listed(names: list[str]) -> str:
    shown = [quoted(name)[1:-1] for name in names[:_MAX_NAMES_SHOWN]]
    return ", ".join(shown + ["..."] * (len(names) > len(shown)))


def _refuse(names: list[str]) -> LoadError:
    if lacking := [name for name in names if _allowed.is_within(name, "torch")]:
        return LoadError(
            f"the file names {_listed(lacking)}, which Cotan lacks or does not rebuild; "
            "save a state_dict of ordinary tensors instead"
        )
    return LoadError(
        f"the file names {_listed(names)}, which is not allowed: loading runs no code from a "
        "file, whatever weights_only is. If you trust the file, load it inside "
        f"`with cotan.serialization.safe_globals([{_listed(names)}]):`, or pass that list to "
        "cotan.serialization.add_safe_globals"
    )


def _set_state(target: Any, state: Any) -> None:
    if _modules.is_module(target) and isinstance(state, dict):
        state = _modules.state_from_file(target, state)
    # From the class, since the file may have set any attribute of the object.
    if (set_state := getattr(type(target), "__setstate__", None)) is not None:
        set_state(target, state)
        return
    attributes, slots = state if isinstance(state, tuple) else (state, None)
    if attributes:
        vars(target).update(attributes)
    for name, value in (slots or {}).items():
        setattr(target, name, value)


class _Builder:
    def __init__(self, names: dict[str, Allowed], read: Callable[[Stored], Tensor]) -> None:
        self._names, self._read = names, read
        self._built: dict[int, Any] = {}
        self._expansion = Expansion()

    def value(self, node: Any, depth: int) -> Any:
        if isinstance(node, Name):
            if (value := self._names[node.text].value) is None:
                raise LoadError(f"the file names {node.text} itself, which is not allowed")
            return value
        if not isinstance(node, Recipe | Stored | list | tuple):
            return node
        if id(node) in self._built:
            return self._built[id(node)]
        if isinstance(node, Stored):
            self._built[id(node)] = self._read(node)
        elif isinstance(node, tuple):
            self._built[id(node)] = tuple(self._values(node, depth))
        elif isinstance(node, list):
            made = self._built[id(node)] = []  # first, since it may hold itself
            made += self._values(node, depth)
        else:
            self._follow(node, depth)
        return self._built[id(node)]

    def _values(self, nodes: Any, depth: int) -> list[Any]:
        return [self.value(node, deeper(depth)) for node in nodes]

    def _key(self, node: Any, depth: int) -> Any:
        key = self.value(node, deeper(depth))
        if isinstance(key, tuple):
            self._expansion.count([key])
        return key

    def _make(self, recipe: Recipe, allowed: Allowed, depth: int) -> Any:
        args = self._values(recipe.args, depth)
        keywords = {
            self._key(key, depth): self.value(item, deeper(depth)) for key, item in recipe.keywords
        }
        kind: Any = allowed.value
        is_new = recipe.is_new and isinstance(kind, type)
        if is_new and issubclass(kind, Tensor):
            return Tensor._make_subclass(kind, *args)
        if not allowed.is_users:
            self._expansion.count([*args, *keywords.values()])
        if is_new and (allowed.is_users or allowed.make is None):
            return kind.__new__(kind, *args, **keywords)
        if allowed.make is None:
            raise LoadError(
                f"the file asks for a call of {recipe.maker.text}, which is not allowed"
            )
        return allowed.make(*args, **keywords)

    def _follow(self, recipe: Recipe, depth: int) -> None:
        allowed = self._names[recipe.maker.text]
        made = self._built[id(recipe)] = self._make(recipe, allowed, depth)
        is_container = isinstance(made, dict | list | set | deque)
        if (recipe.items or recipe.pairs) and not (is_container or allowed.is_users):
            raise LoadError(f"the file is damaged: it puts items into a {recipe.maker.text}")
        for item in recipe.items:
            if isinstance(made, set):
                made.add(self._key(item, depth))
            else:
                made.append(self.value(item, deeper(depth)))
        for key, item in recipe.pairs:
            built_key = self._key(key, depth)
            made[built_key] = self.value(item, deeper(depth))
        if recipe.state is not None:
            state = self.value(recipe.state, depth + 1)
            if not allowed.is_users:
                self._expansion.count([state])
            _set_state(made, state)


def build(root: Any, read: Callable[[Stored], Tensor]) -> Any:
    """Nothing is made, and no tensor is read, unless every name in the file is allowed."""
    names = look_up_names(root)
    if refused := [name for name, allowed in names.items() if allowed is None]:
        raise _refuse(refused)
    builder = _Builder({name: allowed for name, allowed in names.items() if allowed}, read)
    try:
        return builder.value(root, 0)
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        if isinstance(error, RuntimeError):  # one of Cotan's own, which says what is wrong
            raise
        raise LoadError(f"an object in the file cannot be rebuilt: {quoted(error)}") from error
