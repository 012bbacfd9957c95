"""Calling a module that has hooks. The compiler traces this file as it does the user's code."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import cotan as ct
from cotan import Tensor
from cotan.nn import _hooks
from cotan.nn._bprop import call_with_bprop

if TYPE_CHECKING:
    from cotan.nn.modules.module import Module

_Grads = tuple[Tensor | None, ...]


class _Tap(ct.autograd.Function):
    """Copies tensors, which later ops may then write to, and gives `receive` their gradients."""

    @staticmethod
    def forward(ctx: Any, receive: _hooks.Hook, *tensors: Tensor) -> Any:
        ctx.receive = receive
        return tuple([tensor.clone() for tensor in tensors])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        return None, *ctx.receive(grads)


def _tapped(values: tuple[Any, ...], receive: _hooks.Hook) -> tuple[Any, ...]:
    """`values` again. `receive` maps a gradient or None for each of them to the ones to use."""
    places = [
        i for i, value in enumerate(values) if isinstance(value, Tensor) and value.requires_grad
    ]
    count = len(values)  # the tape must not hold the values

    def receive_all(grads: tuple[Tensor, ...]) -> list[Tensor | None]:
        found = dict(zip(places, grads))
        changed = receive(tuple([found.get(place) for place in range(count)]))
        return [changed[place] for place in places]

    if not places:
        return values
    copies = dict(zip(places, _Tap.apply(receive_all, *[values[place] for place in places])))
    return tuple([copies.get(place, value) for place, value in enumerate(values)])


def _checked(returned: Any, grads: _Grads) -> _Grads:
    if returned is None:
        return grads
    if not isinstance(returned, tuple | list) or len(returned) != len(grads):
        raise RuntimeError(f"a backward hook must return None or a tuple of {len(grads)} gradients")
    return tuple(returned)


class _BackwardHooks:
    """The backward hooks of one call."""

    def __init__(self, module: Module, before: list[_hooks.Hook], after: list[_hooks.Hook]) -> None:
        self.module, self.before, self.after = module, before, after
        self.grad_output: _Grads | None = None
        self.constant_inputs: _Grads | None = None

    def watch_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        if not any(isinstance(arg, Tensor) and arg.requires_grad for arg in args):
            self.constant_inputs = (None,) * len(args)
        return _tapped(args, self.at_inputs) if self.after else args

    def watch_output(self, output: Any) -> Any:
        if not isinstance(output, tuple):
            return _tapped((output,), self.at_output)[0]
        tapped = _tapped(output, self.at_output)
        return type(output)(*tapped) if hasattr(output, "_fields") else tapped

    def at_output(self, grads: _Grads) -> _Grads:
        for hook in self.before:
            grads = _checked(hook(self.module, grads), grads)
        self.grad_output = grads if self.after else None
        if self.constant_inputs is not None:  # the backward pass will not reach them
            self.at_inputs(self.constant_inputs)
        return grads

    def at_inputs(self, grads: _Grads) -> _Grads:
        # A second derivative comes here without passing the output.
        grad_output, self.grad_output = self.grad_output, None
        if grad_output is not None:
            for hook in self.after:
                grads = _checked(hook(self.module, grads, grad_output), grads)
        return grads


def _run_pre_hooks(module: Module, args: Any, kwargs: Any) -> tuple[Any, Any]:
    for key, hook in [*_hooks.global_forward_pre_hooks.items(), *module._forward_pre_hooks.items()]:
        if key not in module._forward_pre_hooks_with_kwargs:
            changed = hook(module, args)
            if changed is not None:
                args = changed if isinstance(changed, tuple) else (changed,)
        elif (changed := hook(module, args, kwargs)) is not None:
            if not isinstance(changed, tuple) or len(changed) != 2:
                raise RuntimeError(
                    "a forward pre-hook with kwargs must return None or (args, kwargs)"
                )
            args, kwargs = changed
    return args, kwargs


def _run_hook(
    module: Module, key: int, hook: _hooks.Hook, args: Any, kwargs: Any, output: Any
) -> Any:
    if key in module._forward_hooks_with_kwargs or key in _hooks.global_with_kwargs:
        changed = hook(module, args, kwargs, output)
    else:
        changed = hook(module, args, output)
    return output if changed is None else changed


def _forward_hooks(module: Module) -> list[tuple[int, _hooks.Hook]]:
    return [*_hooks.global_forward_hooks.items(), *module._forward_hooks.items()]


def _call(module: Module, args: Any, kwargs: Any, done: list[int]) -> Any:
    """It adds the key of each forward hook to `done` as it starts that."""
    args, kwargs = _run_pre_hooks(module, args, kwargs)
    before = [*_hooks.global_backward_pre_hooks.values(), *module._backward_pre_hooks.values()]
    after = [*_hooks.global_backward_hooks.values(), *module._backward_hooks.values()]
    backward = None
    if (before or after) and ct.is_grad_enabled():
        backward = _BackwardHooks(module, before, after)
        args = backward.watch_inputs(args)
    if module.bprop is None:
        output = module.forward(*args, **kwargs)
    else:
        output = call_with_bprop(module, module.bprop, args, kwargs)
    for key, hook in _forward_hooks(module):
        done.append(key)
        output = _run_hook(module, key, hook, args, kwargs, output)
    return output if backward is None else backward.watch_output(output)


def call_with_hooks(module: Module, /, *args: Any, **kwargs: Any) -> Any:
    """What `Module.__call__` does for a module that may have hooks."""
    done: list[int] = []
    if not (module._forward_hooks_always_called or _hooks.global_always_called):
        return _call(module, args, kwargs, done)
    try:
        return _call(module, args, kwargs, done)
    except Exception:
        for key, hook in _forward_hooks(module):
            is_due = (
                key in module._forward_hooks_always_called or key in _hooks.global_always_called
            )
            if is_due and key not in done:
                _run_hook(module, key, hook, args, kwargs, None)
        raise
