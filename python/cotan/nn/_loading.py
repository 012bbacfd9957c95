"""Loading a module's state, so that a load that fails changes nothing.

Everything is checked before anything is written. Where hooks or subclasses take part in a load,
the modules are loaded one by one instead, and a failure puts back a copy of what they had.
"""

from __future__ import annotations

import contextlib
import copy
from collections import OrderedDict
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
    except MemoryError:
        raise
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


def _is_needed(place: _Place | Module) -> bool:
    return not (isinstance(place, _Place) and place.name in place.owner._optional_state)


def _refuse_problems(
    module: Module, keys: IncompatibleKeys, strict: bool, objections: list[str]
) -> None:
    problems = [
        f"{kind} key(s) in state_dict: " + ", ".join(f'"{name}"' for name in names)
        for kind, names in zip(("Missing", "Unexpected"), keys)
        if strict and names
    ]
    if problems or objections:
        heading = f"Error(s) in loading state_dict for {type(module).__name__}, which is unchanged:"
        raise RuntimeError("\n  ".join([heading, *problems, *objections]))


def _load_at_once(
    module: Module, state: Mapping[str, Tensor], strict: bool, assign: bool
) -> IncompatibleKeys:
    places, extras = dict(_places(module)), dict(_extra_owners(module))
    known: dict[str, _Place | Module] = {**places, **extras}
    keys = IncompatibleKeys(
        [key for key, place in known.items() if key not in state and _is_needed(place)],
        [key for key in state if key not in known],
    )
    loads = {key: (place, state[key]) for key, place in places.items() if key in state}
    objections = [
        _objection(key, place.tensor, value, assign) for key, (place, value) in loads.items()
    ]
    _refuse_problems(module, keys, strict, [text for text in objections if text])
    _set_extra_states([(owner, state[key]) for key, owner in extras.items() if key in state])
    (_assign_all if assign else _copy_all)(list(loads.values()))
    return keys


# ---- One module at a time ----

_ASSIGNS = "assign_to_params_buffers"  # the key by which PyTorch's subclasses learn of `assign`


def load_own_state(
    self: Module,
    state_dict: dict[str, Any],
    prefix: str,
    local_metadata: dict[str, Any],
    strict: bool,
    missing_keys: list[str],
    unexpected_keys: list[str],
    error_msgs: list[str],
) -> None:
    """Loads the module's own state, without that of its submodules. Subclasses may extend it."""
    for hook in self._hooks_in("_load_state_dict_pre_hooks"):
        hook(
            self,
            state_dict,
            prefix,
            local_metadata,
            strict,
            missing_keys,
            unexpected_keys,
            error_msgs,
        )
    assign, tensors = local_metadata.get(_ASSIGNS, False), dict(self._saved_tensors())
    own = [*tensors, *[EXTRA_STATE] * hasattr(self, "set_extra_state")]
    for name in own:
        key = prefix + name
        if key not in state_dict:
            missing_keys += [key] * (strict and name not in self._optional_state)
        elif name not in tensors:
            self.set_extra_state(state_dict[key])
        elif objection := _objection(key, tensors[name], state_dict[key], assign):
            error_msgs.append(objection)
        else:
            (_assign_all if assign else _copy_all)(
                [(_Place(self, name, tensors[name]), state_dict[key])]
            )
    for key in state_dict if strict else ():
        name, dot, _ = key.removeprefix(prefix).partition(".")
        is_known = self._own_modules.get(name) is not None if dot else name in own
        if key.startswith(prefix) and not is_known:
            unexpected_keys.append(key)


def _takes_part(module: Module) -> bool:
    hooks = (module._hooks_in(f"_load_state_dict_{when}_hooks") for when in ("pre", "post"))
    return any(hooks) or type(module)._load_from_state_dict is not load_own_state


@contextlib.contextmanager
def _undone_on_failure(root: Module) -> Iterator[None]:
    places = [place for _, place in _places(root)]
    tensors = {place.tensor for place in places}
    copies = [(tensor, type(tensor), tensor.data, tensor.detach().clone()) for tensor in tensors]
    # Asking takes memory, and lack of that may be why the load fails.
    writable = {
        id(memory) for _, _, memory, values in copies if not _objection("", memory, values, False)
    }
    readable = [owner for _, owner in _extra_owners(root) if hasattr(owner, "get_extra_state")]
    extras = [(owner, copy.deepcopy(owner.get_extra_state())) for owner in readable]
    try:
        yield
    except BaseException:
        for tensor, cls, memory, values in copies:
            if id(memory) in writable:
                memory.copy_(values)
            tensor.data = memory
            if type(tensor) is not cls:  # the load gave a lazy one its shape
                tensor.__class__ = cls
        for owner, name, tensor in places:
            setattr(owner, name, tensor)
        for owner, extra in extras:
            owner.set_extra_state(extra)
        raise


def _load_in_turn(
    root: Module, state: Mapping[str, Tensor], strict: bool, assign: bool
) -> IncompatibleKeys:
    keys, metadata = IncompatibleKeys([], []), getattr(state, "_metadata", {})
    objections: list[str] = []

    def load(module: Module, given: dict[str, Any], prefix: str) -> None:
        facts = {**metadata.get(prefix[:-1], {}), _ASSIGNS: assign}
        module._load_from_state_dict(given, prefix, facts, True, *keys, objections)
        for name, child in module._own_modules.items():
            if child is not None:
                inner = f"{prefix}{name}."
                load(
                    child,
                    {key: value for key, value in given.items() if key.startswith(inner)},
                    inner,
                )
        for hook in module._hooks_in("_load_state_dict_post_hooks"):
            hook(module, keys)

    with _undone_on_failure(root):
        load(root, OrderedDict(state), "")
        _refuse_problems(root, keys, strict, objections)
    return keys


def load_state(
    module: Module, state: Mapping[str, Tensor], strict: bool, assign: bool
) -> IncompatibleKeys:
    """The work of `Module.load_state_dict`."""
    if not isinstance(state, Mapping):
        raise TypeError(f"load_state_dict: expected a mapping, not {type(state).__name__}")
    load = _load_in_turn if any(map(_takes_part, module.modules())) else _load_at_once
    return load(module, state, strict, assign)
