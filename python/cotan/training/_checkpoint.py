"""What a checkpoint holds, and going back to one."""

from __future__ import annotations

import copy
import hashlib
import os
import pickle
import random
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import cotan as ct
from cotan.nn import Module
from cotan.training._ranks import Ranks

_VERSION_KEY, _VERSION = "fit_version", 1
_RANKS_KEY = "other_ranks"


class Stateful(Protocol):
    def state_dict(self) -> Any: ...
    def load_state_dict(self, state_dict: Any, /) -> Any: ...


class Randomness:
    """The global generators of Cotan, Python and NumPy, and the Cotan generators of `owners`."""

    def __init__(self, owners: Iterable[Any]) -> None:
        held = (value for owner in owners for value in getattr(owner, "__dict__", {}).values())
        own = (value for value in held if isinstance(value, ct.Generator))
        self._generators = list(dict.fromkeys([ct.default_generator, *own]))

    def state_dict(self) -> dict[str, Any]:
        import numpy as np

        kind, words, *rest = np.random.get_state()
        return {
            "cotan": [generator.get_state() for generator in self._generators],
            "python": random.getstate(),
            "numpy": (kind, np.asarray(words).tolist(), *rest),
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        import numpy as np

        if len(state_dict["cotan"]) != len(self._generators):
            raise ValueError("the data or the network has another number of generators than it had")
        for generator, state in zip(self._generators, state_dict["cotan"]):
            generator.set_state(state)
        random.setstate(state_dict["python"])
        np.random.set_state(state_dict["numpy"])


def with_keys_of(net: Module, state: Mapping[str, Any]) -> Mapping[str, Any]:
    """`state` under the network's keys, if the two differ only by wrappers' "module."."""

    def bare(key: str) -> tuple[str, ...]:
        return tuple(word for word in key.split(".") if word != "module")

    own = net.state_dict()
    keys = {bare(key): key for key in own}
    if not len(keys) == len(own) == len(state) or keys.keys() != set(map(bare, state)):
        return state
    return {keys[bare(key)]: value for key, value in state.items()}


def _differences(
    parts: Mapping[str, Stateful], states: Mapping[str, Any], ranks: Ranks
) -> list[tuple[str, str | None, Any]]:
    """The buffers and callbacks' states that are not rank 0's: each one's part, key and value."""
    items: dict[tuple[str, str | None], Any] = {}
    for name, part in parts.items():
        if name.startswith("callback "):
            items[name, None] = states[name]
        elif isinstance(part, Module):
            params = dict(part.named_parameters(remove_duplicate=False))
            items |= {(name, key): each for key, each in states[name].items() if key not in params}
    digests = {place: hashlib.sha256(pickle.dumps(each)).digest() for place, each in items.items()}
    first = ranks.on_first(lambda: digests)
    return [(*place, each) for place, each in items.items() if digests[place] != first.get(place)]


def save(parts: Mapping[str, Stateful], path: str | os.PathLike[str], ranks: Ranks) -> None:
    """Rank 0 writes its parts, and what differs from those on each other rank."""
    states = {name: part.state_dict() for name, part in parts.items()}
    differences = _differences(parts, states, ranks) if ranks.size > 1 else []
    own = states["randomness"], states["position"]["randomness"], *differences
    if others := ranks.each(own)[1:]:
        states[_RANKS_KEY] = others
    ranks.on_first(lambda: ct.save({_VERSION_KEY: _VERSION, **states}, path))


def _take_own_state(saved: dict[str, Any], path: str | os.PathLike[str], ranks: Ranks) -> bool:
    """Puts this rank's own state in place of rank 0's. False for a rank that is new."""
    others = saved.pop(_RANKS_KEY, [])
    if len(others) + 1 != ranks.size and saved["position"]["batches_done"]:
        raise ValueError(
            f"fit: the checkpoint {path} is from the middle of an epoch of {len(others) + 1} "
            f"processes, but this run has {ranks.size}"
        )
    if 0 < ranks.rank <= len(others):
        saved["randomness"], saved["position"]["randomness"], *differences = others[ranks.rank - 1]
        for name, key, value in differences:
            if key is None:
                saved[name] = value
            else:
                saved[name][key] = value
    return ranks.rank <= len(others)


def load(parts: Mapping[str, Stateful], path: str | os.PathLike[str], ranks: Ranks) -> None:
    """Loads all of the parts, or on failure none. Only rank 0 needs to have the file."""
    saved = ranks.on_first(lambda: ct.load(path))
    version = saved.pop(_VERSION_KEY, None) if isinstance(saved, dict) else None
    if type(version) is not int or version < 1:
        raise ValueError(
            f"fit: {path} is not a checkpoint of fit; load plain weights with net.load_state_dict"
        )
    if version > _VERSION:
        raise ct.serialization.LoadError(
            f"fit: {path} has version {version} of the checkpoint, but this Cotan reads up to "
            f"version {_VERSION}; use a newer Cotan"
        )
    if "position" in saved and not _take_own_state(saved, path, ranks):
        saved["randomness"] = parts["randomness"].state_dict()
    # A callback may be added or dropped. The rest must be as it was.
    if odd := sorted(
        name for name in saved.keys() ^ parts.keys() if not name.startswith("callback ")
    ):
        side = "has" if odd[0] in saved else "lacks"
        raise ValueError(f"fit: the checkpoint {path} {side} a {odd[0]}, unlike this run")
    before = {}
    try:
        for name, part in parts.items():
            if name in saved:
                before[name] = copy.deepcopy(part.state_dict())
                state = saved[name]
                part.load_state_dict(
                    with_keys_of(part, state) if isinstance(part, Module) else state
                )
    except BaseException as error:
        error.add_note(f"while resuming from {path}")
        for name, state in before.items():
            parts[name].load_state_dict(state)
        raise
