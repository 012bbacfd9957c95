"""Reading and changing attributes, items, globals and closure cells from traced code."""

from __future__ import annotations

import builtins
import collections
import functools
from collections.abc import Callable
from types import BuiltinMethodType, CellType, MethodType, MethodWrapperType, ModuleType
from typing import Any

from cotan import _C
from cotan._C import Tensor
from cotan._compile import calls, layers, operators, values
from cotan._compile.origins import is_user_class, is_user_function
from cotan._compile.reads import SEQUENCES, Slot
from cotan._compile.trace import Trace, current
from cotan._compile.values import MISSING, SCALARS, class_attribute, is_traced_value
from cotan._compile.writes import Access


def _own_attribute(owner: Any, name: str) -> Any:
    if type(owner) is CellType:
        return values.cell_value(owner)
    if hasattr(class_attribute(type(owner), name), "__set__") or not hasattr(owner, "__dict__"):
        return getattr(owner, name, MISSING)
    return vars(owner).get(name, MISSING)


def _past_users_code(name: str) -> Callable[..., None]:
    """A special method as the nearest library class defines it, which is where a store ends up."""

    def call(owner: Any, *args: Any) -> None:
        methods = (vars(cls)[name] for cls in type(owner).__mro__ if name in vars(cls))
        next(method for method in methods if not is_user_function(method))(owner, *args)

    return call


ATTRIBUTE = Access(
    _C.LOAD_ATTRIBUTE,
    _own_attribute,
    _past_users_code("__setattr__"),
    _past_users_code("__delattr__"),
)
_SET_ITEM, _DELETE_ITEM = _past_users_code("__setitem__"), _past_users_code("__delitem__")
ITEM = Access(_C.LOAD_ITEM, lambda d, key: dict.get(d, key, MISSING), _SET_ITEM, _DELETE_ITEM)
_INDEX = Access(_C.LOAD_INDEX, list.__getitem__, _SET_ITEM, _DELETE_ITEM)


def special(owner: Any, name: str) -> Any:
    """The user's own special method of an object, ready to be traced, or None."""
    if not is_user_class(type(owner)):
        return None
    method = class_attribute(type(owner), name)
    return MethodType(calls.callee(method), owner) if is_user_function(method) else None


# ---- Attributes ----


def attribute(owner: Any, name: str) -> Any:
    if type(owner) is Tensor and hasattr(Tensor, name):
        return getattr(owner, name)
    owner = operators.certain(owner)
    if type(owner) in SCALARS or is_traced_value(owner):
        return getattr(owner, name)
    trace = current()
    if isinstance(owner, Tensor) and not hasattr(Tensor, name):
        trace.check_identity(owner)
    if isinstance(owner, ModuleType):
        return _module_attribute(trace, owner, name)
    if type(owner) is super:
        return _inherited_attribute(owner, name)
    defined = class_attribute(type(owner), name)
    if isinstance(defined, property) and is_user_function(defined.fget):
        return calls.callee(defined.fget)(owner)
    if isinstance(defined, functools.cached_property) and name not in vars(owner):
        set_attribute(owner, name, calls.callee(defined.func)(owner))
    is_hidden = not hasattr(defined, "__set__") and name in getattr(owner, "__dict__", ())
    if not is_hidden and (getter := special(defined, "__get__")):
        return getter(owner, type(owner))
    if fallback := special(owner, "__getattr__"):
        value = _guarded_attribute(trace, owner, name, defined, _C.LOAD_OWN_ATTRIBUTE)
        return fallback(name) if value is MISSING else value
    value = _guarded_attribute(trace, owner, name, defined, _C.LOAD_ATTRIBUTE)
    return getattr(owner, name) if value is MISSING else value


def _inherited_attribute(parent: Any, name: str) -> Any:
    order = parent.__self_class__.__mro__
    for cls in order[order.index(parent.__thisclass__) + 1 :]:
        if name in vars(cls):
            defined = vars(cls)[name]
            if isinstance(defined, property) and is_user_function(defined.fget):
                return calls.callee(defined.fget)(parent.__self__)
            return getattr(parent, name) if hasattr(defined, "__get__") else attribute(cls, name)
    return getattr(parent, name)


def _guarded_attribute(trace: Trace, owner: Any, name: str, defined: Any, how: int) -> Any:
    """The attribute or MISSING, for one that none of the user's code computes."""
    if isinstance(owner, Tensor) and hasattr(Tensor, name) and not is_user_function(defined):
        return getattr(owner, name)
    try:
        value = (getattr if how == _C.LOAD_ATTRIBUTE else object.__getattribute__)(owner, name)
    except AttributeError:
        value = MISSING
    reads = trace.reads
    slot = reads.slot_of(owner)
    if slot is None:
        is_inherited = defined is not MISSING and value is defined
        if is_inherited and is_user_class(type(owner)):
            reads.place(reads.constant(type(owner)), how, name, value)
    elif type(value) is MethodType and value is not _own_attribute(owner, name):
        if is_user_function(value.__func__) or values.is_module(owner):
            is_layer = values.is_module(owner) and not is_user_class(type(owner))
            reads.method(slot, name, value.__func__, is_layer)
    elif values.is_plain(value) or value is MISSING or value is getattr(owner, name):
        is_layer = values.is_module(owner) and not is_user_class(type(owner))
        reads.place(slot, how, name, value, is_layer)
    elif not isinstance(value, BuiltinMethodType | MethodWrapperType) and not callable(defined):
        # A library makes this anew at each read, from the rest of the object.
        reads.use(owner)
    return value


