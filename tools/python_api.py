"""Walks the public Python API, for its record and for its reference.

A module is public if no part of its name starts with an underscore, and its public names are those
in its `__all__`. A class adds its members that have no underscore, and Python's protocols.
"""

import ast
import functools
import importlib
import inspect
import pkgutil
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple

import cotan
from cotan import _C

# Classes that programs get from calls, and never name. Each stands under a name in brackets.
RETURNED = {
    "compiled function": "cotan._compile.function:CompiledFunction",
    "compiled module": "cotan._compile.module:_Compiled",
    "device properties": "cotan.cuda._properties:Properties",
    "grad_fn": "cotan.autograd._history:Node",
    "graph": "cotan._compile.function:Graph",
    "hook handle": "cotan.autograd._history:HookHandle",
    "incompatible keys": "cotan.nn._loading:IncompatibleKeys",
    "least squares": "cotan.linalg:_LeastSquares",
    "profile entries": "cotan.profiler:_Entries",
    "profile entry": "cotan.profiler:_Entry",
    "program entry": "cotan._program.loaded:Entry",
    "program mismatches": "cotan._program.loaded:Mismatches",
    "worker info": "cotan.utils.data._utils.worker:WorkerInfo",
}
# Public classes whose instances only Cotan makes, so that their constructors are private.
MADE_BY_COTAN = {
    "cotan.Program",
    "cotan.TypedStorage",
    "cotan.autograd.function.FunctionCtx",
    "cotan.distributed.ProcessGroup",
    "cotan.distributed.Work",
    "cotan.layout",
    "cotan.memory_format",
    "cotan.training.Run",
}
# Special methods that Python or a decorator calls for its own ends.
MACHINERY = {
    f"__{name}__"
    for name in (  # noqa: SIM905
        "class_getitem del delattr dir getattr getattribute getnewargs getstate init init_subclass "
        "new post_init reduce reduce_ex replace repr setattr setstate str subclasshook annotate "
        "annotate_func buffer release_buffer"
    ).split()
}
REGISTERS = ("register_buffer", "register_parameter")
ATTRIBUTE = object()  # stands for what only instances have


class Name(NamedTuple):
    owner: str
    name: str
    value: Any
    home: str  # the full name under which this value is described

    @property
    def full(self) -> str:
        return f"{self.owner}.{self.name}"

    @property
    def has_public_constructor(self) -> bool:
        return not self.name.startswith("[") and self.full not in MADE_BY_COTAN


class Default:
    """Prints a default value in the same way on every machine, and as valid Python."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __repr__(self) -> str:
        value = self.value
        if inspect.isroutine(value) or inspect.isclass(value):
            return str(value.__name__).strip("<>").replace("lambda", "...")
        if hasattr(type(value), "__members__"):  # of an enum
            return f"{type(value).__name__}.{value.name}"
        return "..." if repr(value).startswith("<") or value is ... else repr(value)


def is_ours(value: Any) -> bool:
    return str(getattr(value, "__module__", "")).partition(".")[0] == "cotan"


def modules() -> list[ModuleType]:
    found = (each.name for each in pkgutil.walk_packages(cotan.__path__, "cotan."))
    return [cotan, *(importlib.import_module(name) for name in sorted(found) if "._" not in name)]


def exported(module: ModuleType) -> Iterator[tuple[str, Any]]:
    listed = set(module.__all__)
    if module is cotan:  # it finds the in-place forms on demand
        listed |= {f"{name}_" for name in _C.function_names if hasattr(_C.ops, f"{name}_")}
    for name in sorted(listed):
        value = getattr(module, name)
        if getattr(value, "__name__", None) != f"{module.__name__}.{name}":  # not a submodule
            yield name, value


def names() -> list[Name]:
    """Of all modules. A function or a class with several is at home under the shortest."""
    found = [(each.__name__, *item) for each in modules() for item in exported(each)]
    found += [("cotan", f"[{name}]", pkgutil.resolve_name(at)) for name, at in RETURNED.items()]
    homes: dict[int, str] = {}
    for owner, name, value in sorted(
        found, key=lambda each: (each[0].count("."), getattr(each[2], "__name__", "") != each[1])
    ):
        if callable(value):
            homes.setdefault(id(value), f"{owner}.{name}")
    return [Name(*each, homes.get(id(each[2]), f"{each[0]}.{each[1]}")) for each in found]


def classes(found: list[Name]) -> dict[type, str]:
    """Cotan's own, with their homes."""
    return {
        each.value: each.home
        for each in found
        if inspect.isclass(each.value) and is_ours(each.value)
    }


