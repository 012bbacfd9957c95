"""Modules as functions of their parameters and buffers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from cotan._C import Tensor, ops
from cotan._errors import ArgumentError
from cotan.nn import Module

State = Mapping[str, Tensor]


def _merged(given: State | Sequence[State]) -> dict[str, Tensor]:
    merged: dict[str, Tensor] = {}
    for state in (given,) if isinstance(given, Mapping) else given:
        if repeated := sorted(merged.keys() & state.keys()):
            raise ArgumentError(f"functional_call: {repeated} are given more than once")
        merged.update(state)
    for name, tensor in merged.items():
        if not isinstance(tensor, Tensor | None):
            raise TypeError(f"functional_call: {name!r} is a {type(tensor).__name__}, not a Tensor")
    return merged


def _named_tensors(module: Module) -> dict[str, Tensor]:
    return {
        **dict(module.named_parameters(remove_duplicate=False)),
        **dict(module.named_buffers(remove_duplicate=False)),
    }


def _with_ties(own: dict[str, Tensor], given: dict[str, Tensor]) -> dict[str, Tensor]:
    """A tensor that the module has under several names is replaced under all."""
    replacements: dict[int, Tensor] = {}
    for name in given.keys() & own.keys():
        if replacements.setdefault(id(own[name]), given[name]) is not given[name]:
            raise ArgumentError(
                f"functional_call: {name!r} is tied to a tensor that was given another value; "
                "pass tie_weights=False"
            )
    return given | {name: replacements[id(x)] for name, x in own.items() if id(x) in replacements}


def _places(module: Module, names: State) -> Iterator[tuple[Any, str, str]]:
    """For each name that the module has: the dict that holds it, its key there, and the name."""
    for name in names:
        path, _, key = name.rpartition(".")
        owner = module.get_submodule(path)
        for holder in (owner._parameters, owner._buffers, vars(owner)):
            if key in holder:
                yield holder, key, name
                break


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: State | Sequence[State],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Calls the module with these tensors in place of its own, which it has again afterwards.

    With ``strict``, the names must be exactly those of its parameters and buffers.
    """
    own, given = _named_tensors(module), _merged(parameter_and_buffer_dicts)
    if tie_weights:
        given = _with_ties(own, given)
    if strict and own.keys() != given.keys():
        raise ArgumentError(
            f"functional_call: {sorted(own.keys() - given.keys())} are missing, and "
            f"{sorted(given.keys() - own.keys())} are unexpected"
        )
    places = list(_places(module, given))
    originals = [holder[key] for holder, key, _ in places]
    positional = () if args is None else args if isinstance(args, tuple) else (args,)
    try:
        for holder, key, name in places:
            holder[key] = given[name]
        return module(*positional, **(kwargs or {}))
    finally:
        for (holder, key, _), original in zip(places, originals):
            holder[key] = original


def stack_module_state(models: Sequence[Module]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """``(parameters, buffers)`` of modules of one kind, stacked as new leaves for ``vmap``."""
    if len({(type(model), model.training) for model in models}) != 1:
        raise ArgumentError("stack_module_state: needs some modules, of one class and in one mode")

    def stacked(states: Sequence[State]) -> dict[str, Tensor]:
        return {
            name: ops.stack([state[name] for state in states])
            .detach()
            .requires_grad_(first.requires_grad)
            for name, first in states[0].items()
        }

    return (
        stacked([dict(model.named_parameters()) for model in models]),
        stacked([dict(model.named_buffers()) for model in models]),
    )
