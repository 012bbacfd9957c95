"""Python's operators and protocols, on the values of traced code."""

from __future__ import annotations

import collections
import contextlib
import operator
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from cotan import _C
from cotan._C import Tensor
from cotan._compile import places, values
from cotan._compile.reads import SEQUENCES
from cotan._compile.trace import PathEnds, current
from cotan._compile.values import MISSING, SCALARS, TracedOptional, Unusable, is_traced_value
from cotan._errors import CompileError

if TYPE_CHECKING:
    from cotan._compile.numbers import Truth

_REFLECTED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_CONTAINERS = (*SEQUENCES, dict)
_DICT_VIEWS: Any = (type({}.values()), type({}.items()))
_DIRECT = SCALARS - {str} | {Tensor}


def is_number(value: Any) -> bool:
    """Whether it is one of Python's real numbers, or a traced one."""
    return value.__class__ in values.NUMBER_KINDS


def read(value: Any) -> Any:
    """The value of a variable that is read."""
    if type(value) is Unusable:
        raise CompileError(value.problem)
    if type(value) is TracedOptional and value.problem is not None:
        return certain(value)
    return value


def certain(value: Any) -> Any:
    """The value to compute with. If some paths have none, a run checks that it has."""
    if type(value) is not TracedOptional:
        return value
    from cotan._compile import regions

    regions.require(
        value.flag,
        value.problem
        or "this value is None on the path that was taken, and something else on others; test it "
        "with `is None` first",
    )
    return value.value


def use(value: Any) -> Any:
    value = certain(value)
    current().reads.use(value)
    return value


def use_if_bound(read: Callable[[], Any]) -> None:
    with contextlib.suppress(NameError, AttributeError):
        use(read())


def made(value: Any) -> Any:
    """Notes a container that traced code has just made."""
    trace = current()
    return trace.note_birth(value) if trace.regions else value


# ---- Arithmetic and comparison ----


def _overloaded(name: str, a: Any, b: Any) -> Any:
    """The result by the user's own special methods, or NotImplemented."""
    name = name.rstrip("_")
    result = NotImplemented
    if method := places.special(a, f"__{name}__"):
        result = method(b)
    elif type(a) not in SCALARS and not isinstance(a, Tensor):
        return result
    if result is NotImplemented and (
        method := places.special(b, f"__{_REFLECTED.get(name, 'r' + name)}__")
    ):
        result = method(a)
    return result


def binary(name: str, a: Any, b: Any) -> Any:
    """`name` is that of a function in the module `operator`."""
    if type(a) in _DIRECT and type(b) in _DIRECT:
        return getattr(operator, name)(a, b)
    if name in ("eq", "ne") and (a is None or b is None) and TracedOptional in (type(a), type(b)):
        return identical(a, b) if name == "eq" else not_identical(a, b)
    a, b = certain(a), certain(b)
    if (result := _overloaded(name, a, b)) is not NotImplemented:
        return result
    if name == "mod" and isinstance(a, str):
        from cotan._compile import effects

        return effects.text_of(operator.mod, a, b)
    result = getattr(operator, name)(use(a), use(b))
    return made(result) if result is not a and result is not b else result


def unary(name: str, value: Any) -> Any:
    value = certain(value)
    method = places.special(value, f"__{name}__")
    return method() if method else getattr(operator, name)(use(value))


def in_place(name: str, target: Any, operand: Any) -> Any:
    target, method_name = certain(target), f"__i{name.rstrip('_')}__"
    if method := places.special(target, method_name):
        result = method(operand)
        if result is not NotImplemented:
            return result
    if id(target) in current().picked:
        return places.write_through(target, lambda copy: in_place(name, copy, operand))
    if isinstance(target, Tensor):
        return getattr(operator, method_name)(target, use(operand))
    if method or is_traced_value(target) or not hasattr(target, method_name):
        return binary(name, target, operand)
    if name == "add" and isinstance(target, list | collections.deque):
        places.change(target, "extend", (list(iterate(operand)),), {})
    else:
        places.change(target, method_name, (use(operand),), {})
    return target