@functools.cache
def _classes_in(file: str) -> dict[str, ast.ClassDef]:
    with open(file) as source:
        body = ast.parse(source.read()).body
    return {node.name: node for node in body if isinstance(node, ast.ClassDef)}


def _instance_attributes(cls: type) -> Iterator[str]:
    """Those that the class annotates, or that its methods assign or register."""
    yield from inspect.get_annotations(cls)
    functions = (inspect.unwrap(each) for each in vars(cls).values() if inspect.isfunction(each))
    for file in {each.__code__.co_filename for each in functions if is_ours(each)}:
        definition = _classes_in(file).get(cls.__name__) if file.endswith(".py") else None
        for node in ast.walk(definition) if definition else ():
            match node:
                case ast.Attribute(ast.Name("self"), name, ast.Store()):
                    yield name
                case ast.Call(ast.Attribute(ast.Name("self"), method), [ast.Constant(name), *_]):
                    yield from [name] * (method in REGISTERS)


def members(cls: type, public: dict[type, str]) -> dict[str, Any]:
    """Its own, and those that come from private bases, unless a public base has them too."""
    inherited = {base for each in public.keys() & cls.__mro__[1:] for base in each.__mro__}
    own = [base for base in cls.__mro__ if is_ours(base) and base not in inherited]
    found = {name: ATTRIBUTE for base in own for name in _instance_attributes(base)}
    found |= {
        name: inspect.getattr_static(cls, name)
        for name in {*found, *(name for base in own for name in vars(base))}
        if any(name in vars(base) for base in cls.__mro__)
    }
    return {
        name: value
        for name, value in sorted(found.items())
        if not name.startswith("_")
        or (name.endswith("__") and inspect.isroutine(value) and name not in MACHINERY)
    }


def is_method(member: Any) -> bool:
    return inspect.isroutine(member) and callable(_function_of(member))


def _function_of(member: Any) -> Any:
    return getattr(member, "__func__", member)


def parameters(function: Any, is_member: bool = False, with_spellings: bool = False) -> str:
    """As in `(input, dim=None)`, without annotations or `self`. Empty for a foreign constructor."""
    if inspect.isclass(function):
        makers = (
            vars(base)[name]
            for base in function.__mro__
            for name in ("__init__", "__new__")
            if is_ours(base) and inspect.isfunction(_function_of(vars(base).get(name)))
        )
        maker = next(makers, None)
        if maker is None or hasattr(function, "__members__"):
            return ""
        return parameters(_function_of(maker), True, with_spellings)
    has_self = is_member and not isinstance(function, staticmethod)
    function = _function_of(function) if is_member else function
    listed = list(inspect.signature(function).parameters.values())
    if has_self and listed[0].kind != inspect.Parameter.VAR_POSITIONAL:
        del listed[0]
    has_input = any(each.name == "input" for each in listed)
    listed = [
        each.replace(
            annotation=each.empty,
            default=each.empty if each.default is each.empty else Default(each.default),
        )
        for each in listed
    ]
    listed += [
        inspect.Parameter(other, inspect.Parameter.KEYWORD_ONLY, default=Default(...))
        for other in getattr(function, "_spellings", ())
        if with_spellings and (other != "x" or has_input)
    ]
    return str(inspect.Signature(sorted(listed, key=lambda each: each.kind)))
