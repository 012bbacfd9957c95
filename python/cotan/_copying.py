"""Copying and pickling tensors."""

from __future__ import annotations

from typing import Any, TypeVar

from cotan import _C
from cotan._C import Tensor
from cotan._dtypes import dtype
from cotan._methods import tensor_method

AnyTensor = TypeVar("AnyTensor", bound=Tensor)


@tensor_method
def __copy__(self: AnyTensor) -> AnyTensor:
    twin = Tensor._make_subclass(type(self), self, self.requires_grad)
    vars(twin).update(vars(self))
    return twin


def _copied_view(tensor: Tensor, memo: dict[Any, Any]) -> Tensor:
    # Tensors that share memory still do so in the copy. The entry keeps the address in use.
    storage = tensor._whole_storage()
    key = (storage.data_ptr(), storage.numel(), storage.dtype, storage.device)
    if key not in memo:
        memo[key] = (storage.clone(), storage)
    copied: Tensor = memo[key][0]
    return copied.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


@tensor_method
def __deepcopy__(self: AnyTensor, memo: dict[Any, Any]) -> AnyTensor:
    import copy  # here, to keep `import cotan` quick

    if not self.is_leaf:
        raise RuntimeError("deepcopy: the tensor has history; only a leaf can be copied")
    data = self.detach().clone() if _C.is_tracing() else _copied_view(self, memo)
    twin = memo[id(self)] = Tensor._make_subclass(type(self), data, self.requires_grad)
    if self.grad is not None:
        twin.grad = copy.deepcopy(self.grad.detach(), memo)
    vars(twin).update(copy.deepcopy(vars(self), memo))
    return twin


@tensor_method
def __reduce__(self: Tensor) -> tuple[Any, ...]:
    from cotan._pickling import reduced  # here, to keep `import cotan` quick

    return reduced(self)


def rebuild(
    cls: type[Tensor], data: bytes, element: dtype, shape: tuple[int, ...], requires_grad: bool
) -> Tensor:
    """Unpickles elements. Pickles name this function, so it keeps its name and its arguments."""
    return Tensor._make_subclass(cls, _C.copy_bytes(data, element).view(shape), requires_grad)