def identical(a: Any, b: Any) -> Truth:
    if is_traced_value(b) and not is_traced_value(a):
        a, b = b, a
    if type(a) is TracedOptional and a is not b:
        return not_(a.flag) if b is None else identical(certain(a), b)
    if is_traced_value(a) and a is not b and a.__class__ is b.__class__:
        if a.__class__ is not bool:
            raise CompileError("`is` cannot compare values that come from tensors; use ==")
        return truth(a == b)
    trace = current()
    if a is not b and type(a) not in SCALARS and type(b) not in SCALARS:
        alike = isinstance(a, type(b)) or isinstance(b, type(a))
        for side in (a, b) if alike else ():
            trace.check_identity(side)
        slots = trace.reads.known.get(id(a)), trace.reads.known.get(id(b))
        if alike and slots[0] and slots[1]:
            trace.reads.keep_apart(slots[0])
    return a is b


def not_identical(a: Any, b: Any) -> Truth:
    return not_(identical(a, b))


def contained(element: Any, container: Any) -> Truth:
    element, container, trace = certain(element), certain(container), current()
    if method := places.special(container, "__contains__"):
        return truth(method(element))
    if isinstance(container, Tensor):
        return truth((container == use(element)).any())
    is_traced = is_traced_value(element)
    if isinstance(container, dict) and not is_traced:
        return places.find_item(trace, container, element) is not MISSING
    if isinstance(container, set | frozenset) and not is_traced:
        return trace.reads.pin(element) in use(container)
    if isinstance(container, (*_CONTAINERS, set, frozenset, range)):
        members = iterate(container)
        is_plain = values.is_plain(element)
        if not (is_plain and (type(container) is range or all(map(values.is_plain, container)))):
            from cotan._compile import selection

            return selection.any_of(m is element or binary("eq", m, element) for m in members)
    return use(element) in use(container)


def not_contained(element: Any, container: Any) -> Truth:
    return not_(contained(element, container))


_TESTS = {
    "is": identical,
    "is not": not_identical,
    "in": contained,
    "not in": not_contained,
}


def compare(name: str, a: Any, b: Any) -> Any:
    return _TESTS[name](a, b) if name in _TESTS else binary(name, a, b)


def chain(a: Any, *links: tuple[str, Callable[[], Any]]) -> Any:
    """`a < b() < c()`, where each link has a comparison and its right side."""
    (name, right), *rest = links
    b = right()
    result = compare(name, a, b)
    return and_(result, lambda: chain(b, *rest)) if rest else result


# ---- Truth ----


def truth(value: Any) -> Truth:
    """A bool, or a traced one."""
    if type(value) in SCALARS:
        return bool(value)
    if type(value) is TracedOptional:
        return truth(choose(value.flag, lambda: truth(value.value), lambda: False))
    if method := places.special(value, "__bool__"):
        return truth(method())
    is_tensor = isinstance(value, Tensor) and value.numel() == 1 and not _C.has_values(value)
    if is_tensor or (is_traced_value(value) and is_number(value)):
        from cotan._compile import numbers

        return numbers.truth_of(value)
    if not isinstance(value, Tensor) and not hasattr(type(value), "__bool__"):
        return not hasattr(type(value), "__len__") or truth(length(value))
    return bool(use(value))


def known_truth(value: Any) -> bool:
    """For a condition that has to stay Python's."""
    result = truth(value)
    if type(result) is not bool:
        raise CompileError(
            "a condition on a tensor cannot decide what a comprehension or a generator gives, or "
            "stand in a function that leaves a `finally` block by a jump; use `where`, or a loop "
            "with variables"
        )
    return result


def not_(value: Any) -> Truth:
    result = truth(value)
    return not result if type(result) is bool else result ^ True


