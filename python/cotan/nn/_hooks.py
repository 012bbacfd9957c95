"""Registering a module's hooks. `_hooked_call` and `_loading` run them."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from cotan import CompileError
from cotan._C import is_tracing, note_module_change
from cotan.utils.hooks import RemovableHandle

Hook = Callable[..., Any]
Hooks = OrderedDict[int, Any]

# These hold for every module, and run before its own.
global_forward_pre_hooks: Hooks = OrderedDict()
global_forward_hooks: Hooks = OrderedDict()
global_backward_pre_hooks: Hooks = OrderedDict()
global_backward_hooks: Hooks = OrderedDict()
global_with_kwargs: Hooks = OrderedDict()
global_always_called: Hooks = OrderedDict()


def _add(
    hooks: Hooks, hook: Hook, prepend: bool = False, *marks: tuple[Hooks, bool]
) -> RemovableHandle:
    """Each of `marks` is a dict that lists the hooks with some option, and whether this has it."""
    if is_tracing():
        raise CompileError("a compiled function cannot add a hook to a module; do that outside")
    if not callable(hook):
        raise TypeError(f"a hook must be callable, not {type(hook).__name__}")
    marked = [listed for listed, is_set in marks if is_set]
    handle = RemovableHandle(hooks, extra_dict=marked)
    hooks[handle.id] = hook
    hooks.move_to_end(handle.id, last=not prepend)
    for listed in marked:
        listed[handle.id] = True
    return handle


def _without_module(hook: Hook, module: object, *args: Any) -> Any:
    return hook(*args)


class _MadeOnUse:
    """A dict of hooks that a module gets when it is first read, so that most never have one."""

    def __init__(self, affects_calls: bool = True) -> None:
        self._affects_calls = affects_calls

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, module: HookOwner | None, owner: type | None = None) -> Hooks:
        hooks: Hooks = OrderedDict()
        if module is not None:
            vars(module)[self._name] = hooks
            if self._affects_calls:
                module._mark_hooked()
        return hooks


class HookOwner:
    """The part of `Module` that keeps hooks. Each `register_` method returns a handle."""

    _is_hooked = False  # a call checks only this, and then takes the slow way

    # Programs written for PyTorch read and change these, although they are private.
    _forward_pre_hooks = _MadeOnUse()
    _forward_pre_hooks_with_kwargs = _MadeOnUse()
    _forward_hooks = _MadeOnUse()
    _forward_hooks_with_kwargs = _MadeOnUse()
    _forward_hooks_always_called = _MadeOnUse()
    _backward_pre_hooks = _MadeOnUse()
    _backward_hooks = _MadeOnUse()
    _state_dict_pre_hooks = _MadeOnUse(affects_calls=False)
    _state_dict_hooks = _MadeOnUse(affects_calls=False)
    _load_state_dict_pre_hooks = _MadeOnUse(affects_calls=False)
    _load_state_dict_post_hooks = _MadeOnUse(affects_calls=False)

    def _mark_hooked(self) -> None:
        note_module_change()
        vars(self)["_is_hooked"] = True

    def _hooks_in(self, name: str) -> list[Hook]:
        """The hooks in one of the dicts, which this does not make."""
        return list(vars(self).get(name, {}).values())

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Has `hook(module, args)` called before `forward`. It may return other arguments.

        With `with_kwargs` it is `hook(module, args, kwargs)`, and may return both.
        """
        return _add(
            self._forward_pre_hooks,
            hook,
            prepend,
            (self._forward_pre_hooks_with_kwargs, with_kwargs),
        )

    def register_forward_hook(
        self,
        hook: Hook,
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> RemovableHandle:
        """Has `hook(module, args, output)` called after `forward`. It may return another output.

        With `with_kwargs` it is `hook(module, args, kwargs, output)`. With `always_call` it also
        runs when the call fails.
        """
        marks = (
            (self._forward_hooks_with_kwargs, with_kwargs),
            (self._forward_hooks_always_called, always_call),
        )
        return _add(self._forward_hooks, hook, prepend, *marks)

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Has `hook(module, grad_output)` called first. It may return another `grad_output`."""
        return _add(self._backward_pre_hooks, hook, prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Has `hook(module, grad_input, grad_output)` called. It may return another `grad_input`.

        The tuples have an item for each positional argument and each output, which is None for
        what needs no gradient.
        """
        return _add(self._backward_hooks, hook, prepend)

    def register_backward_hook(self, hook: Hook) -> RemovableHandle:
        """An older name for `register_full_backward_hook`."""
        return self.register_full_backward_hook(hook)

    def register_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Has `hook(module, prefix, keep_vars)` called before `state_dict` reads the module."""
        return _add(self._state_dict_pre_hooks, hook)

    def register_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Has `hook(module, state_dict, prefix, local_metadata)` called, to change the result."""
        return _add(self._state_dict_hooks, hook)

    _register_state_dict_hook = register_state_dict_post_hook

    def register_load_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Has `hook` called with the module and the arguments of its `_load_from_state_dict`."""
        return _add(self._load_state_dict_pre_hooks, hook)

    def _register_load_state_dict_pre_hook(
        self, hook: Hook, with_module: bool = False
    ) -> RemovableHandle:
        full = hook if with_module else functools.partial(_without_module, hook)
        return self.register_load_state_dict_pre_hook(full)

    def register_load_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Has `hook(module, incompatible_keys)` called after a load. It may change those lists."""
        return _add(self._load_state_dict_post_hooks, hook)


HOOK_DICTS = frozenset(
    name for name, value in vars(HookOwner).items() if isinstance(value, _MadeOnUse)
)


def _add_global(hooks: Hooks, hook: Hook, *marks: tuple[Hooks, bool]) -> RemovableHandle:
    handle = _add(hooks, hook, False, *marks)
    note_module_change()
    HookOwner._is_hooked = True
    return handle


def register_module_forward_pre_hook(hook: Hook) -> RemovableHandle:
    """As `Module.register_forward_pre_hook`, for every module."""
    return _add_global(global_forward_pre_hooks, hook)


def register_module_forward_hook(
    hook: Hook, *, with_kwargs: bool = False, always_call: bool = False
) -> RemovableHandle:
    """As `Module.register_forward_hook`, for every module."""
    marks = (global_with_kwargs, with_kwargs), (global_always_called, always_call)
    return _add_global(global_forward_hooks, hook, *marks)


def register_module_full_backward_pre_hook(hook: Hook) -> RemovableHandle:
    """As `Module.register_full_backward_pre_hook`, for every module."""
    return _add_global(global_backward_pre_hooks, hook)


def register_module_full_backward_hook(hook: Hook) -> RemovableHandle:
    """As `Module.register_full_backward_hook`, for every module."""
    return _add_global(global_backward_hooks, hook)
