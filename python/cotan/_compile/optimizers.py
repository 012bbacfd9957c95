"""Tracing the optimizers whose update runs in C, so that their settings are inputs of the graph.

Schedulers change only those settings, so their steps run as Python after the graph.
"""

from __future__ import annotations

from typing import Any

from cotan import _C
from cotan._C import Tensor
from cotan._compile import operators, places
from cotan._compile.trace import Trace, current
from cotan._compile.values import MISSING, is_traced_value
from cotan._compile.writes import Change
from cotan._errors import CompileError
from cotan._nested import leaves, map_leaves


def _groups(trace: Trace, optimizer: Any) -> list[dict[str, Any]]:
    """The groups, with guards on their parameters but not on their settings."""
    groups = list(operators.iterate(places.attribute(optimizer, "param_groups")))
    for group in groups:
        for param in operators.iterate(places.item(group, "params")):
            trace.reads.pin(param)
    return groups


def guard_method(trace: Trace, name: str, optimizer: Any) -> None:
    """Guards what one of the methods of Cotan's optimizers will read."""
    if name in ("zero_grad", "step"):
        _groups(trace, optimizer)
        places.attribute(optimizer, "_hooks")  # the first hook replaces `step`
    elif name == "_step_with_hooks":
        places.attribute(optimizer, "_plain_step")
        hooks = places.attribute(optimizer, "_hooks")
        for occasion in operators.iterate(hooks):
            operators.iterate(places.item(hooks, occasion))
    elif name in ("add_param_group", "load_state_dict") and trace.reads.slot_of(optimizer):
        raise CompileError(f"a compiled function cannot call {name}; do that outside")
    else:
        trace.reads.use(optimizer)


def _settings(trace: Trace, optimizer: Any, group: dict[str, Any]) -> tuple[dict[str, Any], Any]:
    """The group to give to the step, and its settings as a tensor, or None for constants."""
    kind, defaults = optimizer._kind, optimizer.defaults
    trace.reads.check_current(group)
    slot = trace.reads.known.get(id(group))
    rate: Any = group.get("lr")
    is_dynamic = isinstance(rate, Tensor) or is_traced_value(rate)
    if slot is not None and not is_dynamic and trace.writes.original(slot) is group:
        settings = _C.group_settings(kind, group)
        trace.reads.require(slot, _C.CHECK_SETTINGS, settings)
        return group, settings[0]
    for key in group:
        setting = places.item(group, key)
        operators.use(setting)
        if key in defaults and key != "lr" and any(map(is_traced_value, leaves(setting))):
            raise CompileError(
                f"the optimizer's {key} is fixed in a graph, so it cannot be a number that comes "
                "from a tensor; only lr can. Set it between calls"
            )
    if not is_dynamic:
        return group, None
    group = group | {"lr": 0.0}
    tensor = _C.group_settings(kind, group)[0].clone()
    tensor[_C.SETTING_LR] = rate.detach().reshape(()) if isinstance(rate, Tensor) else rate
    return group, tensor


def step(optimizer: Any) -> None:
    trace, kind = current(), optimizer._kind
    groups = _groups(trace, optimizer)
    state = places.attribute(optimizer, "state")
    params = [trace.reads.pin(param) for group in groups for param in group["params"]]
    prepared = [_settings(trace, optimizer, group) for group in groups]
    birth = trace.optimizer_births.get(id(optimizer), 0)
    if not birth:
        before = {param: dict(state[param]) for param in params if param in state}
    _C.optimizer_step(kind, [p[0] for p in prepared], state, [p[1] for p in prepared], birth)
    if birth:
        return
    for param in params:
        if param in state and len(state[param]) > len(before.get(param, ())):
            trace.new_state.append(_restoring(state, param, before.get(param)))
        # The guards come after the step, so that they expect the state that it has made.
        entries = places.find_item(trace, state, param) if param in state else MISSING
        for name in () if entries is MISSING else list(entries):
            places.find_item(trace, entries, name)


def _restoring(state: dict[Any, Any], param: Tensor, entries: dict[str, Any] | None) -> Any:
    def restore() -> None:
        if entries is None:
            state.pop(param, None)
            return
        for name in state[param].keys() - entries.keys():
            del state[param][name]

    return restore


def step_scheduler(method: Any, scheduler: Any, /, *args: Any, **kwargs: Any) -> None:
    trace, optimizer = current(), scheduler.optimizer
    slot, groups = trace.reads.known.get(id(scheduler)), optimizer.param_groups
    has_tensor = any(isinstance(group["lr"], Tensor) for group in groups)
    if slot is None or has_tensor or not trace.repeats_changes:
        scheduler._refuse_tracing()
        return
    trace.check_may_change(scheduler)
    changed = [scheduler]
    for each in changed:
        changed += vars(each).get("_schedulers", ())
    trace.reads.outdated |= {id(each): each for each in (*changed, optimizer, *groups)}
    given = map_leaves(_number_now, (args, kwargs))

    def again(scheduler: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        method(scheduler, *args, **kwargs)

    trace.writes.changes.append(Change(slot, again, given, lambda: True))


def _number_now(value: Any) -> Any:
    return value.item() if isinstance(value, Tensor) else value
