"""Loading a module's state: everything is checked before anything is written."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import cotan as ct
from cotan import _C, Tensor
from cotan.nn.parameter import Parameter

if TYPE_CHECKING:
    from cotan.nn.modules.module import Module

EXTRA_STATE = "_extra_state"


class IncompatibleKeys(NamedTuple):
    """The keys that `load_state_dict` did not find, and those that it had no place for."""

    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not self.missing_keys and not self.unexpected_keys:
            return "<All keys matched successfully>"
        return (
            f"IncompatibleKeys(missing_keys={self.missing_keys}, "
            f"unexpected_keys={self.unexpected_keys})"
        )


class _Place(NamedTuple):
    owner: Module
    name: str
    tensor: Tensor


def _places(root: Module) -> Iterator[tuple[str, _Place]]:
    for path, module in root.named_modules(remove_duplicate=False):
        for name, tensor in module._saved_tensors():
            yield f"{path}.{name}" if path else name, _Place(module, name, tensor)


def _extra_owners(root: Module) -> Iterator[tuple[str, Module]]:
    for path, module in root.named_modules(remove_duplicate=False):
        if hasattr(module, "set_extra_state"):
            yield f"{path}.{EXTRA_STATE}" if path else EXTRA_STATE, module


def _set_extra_states(loads: list[tuple[Module, Any]]) -> None:
    """If a module refuses its state, all get back the ones that they had."""
    readable = [owner for owner, _ in loads if hasattr(owner, "get_extra_state")]
    before = [(owner, copy.deepcopy(owner.get_extra_state())) for owner in readable]
    try:
        for owner, state in loads:
            owner.set_extra_state(state)
    except Exception:
        for owner, state in before:
            owner.set_extra_state(state)
        raise


def _objection(key: str, target: Tensor, value: object, assign: bool) -> str | None:
    """Why `value` cannot be loaded into `target`, if it cannot."""
    if not isinstance(value, Tensor):
        return f"{key} must be a tensor, not {type(value).__name__}"
    if value.shape != target.shape:
        return (
            f"size mismatch for {key}: the module has {list(target.shape)}, not {list(value.shape)}"
        )
    if assign:
        if target.requires_grad and not value.is_floating_point():
            return f"{key} requires grad, so it cannot be {value.dtype}"
        return None
    try:
        # A write that changes nothing finds memory that is read-only or overlaps itself.
        target.data.copy_(target.data)
    except (RuntimeError, ValueError) as error:
        return f"{key} cannot be written: {error}"
    return None


def _memory(tensor: Tensor) -> int:
    return tensor._whole_storage().data_ptr()


def _copy_all(loads: list[tuple[_Place, Tensor]]) -> None:
    # A value may be a view of the module's own memory, which an earlier copy would overwrite.
    # A graph has no addresses to tell by, and leaves out the copies that it does not need.
    written = None if _C.is_tracing() else {_memory(place.tensor) for place, _ in loads}
    with ct.no_grad():
        values = [
            value.clone() if written is None or _memory(value) in written else value
            for _, value in loads
        ]
        for (place, _), value in zip(loads, values):
            place.tensor.copy_(value)


def _assign_all(loads: list[tuple[_Place, Tensor]]) -> None:
    replacements: dict[int, Tensor] = {}  # by the old tensor, so that tied ones stay tied
    for (_, _, old), value in loads:
        is_parameter = isinstance(old, Parameter)
        replacements[id(old)] = Parameter(value, old.requires_grad) if is_parameter else value.data
    for (owner, name, old), _ in loads:
        setattr(owner, name, replacements[id(old)])


def load_state(
    module: Module, state: Mapping[str, Tensor], strict: bool, assign: bool
) -> IncompatibleKeys:
    """The work of `Module.load_state_dict`."""
    if not isinstance(state, Mapping):
        raise TypeError(f"load_state_dict: expected a mapping, not {type(state).__name__}")
    places, extras = dict(_places(module)), dict(_extra_owners(module))
    known = {**places, **extras}
    keys = IncompatibleKeys(
        [key for key in known if key not in state], [key for key in state if key not in known]
    )
    problems = [
        f"{kind} key(s) in state_dict: " + ", ".join(f'"{name}"' for name in names)
        for kind, names in zip(("Missing", "Unexpected"), keys)
        if strict and names
    ]
    loads = {key: (place, state[key]) for key, place in places.items() if key in state}
    for key, (place, value) in loads.items():
        if objection := _objection(key, place.tensor, value, assign):
            problems.append(objection)
    if problems:
        heading = f"Error(s) in loading state_dict for {type(module).__name__}, which is unchanged:"
        raise RuntimeError("\n  ".join([heading, *problems]))
    _set_extra_states([(owner, state[key]) for key, owner in extras.items() if key in state])
    (_assign_all if assign else _copy_all)(list(loads.values()))
    return keys
