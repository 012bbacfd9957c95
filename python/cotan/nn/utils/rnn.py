"""Batches of sequences that differ in length: as lists, padded, or packed for recurrent layers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import cotan as ct
from cotan import Tensor
from cotan._C import is_tracing

__all__ = [
    "PackedSequence",
    "invert_permutation",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
    "unpack_sequence",
    "unpad_sequence",
]


class _Packed(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


def _conversion(name: str) -> Any:
    def convert(self: PackedSequence, *args: Any, **kwargs: Any) -> PackedSequence:
        data = getattr(self.data, name)(*args, **kwargs)
        if data is self.data:
            return self
        orders = (None if each is None else each.to(data.device) for each in self[2:])
        return type(self)(data, self.batch_sizes, *orders)

    convert.__name__, convert.__doc__ = name, f"Applies `Tensor.{name}` to the data."
    return convert


class PackedSequence(_Packed):
    """Sequences with no padding, longest first. `pack_padded_sequence` makes one.

    `data` has the first element of each, then the second of each that has one, and so on.
    `batch_sizes` counts each step's elements. The indices lead to and from the original order.
    """

    __slots__ = ()

    def __new__(
        cls,
        data: Any,
        batch_sizes: Tensor | None = None,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> Self:
        if batch_sizes is None:
            if not isinstance(data, list | tuple) or len(data) != 2:
                raise TypeError("PackedSequence needs both data and batch_sizes")
            data, batch_sizes = data
        if unsorted_indices is None:
            unsorted_indices = invert_permutation(sorted_indices)
        return tuple.__new__(cls, (data, batch_sizes, sorted_indices, unsorted_indices))

    to = _conversion("to")
    cpu = _conversion("cpu")
    cuda = _conversion("cuda")
    pin_memory = _conversion("pin_memory")
    double = _conversion("double")
    float = _conversion("float")
    half = _conversion("half")
    long = _conversion("long")
    int = _conversion("int")
    short = _conversion("short")
    char = _conversion("char")
    byte = _conversion("byte")

    @property
    def is_cuda(self) -> bool:
        """Whether the data is on a GPU."""
        return bool(self.data.is_cuda)


def invert_permutation(permutation: Tensor | None) -> Tensor | None:
    """The order that undoes this one."""
    return None if permutation is None else permutation.argsort()


def _below(counts: Tensor, size: int) -> Tensor:
    """Bools, [counts, size], of which each row starts with its count of true ones."""
    return ct.arange(size, device=counts.device) < counts.unsqueeze(1)


def pack_padded_sequence(
    input: Tensor,
    lengths: Tensor | Sequence[int],
    batch_first: bool = False,
    enforce_sorted: bool = True,
) -> PackedSequence:
    """Packs [steps, batch, ...]. With `enforce_sorted`, the longest sequences must come first."""
    if is_tracing():
        raise ct.CompileError(
            "the lengths of a PackedSequence decide its shape, which a graph fixes; "
            "pass the padded tensor instead"
        )
    name, lengths = "pack_padded_sequence", ct.as_tensor(lengths, dtype=ct.int64, device="cpu")
    padded = input.transpose(0, 1) if batch_first else input
    if padded.dim() < 2 or lengths.shape != padded.shape[1:2] or padded.numel() == 0:
        raise ct.ShapeError(
            f"{name}: the input must have elements, and a length for each sequence, but the input "
            f"is {list(input.shape)} and the lengths are {list(lengths.shape)}"
        )
    descending, order = lengths.sort(descending=True, stable=True)
    steps, shortest = int(descending[0]), int(descending[-1])
    if shortest < 1 or steps > len(padded):
        raise ct.ArgumentError(
            f"{name}: lengths must be from 1 to the input's {len(padded)} steps, "
            f"but one is {shortest if shortest < 1 else steps}"
        )
    if enforce_sorted and not ct.equal(descending, lengths):
        raise ct.ArgumentError(
            f"{name}: the lengths must be sorted, longest first; or pass enforce_sorted=False"
        )
    is_present = _below(descending, steps).T
    step, place = is_present.nonzero().unbind(1)
    data = padded[step.to(input.device), order[place].to(input.device)]
    # As in PyTorch, the counts stay on the CPU and the order goes with the data.
    kept_order = None if enforce_sorted else order.to(input.device)
    return PackedSequence(data, is_present.sum(1), kept_order)


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The sequences as [steps, batch, ...], in their original order, and their lengths."""
    data, batch_sizes, order, inverse = sequence
    steps, batch = len(batch_sizes), int(batch_sizes[0])
    if total_length is not None and total_length < steps:
        raise ValueError(
            f"pad_packed_sequence: total_length is {total_length}, but a sequence has {steps} steps"
        )
    is_present = _below(batch_sizes, batch)
    step, place = is_present.nonzero().to(data.device).unbind(1)
    place = place if order is None else order[place]
    steps = steps if total_length is None else total_length
    shape = (batch, steps) if batch_first else (steps, batch)
    padded = data.new_full((*shape, *data.shape[1:]), padding_value)
    padded[(place, step) if batch_first else (step, place)] = data
    lengths = is_present.sum(0)
    return padded, lengths if inverse is None else lengths[inverse.cpu()]


def pad_sequence(
    sequences: Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Pads tensors of [any length, ...] to the longest, and stacks them as [steps, batch, ...]."""
    if padding_side not in ("left", "right"):
        raise ct.ArgumentError(f"pad_sequence: padding_side is left or right, not {padding_side!r}")
    given = list(sequences)
    if not given:
        raise ct.ArgumentError("pad_sequence: there are no sequences")
    filler = given[0].new_full((max(map(len, given)), *given[0].shape[1:]), padding_value)
    order = 1 if padding_side == "right" else -1
    padded = [ct.cat([x.to(filler.dtype), filler[len(x) :]][::order]) for x in given]
    return ct.stack(padded, 0 if batch_first else 1)


def unpad_sequence(
    padded_sequences: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False
) -> list[Tensor]:
    """Undoes `pad_sequence`."""
    sequences = padded_sequences.unbind(0 if batch_first else 1)
    counts = ct.as_tensor(lengths, dtype=ct.int64, device="cpu").tolist()
    return [x[:count].clone() for x, count in zip(sequences, counts, strict=True)]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Packs tensors of [any length, ...]. With `enforce_sorted`, the longest must come first."""
    lengths = [len(x) for x in sequences]
    return pack_padded_sequence(pad_sequence(sequences), lengths, enforce_sorted=enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """Undoes `pack_sequence`."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
