"""Names for the tensors that a traced function has reached."""

from __future__ import annotations

from typing import Any

from cotan import _C
from cotan._C import Tensor
from cotan._compile.reads import Slot
from cotan._compile.values import is_module, is_optimizer, is_plain


def _name_of(slot: Slot) -> str:
    """As a state_dict would have it: `history[0]` is "history.0"."""
    if slot.name or slot.source is None:
        return slot.describe()
    source = _name_of(slot.source)
    return f"{source}.{slot.key}" if slot.key is not None and is_plain(slot.key) else source


def unique(name: str, taken: set[str]) -> str:
    """The name, with a number after it if it is taken. It is taken afterwards."""
    chosen, number = name, 0
    while chosen in taken:
        number += 1
        chosen = f"{name}{number}"
    taken.add(chosen)
    return chosen


def _own_tensors(module: Any) -> list[tuple[str, Tensor]]:
    """Those of a copy that the function made are no state."""
    named = [
        *module.named_parameters(remove_duplicate=False),
        *module.named_buffers(remove_duplicate=False),
    ]
    return [(name, tensor) for name, tensor in named if not _C.is_traced(tensor)]


def _root_modules(slots: list[Slot]) -> list[Slot]:
    """Those with tensors that are part of no other. A compiled one shares its original's dict."""
    found: dict[int, Slot] = {}
    for slot in slots:
        if is_module(slot.value):
            found.setdefault(id(vars(slot.value)), slot)
    inner = {id(vars(part)) for slot in found.values() for part in list(slot.value.modules())[1:]}
    return [slot for key, slot in found.items() if key not in inner and _own_tensors(slot.value)]


class Labels:
    """Each name with its tensor, and whether that is a learning rate."""

    def __init__(self, slots: list[Slot]) -> None:
        self.all: list[tuple[str, Tensor, bool]] = []
        self._taken: set[str] = set()
        self._names: dict[int, str] = {}
        roots = _root_modules(slots)
        # A loss with class weights, say, does not take the plain keys from the model.
        models = [root for root in roots if list(root.value.parameters())] or roots
        plain = models[0] if len(models) == 1 else None
        for root in sorted(roots, key=lambda root: root is not plain):
            prefix = "" if root is plain else f"{unique(_name_of(root), self._taken)}."
            for name, tensor in _own_tensors(root.value):
                self._add(prefix + name, tensor)
        owned = {slot.index for slot in slots if is_optimizer(slot.value)}
        optimizers = {id(slot.value): slot.value for slot in slots if slot.index in owned}
        for slot in slots:
            if slot.source is not None and slot.source.index in owned:
                owned.add(slot.index)
            elif isinstance(slot.value, Tensor) and id(slot.value) not in self._names:
                self._add(_name_of(slot), slot.value)
        settings = {
            id(slot.source.value): slot.expected[0]
            for slot in slots
            if slot.check == _C.CHECK_SETTINGS and slot.source
        }
        for optimizer in optimizers.values():
            self._add_optimizer(unique("optimizer", self._taken), optimizer, settings)

    def _add(self, name: str, tensor: Tensor, is_rate: bool = False) -> None:
        name = unique(name, self._taken)
        self._names.setdefault(id(tensor), name)
        self.all.append((name, tensor, is_rate))

    def _add_optimizer(self, prefix: str, optimizer: Any, settings: dict[int, Tensor]) -> None:
        params = [param for group in optimizer.param_groups for param in group["params"]]
        for number, param in enumerate(params):
            if id(param) not in self._names:
                self._add(f"parameter.{number}", param)
            for key, value in optimizer.state.get(param, {}).items():
                if isinstance(value, Tensor):
                    self._add(f"{prefix}.{self._names[id(param)]}.{key}", value)
        for number, group in enumerate(optimizer.param_groups):
            rate = group.get("lr")
            if id(group) in settings:
                self._add(f"{prefix}.settings.{number}", settings[id(group)])
                rate = settings[id(group)][_C.SETTING_LR]
            elif isinstance(rate, Tensor) and id(rate) not in self._names:
                self._add(f"{prefix}.settings.{number}", rate)
            if isinstance(rate, Tensor) and rate.is_floating_point() and rate.numel() == 1:
                self._add(f"{prefix}.lr.{number}", rate.detach().view(()), is_rate=True)
