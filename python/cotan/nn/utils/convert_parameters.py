"""A model's parameters as one vector."""

from __future__ import annotations

from collections.abc import Iterable

import cotan as ct
from cotan import Tensor

__all__ = ["parameters_to_vector", "vector_to_parameters"]


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """All of their elements, in order."""
    return ct.cat([param.reshape(-1) for param in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """The reverse: each parameter becomes a view of its part of `vec`."""
    params = list(parameters)
    sizes = [param.numel() for param in params]
    if vec.dim() != 1 or len(vec) < sum(sizes):
        raise ct.ShapeError(
            f"vector_to_parameters: the parameters have {sum(sizes)} elements, "
            f"but the vector is {list(vec.shape)}"
        )
    for param, part in zip(params, vec.detach()[: sum(sizes)].split(sizes)):
        param.data = part.view_as(param)
