"""The base class of optimizers: parameter groups, and saving and loading state."""

from __future__ import annotations

import copy
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Mapping
from types import MethodType
from typing import Any

import cotan as ct
from cotan import _C, Tensor
from cotan._gradients import clear_gradients
from cotan._nested import map_leaves
from cotan.utils.hooks import RemovableHandle

__all__ = ["Optimizer", "required"]

Params = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[dict[str, Any]]
Hook = Callable[..., Any]

# The names by which subclasses that were written for PyTorch annotate their arguments.
ParamsT = Params
StateDict = dict[str, Any]


class _Required:
    def __repr__(self) -> str:
        return "<required>"


# As a default, it makes each group give that setting itself.
required = _Required()


def _copied(value: Any) -> Any:
    return value.detach().clone() if isinstance(value, Tensor) else copy.deepcopy(value)


class Optimizer:
    """Updates parameters from their gradients. A subclass defines `step`.

    Args:
        params: tensors, pairs of a name and a tensor, or dicts that each give a group's "params"
            and any settings of its own.
        defaults: the settings of groups that do not give them.

    Attributes:
        param_groups: a dict for each group. Its settings may be changed between steps.
        state: for each parameter, a dict of what is kept from step to step.
    """

    # By occasion. None until there is one, so that a subclass need not call `__init__`.
    _hooks: dict[str, OrderedDict[int, Hook]] | None = None
    _added: set[Tensor] | None = None  # during `__init__`, so that each group need not list them

    def __init__(self, params: Params, defaults: dict[str, Any]) -> None:
        self.defaults = defaults
        self.state: defaultdict[Tensor, dict[str, Any]] = defaultdict(dict)
        self.param_groups: list[dict[str, Any]] = []
        if isinstance(params, Tensor):
            raise TypeError(f"{type(self).__name__}: expected a list of tensors, not one tensor")
        entries = self._in_order(params)
        if not entries:
            raise ValueError(f"{type(self).__name__}: got an empty parameter list")
        self._added = set()
        for group in entries if isinstance(entries[0], dict) else [{"params": entries}]:
            self.add_param_group(group)
        del self._added

    def _in_order(self, params: Iterable[Any]) -> list[Any]:
        if isinstance(params, set | frozenset):
            raise TypeError(
                f"{type(self).__name__}: saved state goes by the order of the parameters, "
                "and a set has none"
            )
        return list(params)

    def _check_group(self, group: dict[str, Any]) -> None:
        """Fails if a group that is about to be added or loaded has a wrong setting."""

    def _check_params(self, params: list[Any]) -> None:
        name = type(self).__name__
        known = self._added or {param for group in self.param_groups for param in group["params"]}
        for param in params:
            if not isinstance(param, Tensor):
                raise TypeError(f"{name}: a parameter must be a tensor, not {type(param).__name__}")
            if not param.is_leaf:
                raise ValueError(f"{name}: a parameter must be a leaf, not the result of an op")
            if param in known:
                raise ValueError(f"{name}: a parameter of shape {list(param.shape)} is given twice")
            known.add(param)
        if self._added is not None:
            self._added = known

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Adds a dict of "params" and settings. Those that it lacks come from `defaults`."""
        name = type(self).__name__
        if not isinstance(param_group, dict) or "params" not in param_group:
            raise TypeError(f"{name}: a parameter group must be a dict with the key 'params'")
        given = param_group["params"]
        params = [given] if isinstance(given, Tensor) else self._in_order(given)
        listing: dict[str, Any] = {"params": params}
        if params and all(isinstance(entry, tuple) and len(entry) == 2 for entry in params):
            listing = {"params": [p for _, p in params], "param_names": [n for n, _ in params]}
        self._check_params(listing["params"])
        if self.param_groups and ("param_names" in self.param_groups[0]) != (
            "param_names" in param_group | listing
        ):
            raise ValueError(f"{name}: either all groups name their parameters, or none does")
        group = param_group | listing
        for key, default in self.defaults.items():
            if group.setdefault(key, default) is required:
                raise ValueError(f"{name}: a parameter group lacks the setting {key!r}")
        self._check_group(group)
        param_group.update(group)  # the caller's dict stays the group, and may change its settings
        self.param_groups.append(param_group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Removes the parameters' gradients, or else fills them with zeros."""
        for group in self.param_groups:
            clear_gradients(group["params"], set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates each parameter that has a gradient.

        A `closure` is called first to compute the loss and the gradients. Its result is returned.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define step()")

    def _register(self, occasion: str, hook: Hook, prepend: bool = False) -> RemovableHandle:
        if _C.is_tracing():
            raise ct.CompileError("a compiled function cannot add a hook to an optimizer")
        if self._hooks is None:
            self._hooks = {}
            # On the object, so that hooks run once however subclasses chain their steps.
            self._plain_step = self.step
            vars(self)["step"] = MethodType(Optimizer._step_with_hooks, self)
        hooks = self._hooks.setdefault(occasion, OrderedDict())
        handle = RemovableHandle(hooks)
        hooks[handle.id] = hook
        hooks.move_to_end(handle.id, last=not prepend)
        return handle

    def _hooks_for(self, occasion: str) -> list[Hook]:
        hooks = (self._hooks or {}).get(occasion)
        return [_C.traced(hook) for hook in hooks.values()] if hooks else []

    def _passed_through(self, occasion: str, state_dict: Any) -> Any:
        for hook in self._hooks_for(occasion):
            if (changed := hook(self, state_dict)) is not None:
                state_dict = changed
        return state_dict

    def _step_with_hooks(self, *args: Any, **kwargs: Any) -> Any:
        args = (self, *args)  # as PyTorch's hooks get them
        for hook in self._hooks_for("before step"):
            if (changed := hook(self, args, kwargs)) is not None:
                args, kwargs = changed
        result = _C.traced(self._plain_step)(*args[1:], **kwargs)
        for hook in self._hooks_for("after step"):
            hook(self, args, kwargs)
        return result

    def register_step_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Calls `hook(optimizer, args, kwargs)` before each step. It may return the last two."""
        return self._register("before step", hook)

    def register_step_post_hook(self, hook: Hook) -> RemovableHandle:
        """Calls `hook(optimizer, args, kwargs)` after each step."""
        return self._register("after step", hook)

    def register_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Calls `hook(optimizer)` before `state_dict`."""
        return self._register("before saving", hook, prepend)

    def register_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Calls `hook(optimizer, state_dict)` on what `state_dict` gives. It may return another."""
        return self._register("after saving", hook, prepend)

    def register_load_state_dict_pre_hook(
        self, hook: Hook, prepend: bool = False
    ) -> RemovableHandle:
        """Calls `hook(optimizer, state_dict)` on what is to be loaded. It may return another."""
        return self._register("before loading", hook, prepend)

    def register_load_state_dict_post_hook(
        self, hook: Hook, prepend: bool = False
    ) -> RemovableHandle:
        """Calls `hook(optimizer)` after `load_state_dict`."""
        return self._register("after loading", hook, prepend)

    def state_dict(self) -> dict[str, Any]:
        """The "state" and the "param_groups", with each parameter replaced by its number.

        The tensors are the optimizer's own, so later steps change them. To keep a snapshot, save
        it or use `copy.deepcopy`.
        """
        for hook in self._hooks_for("before saving"):
            hook(self)
        params = (param for group in self.param_groups for param in group["params"])
        numbers = {param: number for number, param in enumerate(params)}
        groups = [
            {key: value for key, value in group.items() if key != "params"}
            | {"params": [numbers[param] for param in group["params"]]}
            for group in self.param_groups
        ]
        state = {numbers.get(key, key): copy.copy(value) for key, value in self.state.items()}
        saved: dict[str, Any] = self._passed_through(
            "after saving", {"state": state, "param_groups": groups}
        )
        return saved

    def _loaded_state(self, param: Tensor, saved: Mapping[str, Any]) -> dict[str, Any]:
        """A copy of a parameter's saved state, in the form that `step` needs."""

        def convert(value: Any) -> Any:
            is_float = isinstance(value, Tensor) and value.is_floating_point()
            # Rounding the state of a half parameter to its dtype would lose small moments.
            if is_float and param.dtype in (ct.float32, ct.float64):
                value = value.to(param.dtype)
            return _copied(value.to(param.device) if isinstance(value, Tensor) else value)

        return {
            name: map_leaves(_copied if name == "step" else convert, value)
            for name, value in saved.items()
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Takes a copy of the state and the settings. A load that fails changes nothing."""
        caller = f"{type(self).__name__}.load_state_dict"
        state_dict = self._passed_through("before loading", copy.copy(state_dict))
        if not isinstance(state_dict, Mapping) or {"state", "param_groups"} - state_dict.keys():
            raise ValueError(f"{caller}: expected a dict with 'state' and 'param_groups'")
        saved_groups = state_dict["param_groups"]
        sizes = [len(group["params"]) for group in self.param_groups]
        saved_sizes = [len(group["params"]) for group in saved_groups]
        if sizes != saved_sizes:
            raise ValueError(f"{caller}: the groups have {sizes} parameters, not {saved_sizes}")

        groups: list[dict[str, Any]] = []
        params: dict[Any, Tensor] = {}
        for group, saved in zip(self.param_groups, saved_groups):
            params.update(zip(saved["params"], group["params"]))
            groups.append(group | map_leaves(_copied, dict(saved)) | {"params": group["params"]})
            self._check_group(groups[-1])
        state: defaultdict[Tensor, dict[str, Any]] = defaultdict(dict)
        for key, saved in state_dict["state"].items():
            if key in params:
                state[params[key]] = self._loaded_state(params[key], saved)
            elif isinstance(key, int):
                raise ValueError(f"{caller}: no group has parameter {key}, which has state")
            else:  # a subclass may keep more than its parameters' state
                state[key] = map_leaves(_copied, saved)
        self.__setstate__({"state": state, "param_groups": groups})
        for hook in self._hooks_for("after loading"):
            hook(self)

    def __getstate__(self) -> dict[str, Any]:
        # As in PyTorch, a copy has no hooks.
        of_hooks = ("_hooks", "_plain_step", "step")
        return {name: value for name, value in vars(self).items() if name not in of_hooks}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Subclasses written for PyTorch extend this method.
        vars(self).update(state)

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for number, group in enumerate(self.param_groups):
            lines.append(f"Parameter Group {number}")
            lines += [f"    {key}: {group[key]}" for key in sorted(group) if key != "params"]
        return "\n".join([*lines, ")"])
