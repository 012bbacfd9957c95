"""Tensors that a module registers when they are assigned to one of its attributes."""

from __future__ import annotations

import copy
from typing import Any, Self

import cotan as ct
from cotan import Tensor


class _Member(Tensor):
    """A tensor that keeps its class and its attributes when it is copied or pickled."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin: Self = _restore(type(self), self.detach().clone(), self.requires_grad)
        memo[id(self)] = twin
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return _restore, (type(self), self.detach(), self.requires_grad), vars(self) or None


def _restore(cls: type[Any], data: Tensor, requires_grad: bool) -> Any:
    return Tensor._make_subclass(cls, data, requires_grad)


class Parameter(_Member):
    """A tensor that is trained. It shares the memory of `data`, and has none of its history."""

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        member: Self = _restore(cls, _data_for(cls, data), requires_grad)
        return member

    def __repr__(self) -> str:
        return "Parameter containing:\n" + super().__repr__()


class Buffer(_Member):
    """A module's state that is not trained. Unless `persistent`, `state_dict` leaves it out."""

    persistent: bool

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Self:
        data = _data_for(cls, data)
        member: Self = _restore(cls, data, data.requires_grad)
        member.persistent = persistent
        return member


def _data_for(cls: type, data: object) -> Tensor:
    if data is None:
        return ct.empty(0)
    if not isinstance(data, Tensor):
        raise TypeError(f"{cls.__name__}: data must be a tensor, not {type(data).__name__}")
    return data
