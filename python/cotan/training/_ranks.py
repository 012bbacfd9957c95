"""What the processes of a data-parallel run have to agree on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import cotan as ct
from cotan import Tensor, distributed
from cotan.distributed._objects import gathered, shared
from cotan.nn import Module
from cotan.nn.parallel import DistributedDataParallel

_Value = TypeVar("_Value")


def wrappers_in(net: Module) -> list[DistributedDataParallel]:
    return [each for each in net.modules() if isinstance(each, DistributedDataParallel)]


class Ranks:
    """Those that train `net`. Without a `DistributedDataParallel` in it, that is this one alone."""

    def __init__(self, net: Module) -> None:
        group = next((each.process_group for each in wrappers_in(net)), None)
        self._group = group if group and group.size() > 1 else None
        self.rank, self.size = (group.rank(), group.size()) if group else (0, 1)

    def sums(self, values: Sequence[float]) -> Sequence[float]:
        if self._group is None:
            return values
        tensor = ct.tensor(values, dtype=ct.float64, device="cpu")
        distributed.all_reduce(tensor, group=self._group)
        totals: list[float] = tensor.tolist()
        return totals

    def means(self, values: list[float], samples: int) -> tuple[list[float], int]:
        """Of values that are each a mean over some samples, and the count of all the samples."""
        if self._group is None:
            return values, samples
        count, *totals = self.sums([samples, *(value * samples for value in values)])
        return [total / count for total in totals], int(count)

    def any(self, truth: bool) -> bool:
        return self.sums([truth])[0] > 0

    def each(self, value: _Value) -> list[_Value]:
        return [value] if self._group is None else gathered(value, self._group)

    def share(self, tensors: Iterable[Tensor]) -> None:
        """Gives them rank 0's values."""
        for tensor in tensors if self._group else ():
            distributed.broadcast(tensor.detach(), group=self._group, group_src=0)

    def average_gradients(self, params: Sequence[Tensor]) -> None:
        """As a wrapper does: a rank without a gradient counts as zero, unless all are without."""
        if self._group is None or not params:
            return
        for param, users in zip(params, self.sums([each.grad is not None for each in params])):
            if users:
                grad = ct.zeros_like(param) if param.grad is None else param.grad.clone()
                distributed.all_reduce(grad, distributed.ReduceOp.AVG, self._group)
                param.grad = grad

    def on_first(self, function: Callable[[], _Value]) -> _Value:
        """Calls it on rank 0 alone. All ranks get its result, or its exception."""
        if self._group is None:
            return function()
        result: Any = None
        failure: Exception | None = None
        try:
            result = function() if self.rank == 0 else None
        except Exception as error:
            failure = error
        result, failure = shared((result, failure), self._group._ranks[0], self._group)
        if failure is not None:
            raise failure
        value: _Value = result
        return value
