"""Layers that take their number of input features from the first input that they see."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import cotan as ct
from cotan import Tensor
from cotan.nn.modules.module import Module
from cotan.nn.parameter import UninitializedBuffer, UninitializedParameter, is_lazy

__all__ = ["LazyModuleMixin"]


def _initialize(module: LazyModuleMixin, args: Any, kwargs: Any) -> None:
    name = type(module).__name__
    if ct._C.is_tracing():
        raise ct.CompileError(f"{name} has no sizes yet; call it once before compiling")
    module.initialize_parameters(*args, **kwargs)
    if module.has_uninitialized_params():
        raise RuntimeError(f"{name}: initialize_parameters left some tensors without a shape")
    for handle in vars(module).pop("_lazy_handles"):
        handle.remove()
    if module.cls_to_become is not None:
        module.__class__ = module.cls_to_become


def _take_shapes(
    module: LazyModuleMixin, state: Mapping[str, Any], prefix: str, *rest: Any
) -> None:
    for name, tensor in module._saved_tensors():
        value = state.get(prefix + name)
        if is_lazy(tensor) and isinstance(value, Tensor) and not is_lazy(value):
            tensor.materialize(value.shape)


class LazyModuleMixin(Module):
    """The first base of a module that has uninitialized tensors until its first call or load.

    That call first passes its arguments to `initialize_parameters`, which must `materialize` them.
    The module's class then becomes `cls_to_become`, if that is set.
    """

    cls_to_become: type[Any] | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._lazy_handles = [
            self.register_forward_pre_hook(_initialize, with_kwargs=True),
            self.register_load_state_dict_pre_hook(_take_shapes),
        ]

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> None:
        """Gives the uninitialized tensors their shapes and values. Define it in a subclass."""
        raise NotImplementedError(f"{type(self).__name__} does not define initialize_parameters()")

    def has_uninitialized_params(self) -> bool:
        """Whether any of its own parameters or buffers still lacks a shape."""
        return any(map(is_lazy, (*self._own_parameters.values(), *self._own_buffers.values())))


class _LazyLayer(LazyModuleMixin):
    """One of Cotan's layers, built for no features. A subclass says which shapes it needs."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for name, tensor in list(self._saved_tensors()):
            if name in self._own_parameters:
                setattr(self, name, UninitializedParameter(dtype=tensor.dtype))
            elif tensor.dim() > 0:
                setattr(self, name, UninitializedBuffer(dtype=tensor.dtype))

    def _adopt_sizes(self, input: Tensor) -> Mapping[str, tuple[int, ...]]:
        """Sets the number of features from the input, and gives each tensor's shape."""
        raise NotImplementedError

    def initialize_parameters(self, input: Tensor, *args: Any, **kwargs: Any) -> None:
        shapes = self._adopt_sizes(input)
        if self.has_uninitialized_params():
            for name, tensor in self._saved_tensors():
                if is_lazy(tensor):
                    tensor.materialize(shapes[name])
            self.reset_parameters()

    def reset_parameters(self) -> None:
        """Does nothing until the layer has its sizes."""
        if not self.has_uninitialized_params():
            super().reset_parameters()  # type: ignore[misc]
