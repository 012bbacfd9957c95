"""Tensors that share memory. A file has each one's own values, and notes where it lay."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from cotan._C import Tensor, ops
from cotan.serialization._nodes import LoadError, Stored


def _span(shape: Sequence[int], strides: Sequence[int]) -> int:
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def _has_distinct_elements(tensor: Tensor) -> bool:
    reach = 0
    for stride, size in sorted(zip(tensor.stride(), tensor.shape)):
        if size > 1 and stride <= reach:
            return False
        reach += (size - 1) * stride
    return tensor.numel() > 0


def _overlapping_runs(tensors: dict[str, Tensor]) -> Iterator[dict[str, Tensor]]:
    places = sorted(
        (tensor.dtype.name, tensor.data_ptr(), name)
        for name, tensor in tensors.items()
        if _has_distinct_elements(tensor)
    )
    run: dict[str, Tensor] = {}
    end = ("", 0)
    for dtype, address, name in places:
        tensor = tensors[name]
        if run and (dtype, address) >= end:
            yield run
            run = {}
        run[name] = tensor
        end = max(end, (dtype, address + _span(tensor.shape, tensor.stride()) * tensor.itemsize))
    if run:
        yield run


def _is_permuted(tensor: Tensor) -> bool:
    return not tensor.is_contiguous() and _span(tensor.shape, tensor.stride()) == tensor.numel()


def placements(tensors: dict[str, Tensor]) -> dict[str, dict[str, Any]]:
    """What to note of the tensors that overlap another, or whose axes are in another order."""
    order = {name: number for number, name in enumerate(tensors)}
    notes = {}
    for run in _overlapping_runs(tensors):
        lowest = next(iter(run.values()))
        if len(run) == 1 and not _is_permuted(lowest):
            continue
        memory = min(order[name] for name in run)  # so that no address affects the file
        for name, tensor in run.items():
            offset = (tensor.data_ptr() - lowest.data_ptr()) // tensor.itemsize
            notes[name] = {"memory": memory, "offset": offset, "strides": list(tensor.stride())}
    return notes


class Memory:
    """What some tensors of a file share. All are placed before any is read."""

    def __init__(self) -> None:
        self._size = 0
        self._elements: Tensor | None = None

    def place(self, stored: Stored, offset: int, strides: list[int]) -> Stored:
        self._size = max(self._size, offset + _span(stored.shape, strides))

        def read(device: str = "cpu") -> Tensor:
            values = stored.read()
            if self._elements is None:
                self._elements = ops.empty(self._size, dtype=values.dtype, device=device)
            if self._elements.dtype is not values.dtype:
                raise LoadError("the file is damaged: tensors of two dtypes share memory")
            return self._elements.as_strided(values.shape, strides, offset).detach().copy_(values)

        return Stored(stored.dtype, stored.shape, read)
