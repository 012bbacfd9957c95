"""Making a module's parameter or buffer a function of other tensors, computed at each read."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import cotan as ct
from cotan import Tensor
from cotan.nn._arguments import AnyModule
from cotan.nn.modules.container import ModuleDict, ModuleList
from cotan.nn.modules.module import Module
from cotan.nn.parameter import Parameter

__all__ = [
    "ParametrizationList",
    "cached",
    "is_parametrized",
    "register_parametrization",
    "remove_parametrizations",
    "type_before_parametrizations",
]

_caches: list[dict[tuple[Module, str], Tensor]] = []  # one for each open `cached` block


@contextlib.contextmanager
def cached() -> Iterator[None]:
    """Inside this block, each parametrized tensor is computed only once."""
    _caches.append(_caches[-1] if _caches else {})
    try:
        yield
    finally:
        _caches.pop()


def _check_like(value: object, like: Tensor, role: str) -> None:
    if not isinstance(value, Tensor) or (value.shape, value.dtype) != (like.shape, like.dtype):
        found = (
            f"{value.dtype} {list(value.shape)}"
            if isinstance(value, Tensor)
            else type(value).__name__
        )
        raise ValueError(
            f"a parametrization's {role} must give {like.dtype} {list(like.shape)}, not {found}"
        )


def _overwrite(target: Tensor, value: Tensor) -> None:
    """The tensor stays the same object, so that an optimizer keeps it."""
    if value is not target:
        target.data = value.detach().clone()


class ParametrizationList(ModuleList):
    """The parametrizations of one tensor, in order, and what the first of them is given.

    That is `original`, or `original0`, `original1` and so on if its `right_inverse` gives several.
    """

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        if not modules:
            raise ValueError("ParametrizationList needs a module or more")
        super().__init__(modules)
        self.unsafe = unsafe
        before = original.detach()
        with ct.no_grad():
            parts = self._inverted(original, strict=False)
        self.is_tensor = isinstance(parts, Tensor)
        self.ntensors = 1 if self.is_tensor else len(parts)
        for name, part in zip(self._names(), [parts] if self.is_tensor else parts):
            if isinstance(original, Parameter):
                self.register_parameter(name, Parameter(part, original.requires_grad))
            else:
                self.register_buffer(name, part)
        if not unsafe:
            _check_like(self(), before, "forward")
        if self.is_tensor:
            _overwrite(original, parts)
            self.original = original

    def _names(self) -> list[str]:
        return ["original"] if self.is_tensor else [f"original{i}" for i in range(self.ntensors)]

    def _inverted(self, value: Any, strict: bool) -> Any:
        for module in reversed(list(self)):
            if hasattr(module, "right_inverse"):
                with contextlib.suppress(*() if strict else (NotImplementedError,)):
                    value = module.right_inverse(value)
            elif strict:
                raise RuntimeError(f"{type(module).__name__} does not define right_inverse()")
        return value

    def right_inverse(self, value: Tensor) -> None:
        """Sets the originals to ones that give `value`."""
        with ct.no_grad():
            parts = self._inverted(value, strict=True)
        originals = [getattr(self, name) for name in self._names()]
        pairs = list(zip(originals, [parts] if self.is_tensor else parts, strict=True))
        for original, part in pairs:
            _check_like(part, original, "right_inverse")
        for original, part in pairs:
            _overwrite(original, part)

    def forward(self) -> Tensor:
        inputs = [getattr(self, name) for name in self._names()]
        for module in self:
            inputs = [module(*inputs)]
        result: Tensor = inputs[0]
        return result


def _computed(name: str) -> property:
    def read(module: Module) -> Any:
        if not _caches:
            return module.parametrizations[name]()
        if (module, name) not in _caches[-1]:
            _caches[-1][module, name] = module.parametrizations[name]()
        return _caches[-1][module, name]

    def write(module: Module, value: Tensor) -> None:
        module.parametrizations[name].right_inverse(value)

    return property(read, write)


def _new_parametrized(base: type, names: tuple[str, ...]) -> object:
    return object.__new__(_parametrized_class(base, names))


@functools.cache
def _parametrized_class(base: type, names: tuple[str, ...]) -> type:
    """A subclass in which `names` are computed. It never changes, so copies may share it."""

    def reduce(module: Module, protocol: object) -> tuple[Any, ...]:
        return _new_parametrized, (base, names), module.__getstate__()

    members = {"__module__": base.__module__, "__reduce_ex__": reduce, "_plain_class": base}
    return type(
        f"Parametrized{base.__name__}", (base,), members | {name: _computed(name) for name in names}
    )


def _update_class(module: Module) -> None:
    base, names = type_before_parametrizations(module), tuple(module.parametrizations)
    module.__class__ = _parametrized_class(base, names) if names else base
    if not names:
        del module.parametrizations


def type_before_parametrizations(module: Module) -> type:
    """The class that the module was made as."""
    return getattr(module, "_plain_class", type(module))


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether this tensor of the module is parametrized, or with None whether any is."""
    lists = getattr(module, "parametrizations", None)
    if not isinstance(lists, ModuleDict):
        return False
    return len(lists) > 0 if tensor_name is None else tensor_name in lists


def register_parametrization(
    module: AnyModule, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> AnyModule:
    """Makes reading `module.<tensor_name>` give `parametrization(the tensor)`.

    The tensor moves to `module.parametrizations.<tensor_name>.original`. If the parametrization has
    a method `right_inverse`, that gives the original its first value, and serves assignments.
    Unless `unsafe`, the result must keep the tensor's shape and dtype.
    """
    if hasattr(type(module), "_orig_mod"):
        raise ValueError("register_parametrization: the module is compiled; do this before that")
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        if not unsafe:
            value = getattr(module, tensor_name)
            _check_like(parametrization(value), value, "forward")
        module.parametrizations[tensor_name].append(parametrization)
        return module
    original = {**module._own_parameters, **module._own_buffers}.get(tensor_name)
    if original is None:
        raise ValueError(f"{type(module).__name__} has no parameter or buffer {tensor_name!r}")
    chain = ParametrizationList([parametrization], original, unsafe)
    delattr(module, tensor_name)
    if not is_parametrized(module):
        module.parametrizations = ModuleDict()
    module.parametrizations[tensor_name] = chain
    _update_class(module)
    return module


def remove_parametrizations(
    module: AnyModule, tensor_name: str, leave_parametrized: bool = True
) -> AnyModule:
    """Makes the tensor a plain one again: with its present value, or else with the original's."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"{type(module).__name__} has no parametrization of {tensor_name!r}")
    chain = module.parametrizations[tensor_name]
    if chain.is_tensor:
        tensor = chain.original
        if leave_parametrized:
            _overwrite(tensor, chain())
    elif leave_parametrized:
        first, value = chain.original0, chain().detach()
        tensor = Parameter(value, first.requires_grad) if isinstance(first, Parameter) else value
    else:
        raise ValueError(f"{tensor_name!r} has several originals, so it must be left parametrized")
    del module.parametrizations[tensor_name]
    _update_class(module)
    if isinstance(tensor, Parameter):
        module.register_parameter(tensor_name, tensor)
    else:
        module.register_buffer(tensor_name, tensor)
    return module