def choose(condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    decided = truth(condition)
    if type(decided) is bool:
        return if_true() if decided else if_false()
    from cotan._compile import regions

    return read(regions.branch(decided, if_true, if_false))


def and_(first: Any, second: Callable[[], Any]) -> Any:
    return choose(first, second, lambda: first)


def or_(first: Any, second: Callable[[], Any]) -> Any:
    return choose(first, lambda: certain(first), second)


def both(first: Any, second: Callable[[], Any]) -> Any:
    """`and`, where only the truth of the result matters."""
    return choose(first, lambda: truth(second()), lambda: False)


def either(first: Any, second: Callable[[], Any]) -> Any:
    return choose(first, lambda: True, lambda: truth(second()))


# ---- Containers ----


def length(value: Any) -> Any:
    value, reads = certain(value), current().reads
    if method := places.special(value, "__len__"):
        return method()
    if not isinstance(value, _CONTAINERS):
        reads.use(value)
    elif (slot := reads.known.get(id(value))) is not None:
        # Whether a store adds an item depends on the keys.
        is_changed = current().writes.original(slot) is not value
        (reads.contents if is_changed else reads.length)(slot)
    return len(value)


def iterate(value: Any, depth: int = 0) -> Any:
    """Something to iterate over. `depth` levels of its items are unpacked too."""
    value, trace = certain(value), current()
    if method := places.special(value, "__iter__"):
        return _advancing(method())
    if isinstance(value, _DICT_VIEWS) and id(value) not in trace.reads.known:
        # Making the view has guarded its dict. What is in the items is guarded when it is read.
        for pair in value if depth else ():
            if isinstance(pair, _CONTAINERS):
                iterate(pair, depth - 1)
        return value
    if not isinstance(value, _CONTAINERS):
        if isinstance(value, Iterator):
            trace.reads.use(value)
            trace.check_may_change(value)
        return use(value)
    if (slot := trace.reads.known.get(id(value))) is not None:
        trace.reads.contents(slot)
    for part in value if depth else ():
        if isinstance(part, _CONTAINERS):
            iterate(part, depth - 1)
    return value


def _advancing(iterator: Any) -> Any:
    method = places.special(iterator, "__next__")
    return iter(method, MISSING) if method else iterator


# ---- Exceptions ----


def raising(error: Any = MISSING) -> Any:
    """Marks what a `raise` statement is about to raise."""
    error = sys.exception() if error is MISSING else certain(error)
    if isinstance(error, type) and issubclass(error, BaseException):
        error = error()
    current().raised = error
    return error


def handling() -> None:
    """Begins an `except` block, which must not catch what only tracing raises."""
    error = sys.exception()
    if isinstance(error, CompileError | PathEnds):
        raise error
    if isinstance(error, TypeError | AttributeError) and "Traced" in str(error):
        raise error


@contextlib.contextmanager
def trying(caught: Callable[[], tuple[Any, ...]]) -> Iterator[None]:
    """Surrounds the body of a `try` whose handlers take the classes that `caught` gives."""

    def catches(error: BaseException) -> bool:
        return isinstance(error, caught())

    catchers = current().catchers
    catchers.append(catches)
    try:
        yield
    finally:
        catchers.remove(catches)


class _Managing:
    def __init__(self, enter: Callable[[], Any], leave: Callable[..., Any]) -> None:
        self._enter, self._leave = enter, leave

    def __enter__(self) -> Any:
        return self._enter()

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> bool:
        is_handled = known_truth(self._leave(kind, error, traceback))
        return is_handled and not isinstance(error, CompileError | PathEnds)


def managing(manager: Any) -> Any:
    """The context manager of a `with` statement."""
    manager = certain(manager)
    if isinstance(manager, contextlib.suppress):
        watching = trying(lambda: vars(manager)["_exceptions"])

        def leave(*raised: Any) -> Any:
            watching.__exit__(None, None, None)
            return manager.__exit__(*raised)

        return _Managing(watching.__enter__, leave)
    if not (hasattr(type(manager), "__enter__") and hasattr(type(manager), "__exit__")):
        return manager
    for name in getattr(type(manager), "_guarded_attributes", ()):
        places.attribute(manager, name)
    enter, exit = (places.special(manager, name) for name in ("__enter__", "__exit__"))
    return _Managing(enter or manager.__enter__, exit or manager.__exit__)