def _module_attribute(trace: Trace, module: ModuleType, name: str) -> Any:
    trace.reads.constant(module)
    value = getattr(module, name, MISSING)
    guard_global(trace, vars(module), name)
    return getattr(module, name) if value is MISSING else value


def set_attribute(owner: Any, name: str, value: Any) -> None:
    """With MISSING, it deletes the attribute."""
    owner = operators.certain(owner)
    given = () if value is MISSING else (value,)
    if method := special(owner, "__setattr__" if given else "__delattr__"):
        method(name, *given)
    else:
        store_attribute(owner, name, value)


def store_attribute(owner: Any, name: str, value: Any) -> None:
    """As `set_attribute`, past the user's `__setattr__`."""
    given = () if value is MISSING else (value,)
    defined = class_attribute(type(owner), name)
    if isinstance(defined, property):
        setter = defined.fset if given else defined.fdel
        if is_user_function(setter):
            calls.callee(setter)(owner, *given)
            return
    if method := special(defined, "__set__" if given else "__delete__"):
        method(owner, *given)
    elif isinstance(owner, Tensor) and hasattr(Tensor, name):
        ATTRIBUTE.put(owner, name, operators.certain(value))
    elif isinstance(owner, ModuleType):
        set_global(vars(owner), name, value)
    else:
        store_at(current(), owner, ATTRIBUTE, name, value)


def store_at(trace: Trace, owner: Any, access: Access, key: Any, value: Any) -> None:
    trace.check_may_change(owner)
    slot = trace.reads.slot_of(owner)
    if slot is None:
        access.put(owner, key, value)
    else:
        trace.writes.store(slot, owner, access, key, value)


# ---- Items ----


def item(owner: Any, key: Any) -> Any:
    owner, key = operators.certain(owner), operators.certain(key)
    if method := special(owner, "__getitem__"):
        return method(key)
    return load_item(owner, key)


def has_traced_position(key: Any) -> bool:
    return any(
        is_traced_value(part) or (isinstance(part, Tensor) and part.ndim == 0)
        for part in (key if type(key) is tuple else (key,))
    )


def load_item(owner: Any, key: Any) -> Any:
    """As `item`, past the user's `__getitem__`."""
    trace = current()
    if isinstance(owner, dict) and not is_traced_value(key):
        return _dict_item(trace, owner, key)
    if (is_traced_value(key) or isinstance(key, Tensor)) and not isinstance(owner, Tensor):
        from cotan._compile import selection

        return selection.item_at(owner, key)
    if isinstance(owner, Tensor) and has_traced_position(key):
        from cotan._compile import selection

        return selection.pick(owner, key)
    slot = trace.reads.known.get(id(owner))
    if not isinstance(owner, SEQUENCES):
        if values.is_module(owner):
            trace.reads.members(owner, recurse=False)
        else:
            trace.reads.use(owner)
        trace.reads.use(key)
        return calls.noting_birth(_library_item, (owner, key), {})
    trace.reads.use(key)
    if slot is not None and (index := _stable_index(trace, slot, key)) is not None:
        trace.reads.place(slot, _C.LOAD_INDEX, index, _library_item(owner, index))
    elif slot is not None:
        trace.reads.contents(slot)
    return calls.noting_birth(_library_item, (owner, key), {})


def _library_item(owner: Any, key: Any) -> Any:
    if not is_user_class(type(owner)) or isinstance(owner, type):
        return owner[key]
    methods = (vars(cls).get("__getitem__") for cls in type(owner).__mro__)
    method = next((m for m in methods if m is not None and not is_user_function(m)), None)
    return owner[key] if method is None else method(owner, key)


def _stable_index(trace: Trace, slot: Slot, key: Any) -> int | None:
    """The position from the front, if the item there is a place of its own."""
    count = len(slot.value)
    if type(key) is not int or not -count <= key < count or slot.index in trace.writes.rearranged:
        return None
    if key < 0:
        trace.reads.length(slot)
    return key % count


def find_item(trace: Trace, owner: dict[Any, Any], key: Any) -> Any:
    """A dict's item, or MISSING."""
    key = trace.reads.pin(key)
    value = dict.get(owner, key, MISSING)
    slot = trace.reads.slot_of(owner)
    if slot is not None and slot.index in trace.writes.rearranged:
        trace.reads.contents(slot)
    elif slot is not None:
        trace.reads.place(slot, _C.LOAD_ITEM, key, value)
    return value


