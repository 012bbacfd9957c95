"""Collectives on tensors. With `async_op` each returns a `Work`, and else it waits.

A `src` or `dst` is a rank of the default group. On a process that is not in `group`, they do
nothing.
"""

from __future__ import annotations

import enum
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import cotan as ct
from cotan import Tensor
from cotan._C import _distributed as native
from cotan._errors import ArgumentError
from cotan.distributed._groups import ProcessGroup, resolve

if TYPE_CHECKING:
    from datetime import timedelta


class ReduceOp(enum.Enum):
    """How a collective combines values."""

    SUM, AVG, PRODUCT, MIN, MAX = range(5)


class Work:
    """A collective that is under way. Leave its tensors alone until it is done."""

    __module__ = "cotan.distributed"

    def __init__(self, handle: object, copies: Sequence[tuple[Tensor, Tensor]] = ()) -> None:
        self._handle, self._copies = handle, copies

    def wait(self, timeout: timedelta | None = None) -> bool:
        """Waits for it, and raises if it failed.

        It also raises after a `timeout` other than 0. The collective then stays under way.
        """
        if timeout:
            seconds, start = timeout.total_seconds(), time.monotonic()
            while not native.is_done(self._handle):
                if time.monotonic() - start > seconds:
                    raise RuntimeError(f"wait: timed out after {seconds:g} seconds")
                time.sleep(0)
        native.wait(self._handle)
        copies, self._copies = self._copies, ()
        for target, source in copies:
            target.detach().copy_(source.view(target.shape))
        return True

    def is_completed(self) -> bool:
        """Helps it along, without waiting. It raises if it failed."""
        return native.is_done(self._handle) and self.wait()


def _ended(work: Work, async_op: bool) -> Work | None:
    if async_op:
        return work
    work.wait()
    return None


def _number_of(caller: str, op: ReduceOp) -> int:
    if not isinstance(op, ReduceOp):
        raise TypeError(f"{caller}: 'op' must be a ReduceOp, not {type(op).__name__}")
    return op.value


def all_reduce(
    tensor: Tensor,
    op: ReduceOp = ReduceOp.SUM,
    group: ProcessGroup | None = None,
    async_op: bool = False,
) -> Work | None:
    """Combines the tensor over the ranks, in place. Half types are combined in float32."""
    if (found := resolve("all_reduce", group)) is None:
        return None
    number = _number_of("all_reduce", op)
    return _ended(Work(native.all_reduce(found._handle, tensor, number)), async_op)


def reduce(
    tensor: Tensor,
    dst: int,
    op: ReduceOp = ReduceOp.SUM,
    group: ProcessGroup | None = None,
    async_op: bool = False,
) -> Work | None:
    """As `all_reduce`, but only the tensor of rank `dst` changes."""
    if (found := resolve("reduce", group)) is None:
        return None
    is_target = found._place_of("reduce", dst) == found.rank()
    return all_reduce(tensor if is_target else tensor.detach().clone(), op, found, async_op)


def broadcast(
    tensor: Tensor,
    src: int | None = None,
    group: ProcessGroup | None = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Work | None:
    """Gives the tensor, in place, its values on rank `src`, or on the group's `group_src`."""
    if (found := resolve("broadcast", group)) is None:
        return None
    if src is not None and group_src is None:
        root = found._place_of("broadcast", src)
    elif src is None and group_src is not None:
        root = group_src
    else:
        raise ArgumentError("broadcast: give either src or group_src")
    return _ended(Work(native.broadcast(found._handle, tensor, root)), async_op)


def all_gather_into_tensor(
    output_tensor: Tensor,
    input_tensor: Tensor,
    group: ProcessGroup | None = None,
    async_op: bool = False,
) -> Work | None:
    """Fills the output with the ranks' inputs, stacked or joined along the first axis."""
    if (found := resolve("all_gather_into_tensor", group)) is None:
        return None
    return _ended(Work(native.all_gather(found._handle, output_tensor, input_tensor)), async_op)


def _gather(
    caller: str, targets: Sequence[Tensor] | None, tensor: Tensor, group: ProcessGroup
) -> Work:
    if targets is not None and (
        len(targets) != group.size()
        or any(each.numel() != tensor.numel() or each.dtype != tensor.dtype for each in targets)
    ):
        raise ArgumentError(
            f"{caller}: the list needs {group.size()} tensors, each with the size and dtype of "
            f"this rank's: {list(tensor.shape)}, {tensor.dtype}"
        )
    rows = ct.empty(group.size(), tensor.numel(), dtype=tensor.dtype, device="cpu")
    return Work(native.all_gather(group._handle, rows, tensor), list(zip(targets or (), rows)))


def all_gather(
    tensor_list: Sequence[Tensor],
    tensor: Tensor,
    group: ProcessGroup | None = None,
    async_op: bool = False,
) -> Work | None:
    """Copies each rank's tensor into its entry of the list. They all have one size."""
    if (found := resolve("all_gather", group)) is None:
        return None
    return _ended(_gather("all_gather", tensor_list, tensor, found), async_op)


def gather(
    tensor: Tensor,
    gather_list: Sequence[Tensor] | None = None,
    dst: int = 0,
    group: ProcessGroup | None = None,
    async_op: bool = False,
) -> Work | None:
    """As `all_gather`, but only rank `dst` has a list."""
    if (found := resolve("gather", group)) is None:
        return None
    is_target = found._place_of("gather", dst) == found.rank()
    targets = gather_list or () if is_target else None
    return _ended(_gather("gather", targets, tensor, found), async_op)


def barrier(
    group: ProcessGroup | None = None, async_op: bool = False, device_ids: object = None
) -> Work | None:
    """Waits until all ranks have come here."""
    if (found := resolve("barrier", group)) is None:
        return None
    return _ended(Work(native.barrier(found._handle)), async_op)
