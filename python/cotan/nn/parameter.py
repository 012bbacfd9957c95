"""Tensors that a module registers when they are assigned to one of its attributes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self, TypeGuard

import cotan as ct
from cotan import Tensor, _static

__all__ = ["Buffer", "Parameter", "UninitializedBuffer", "UninitializedParameter"]


class Parameter(Tensor):
    """A tensor that is trained. It shares the memory of `data`, and has none of its history."""

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        if _static.is_building():
            raise ct.CompileError(
                "a Parameter that is made inside program_guard would start afresh at each run; "
                "make it, or its module, before the guard"
            )
        data = _data_for(cls, data)
        if requires_grad and data.is_sparse:
            raise NotImplementedError(
                "Parameter: a sparse tensor cannot be trained, but its values can"
            )
        return Tensor._make_subclass(cls, data, requires_grad)

    def __deepcopy__(self, memo: dict[Any, Any]) -> Self:
        twin = super().__deepcopy__(memo)
        twin.grad = None  # a copy of a model starts without gradients
        return twin

    def __repr__(self) -> str:
        return "Parameter containing:\n" + super().__repr__()


class Buffer(Tensor):
    """A module's state that is not trained. Unless `persistent`, `state_dict` leaves it out."""

    persistent: bool

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Self:
        data = _data_for(cls, data)
        member = Tensor._make_subclass(cls, data, data.requires_grad)
        member.persistent = persistent
        return member


class UninitializedTensorMixin(Tensor):
    """A tensor of a lazy module, which is empty until it is given a shape."""

    cls_to_become: type[Tensor]

    def materialize(
        self,
        shape: Sequence[int],
        device: ct.device | str | None = None,
        dtype: ct.dtype | None = None,
    ) -> None:
        """Gives it memory for `shape`, with no values yet, and makes it an ordinary member."""
        self.data = ct.empty(
            shape, device=self.device if device is None else device, dtype=dtype or self.dtype
        )
        self.__class__ = self.cls_to_become  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class UninitializedParameter(UninitializedTensorMixin, Parameter):
    """A `Parameter` whose shape is not yet known."""

    cls_to_become = Parameter

    def __new__(
        cls,
        requires_grad: bool = True,
        device: ct.device | str | None = None,
        dtype: ct.dtype | None = None,
    ) -> Self:
        return super().__new__(cls, ct.empty(0, device=device, dtype=dtype), requires_grad)


class UninitializedBuffer(UninitializedTensorMixin, Buffer):
    """A `Buffer` whose shape is not yet known."""

    cls_to_become = Buffer

    def __new__(
        cls,
        requires_grad: bool = False,
        device: ct.device | str | None = None,
        dtype: ct.dtype | None = None,
        persistent: bool = True,
    ) -> Self:
        data = ct.empty(0, device=device, dtype=dtype, requires_grad=requires_grad)
        return super().__new__(cls, data, persistent=persistent)


def is_lazy(param: object) -> TypeGuard[UninitializedTensorMixin]:
    """Whether it is a parameter or a buffer whose shape is not yet known."""
    return isinstance(param, UninitializedTensorMixin)


def _data_for(cls: type, data: object) -> Tensor:
    if data is None:
        return ct.empty(0)
    if not isinstance(data, Tensor):
        raise TypeError(f"{cls.__name__}: data must be a tensor, not {type(data).__name__}")
    return data
