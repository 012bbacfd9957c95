"""Reading the arguments that layers and their functions share."""

from __future__ import annotations

import inspect
import operator
import warnings
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast

from cotan import Tensor

if TYPE_CHECKING:
    from cotan.nn.modules.module import Module

AnyModule = TypeVar("AnyModule", bound="Module")
Sizes = int | Sequence[int]
OutputSize = int | Sequence[int | None]
Reduction = Literal["none", "mean", "sum"]


def per_axis(caller: str, name: str, value: Sizes, axes: int) -> tuple[int, ...]:
    """A size for each spatial axis, from as many or from one."""
    is_several = isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0
    items: list[Any] = list(cast(Sequence[int], value)) if is_several else [value]
    if len(items) not in (1, axes):
        counts = "one number" if axes == 1 else f"one number or {axes}"
        raise ValueError(f"{caller}: {name} must be {counts}, not {value!r}")
    return tuple(map(operator.index, items * (axes // len(items))))


def refuse(caller: str, **given: object) -> None:
    """Fails if any of these arguments, which PyTorch has and Cotan lacks, is switched on."""
    for name, value in given.items():
        if value is not None and value is not False:
            raise NotImplementedError(f"{caller}: Cotan does not implement {name}={value!r}")


def reduction_from(size_average: bool | None, reduce: bool | None, reduction: str) -> Reduction:
    """A loss's reduction. The two older flags win if either is given."""
    if size_average is None and reduce is None:
        return reduction  # type: ignore[return-value]  # the op refuses any other
    if reduce is not None and not reduce:
        return "none"
    return "mean" if size_average is None or size_average else "sum"


def warn_of_broadcast(caller: str, input: Tensor, target: Tensor) -> None:
    """Says that a loss compared tensors of two shapes, such as [n, 1] with [n]."""
    # Modules and tracing put any number of Cotan's own frames between here and the user's line.
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("cotan."):
        level, frame = level + 1, frame.f_back
    warnings.warn(
        f"{caller}: the input is {list(input.shape)} but the target is {list(target.shape)}, "
        "so they were broadcast, which is seldom what is meant",
        stacklevel=level,
    )


def check_named_padding(caller: str, padding: str, stride: Sequence[int]) -> None:
    """Fails unless a convolution with this stride can have the padding of this name."""
    if padding not in ("same", "valid"):
        raise ValueError(f"{caller}: padding must be 'same', 'valid' or numbers, not {padding!r}")
    if padding == "same" and set(stride) != {1}:
        raise ValueError(f"{caller}: padding='same' needs a stride of 1, not {stride}")
