"""Calling a module whose `bprop` method replaces its derivative."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import cotan as ct
from cotan import _C, Tensor
from cotan._nested import leaves, map_leaves, with_leaves

if TYPE_CHECKING:
    from cotan.nn.modules.module import Module


class _Saved:
    """Marks the place of a tensor that the tape holds. Holding an output here would be a cycle."""


def _outline(nest: Any) -> Any:
    return map_leaves(lambda leaf: _Saved() if isinstance(leaf, Tensor) else leaf, nest)


class _Call:
    """What the backward pass needs to know of one call, beside the saved tensors."""

    def __init__(self, module: Module, bprop: Callable[..., Any], inputs: tuple[Any, ...]) -> None:
        self.name = f"{type(module).__name__}.bprop"
        self.bprop = bprop
        self.inputs = _outline(inputs)
        self.output: Any = None
        self.params = {name: p for name, p in module.named_parameters() if p.requires_grad}

    def pull_back(self, saved: tuple[Tensor, ...], douts: tuple[Tensor, ...]) -> list[Any]:
        """Runs `bprop`, and returns a gradient for each input tensor and each parameter."""
        inputs, out = with_leaves((self.inputs, self.output), _Saved, saved)
        grads = _C.traced(self.bprop)(*inputs, out, with_leaves(self.output, _Saved, douts))
        if not isinstance(grads, tuple | list):
            grads = (grads,)
        owners = {f"input {place}": value for place, value in enumerate(inputs)}
        owners.update({f"parameter '{name}'": param for name, param in self.params.items()})
        if len(grads) != len(owners):
            raise ct.ShapeError(
                f"{self.name} returned {len(grads)} gradients, but {len(owners)} are needed: "
                f"{len(inputs)} for the inputs, then {len(self.params)} for the trainable "
                "parameters"
            )
        return [
            checked
            for (label, owner), grad in zip(owners.items(), grads)
            for checked in self._match(label, owner, grad)
        ]

    def _match(self, label: str, owner: Any, grad: Any) -> list[Tensor | None]:
        """The gradients of the tensors in `owner`, from a `grad` that is nested as it is."""
        count = len(leaves(owner, Tensor))
        if grad is None or count == 0:
            return [None] * count
        if isinstance(owner, Tensor):
            if not isinstance(grad, Tensor):
                raise TypeError(
                    f"{self.name} returned a {type(grad).__name__} for {label}, not a tensor"
                )
            if grad.shape != owner.shape:
                raise ct.ShapeError(
                    f"{self.name} returned a gradient of shape {list(grad.shape)} for {label}, "
                    f"which has shape {list(owner.shape)}"
                )
            return [grad.to(owner.dtype) if owner.requires_grad else None]
        if isinstance(owner, dict):
            keys = list(owner)
            fits = isinstance(grad, dict) and grad.keys() == owner.keys()
        else:
            keys = list(range(len(owner)))
            fits = isinstance(grad, tuple | list) and len(grad) == len(owner)
        if not fits:
            raise ct.ShapeError(
                f"{self.name} must return one gradient for each of the {len(owner)} items of "
                f"{label}, in a {type(owner).__name__}"
            )
        return [g for key in keys for g in self._match(f"{label}[{key!r}]", owner[key], grad[key])]


class Bprop(ct.autograd.Function):
    """Its arguments are the call, a function that runs it, the input tensors and the parameters."""

    @staticmethod
    def forward(ctx: Any, call: _Call, run: Callable[[], Any], *tensors: Tensor) -> Any:
        inputs = tensors[: len(tensors) - len(call.params)]
        out = run()
        outputs = leaves(out, Tensor)
        call.output = _outline(out)
        ctx.call = call
        ctx.save_for_backward(*inputs, *outputs)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *douts: Tensor) -> Any:
        return None, None, *ctx.call.pull_back(ctx.saved_tensors, douts)


def _inputs(
    module: Module, bprop: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, ...]:
    """The call's arguments in the order of `forward`, with the defaults that `bprop` asks for."""
    import inspect  # slow to import

    asked = inspect.signature(bprop).parameters.values()
    count = sum(p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in asked) - 2
    if not kwargs and count <= len(args):
        return args
    bound = inspect.signature(module.forward).bind(*args, **kwargs)
    if count != len(args) + len(kwargs):
        bound.apply_defaults()
    return (*bound.args, *bound.kwargs.values())


def call_with_bprop(
    module: Module, bprop: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Returns `module.forward(*args, **kwargs)`, with `bprop` as its derivative."""
    if not ct.is_grad_enabled():
        return _C.traced(module.forward)(*args, **kwargs)
    inputs = _inputs(module, bprop, args, kwargs)
    call = _Call(module, bprop, inputs)
    outputs = Bprop.apply(
        call,
        lambda: _C.traced(module.forward)(*args, **kwargs),
        *leaves(inputs, Tensor),
        *call.params.values(),
    )
    return with_leaves(call.output, _Saved, outputs)