def _dict_item(trace: Trace, owner: dict[Any, Any], key: Any) -> Any:
    value = find_item(trace, owner, key)
    if value is not MISSING:
        return value
    if method := special(owner, "__missing__"):
        return method(key)
    if not isinstance(owner, collections.defaultdict) or owner.default_factory is None:
        return dict.__getitem__(owner, key)
    value = calls.callee(owner.default_factory)()
    store_item(owner, key, value)
    return value


def set_item(owner: Any, key: Any, value: Any) -> None:
    """With MISSING, it deletes the item."""
    owner, key = operators.certain(owner), operators.certain(key)
    given = () if value is MISSING else (value,)
    if method := special(owner, "__setitem__" if given else "__delitem__"):
        method(key, *given)
    else:
        store_item(owner, key, value)


def store_item(owner: Any, key: Any, value: Any) -> None:
    """As `set_item`, past the user's `__setitem__`."""
    trace = current()
    if id(owner) in trace.picked:
        write_through(owner, lambda copy: store_item(copy, key, value))
    elif is_members(owner):
        _store_member(trace, owner, key, value)
    elif isinstance(owner, Tensor):
        trace.reads.use((key, value))
        ITEM.put(owner, key, operators.certain(value))
    elif value is MISSING:
        change(owner, "__delitem__", (trace.reads.pin(key),), {})
    elif (place := item_place(trace, owner, key)) is not None:
        store_at(trace, owner, *place, value)
    else:
        if isinstance(key, slice) and isinstance(owner, list):
            value = list(operators.iterate(value))
        change(owner, "__setitem__", (key, value), {})


def is_members(value: Any) -> bool:
    """Whether it is what `module._parameters` and the like give."""
    return type(value).__name__ == "_Members" and values.is_module(value._module)


def _store_member(trace: Trace, members: Any, name: str, value: Any) -> None:
    kind = members._kind
    if value is MISSING or name not in members:
        raise layers.change_refusal()

    def put(module: Any, name: str, value: Any) -> None:
        module._store(kind, name, value)

    access = Access(_C.LOAD_ATTRIBUTE, _own_attribute, put, delattr)
    store_at(trace, members._module, access, name, value)


def write_through(picked: Tensor, write: Callable[[Tensor], Any]) -> Tensor:
    """Writes to what a traced position gave as if it were a view, and gives that part anew."""
    _, source, key = current().picked[id(picked)]
    copy = picked.clone()
    write(copy)
    store_item(source, key, copy)
    return picked if id(source) in current().picked else load_item(source, key)


def item_place(trace: Trace, owner: Any, key: Any) -> tuple[Access, Any] | None:
    if isinstance(owner, dict):
        return ITEM, trace.reads.pin(key)
    slot = trace.reads.known.get(id(owner))
    index = _stable_index(trace, slot, key) if slot and isinstance(owner, list) else None
    if slot is None or index is None:
        return None
    trace.reads.length(slot)
    return _INDEX, index


# These add to a container, or empty it, without reading it.
_BLIND = frozenset({"append", "appendleft", "extend", "extendleft", "add", "update", "clear"})
# These look inside the items and their arguments, as an array's methods do.
_COMPARING = frozenset({"sort", "remove"})


def change(owner: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Calls a method of a library's container that changes it."""
    trace = current()
    slot = trace.reads.slot_of(owner)
    if isinstance(owner, tuple | str) or not hasattr(owner, name):
        raise TypeError(f"a {type(owner).__name__} object does not support this change")
    trace.check_may_change(owner)
    if name in _COMPARING or values.is_array(owner):
        trace.reads.use((owner, args, kwargs))
    if slot is None:
        return getattr(owner, name)(*args, **kwargs)
    if values.is_module(owner):
        raise layers.change_refusal()
    if name not in _BLIND:
        trace.reads.contents(slot)
    return trace.writes.call(slot, name, args, kwargs)


# ---- Variables ----


def guard_global(trace: Trace, names: dict[str, Any], name: str) -> Any:
    value = names.get(name, MISSING)
    slot = trace.reads.place(trace.reads.constant(names), _C.LOAD_ITEM, name, value)
    if slot is not None:
        slot.name = name
    return value


def global_variable(names: dict[str, Any], name: str) -> Any:
    value = guard_global(current(), names, name)
    if value is MISSING:
        value = getattr(builtins, name, MISSING)
    if value is MISSING:
        raise NameError(f"name {name!r} is not defined", name=name)
    return value


def set_global(names: dict[str, Any], name: str, value: Any) -> None:
    trace = current()
    trace.reads.constant(names)
    store_at(trace, names, ITEM, name, value)


def free_variable(cells: dict[str, CellType], name: str) -> Any:
    reads, value = current().reads, values.cell_value(cells[name])
    source = reads.known.get(id(cells[name]))
    if source and (slot := reads.place(source, _C.LOAD_ATTRIBUTE, "cell_contents", value)):
        slot.name = name
    if value is MISSING:
        raise NameError(f"the free variable {name!r} has no value yet", name=name)
    return operators.read(value)
