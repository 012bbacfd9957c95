"""Wrappers that spread a module over devices or processes."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from cotan._C import Tensor, is_grad_enabled, is_tracing
from cotan._C import _distributed as native
from cotan._errors import ArgumentError
from cotan._nested import leaves, with_leaves
from cotan.nn.modules.module import Module
from cotan.nn.parameter import is_lazy

if TYPE_CHECKING:
    from cotan.distributed import ProcessGroup

__all__ = ["DataParallel", "DistributedDataParallel"]


class DataParallel(Module):
    """Calls ``module``, on the one device that it is on. Its keys start with "module."."""

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[object] | None = None,
        output_device: object = None,
        dim: int = 0,
    ) -> None:
        super().__init__()
        self.module = module
        self.device_ids: list[int] = []

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return self.module(*inputs, **kwargs)


class _NoSync(contextlib.ContextDecorator):
    def __init__(self, handle: object) -> None:
        self._handle = handle

    def __enter__(self) -> None:
        self._before = native.syncs(self._handle)
        native.set_sync(self._handle, False)

    def __exit__(self, *exception: object) -> None:
        native.set_sync(self._handle, self._before)


class DistributedDataParallel(Module):
    """Calls ``module``, and averages its gradients over the ranks. Its keys start with "module.".

    All ranks start from rank 0's parameters and buffers. While the wrapper exists, each
    ``backward()`` that reaches the parameters is a collective, unless it runs under `no_sync`. A
    rank that did not use a parameter counts as zero, and if none did, ``.grad`` stays None.

    Args:
        device_ids: at most one device, to which tensor inputs are moved.
        broadcast_buffers: give the buffers rank 0's values after each averaging, unless False.
        init_sync: False if all ranks have the same values already.
        bucket_cap_mb: gradients are sent once this many MiB are ready; by default 25.

    PyTorch's other arguments tune what needs no setting here, and are ignored.
    """

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[Any] | None = None,
        output_device: object = None,
        dim: int = 0,
        broadcast_buffers: bool | None = None,
        init_sync: bool = True,
        process_group: ProcessGroup | None = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        check_reduction: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
    ) -> None:
        from cotan.distributed._groups import resolve

        super().__init__()
        name = "DistributedDataParallel"
        if (group := resolve(name, process_group)) is None:
            raise ArgumentError(f"{name}: this process is not in the group")
        if device_ids is not None and len(device_ids) > 1:
            raise ArgumentError(f"{name}: a process has one device, not {list(device_ids)}")
        if bucket_cap_mb is not None and not bucket_cap_mb >= 0:
            raise ArgumentError(f"{name}: bucket_cap_mb must be 0 or more, not {bucket_cap_mb}")
        if any(map(is_lazy, module.parameters())):
            raise ArgumentError(f"{name}: a lazy layer has no parameters yet; call the module once")
        self.module, self.process_group = module, group
        self.device_ids = list(device_ids) if device_ids else None
        self.broadcast_buffers = broadcast_buffers is None or broadcast_buffers
        params, buffers = list(self.module.parameters()), list(self.module.buffers())
        self._follows_buffers = self.broadcast_buffers and bool(buffers)
        self._device = params[0].device if self.device_ids and params else None
        self._handle = native.new_parallel(
            self.process_group._handle,
            params,
            buffers,
            self.broadcast_buffers,
            init_sync,
            int((25 if bucket_cap_mb is None else bucket_cap_mb) * 2**20),
        )

    def __getstate__(self) -> dict[str, Any]:
        raise TypeError("a DistributedDataParallel cannot be copied or saved; use its .module")

    @property
    def require_backward_grad_sync(self) -> bool:
        """Whether backward passes average. `no_sync` sets it."""
        return native.syncs(self._handle)

    @require_backward_grad_sync.setter
    def require_backward_grad_sync(self, syncs: bool) -> None:
        native.set_sync(self._handle, syncs)

    def no_sync(self) -> contextlib.AbstractContextManager[None]:
        """Within it, gradients add up locally. The next pass outside averages the sums."""
        return _NoSync(self._handle)

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        if self._device is not None:
            given = inputs, kwargs
            moved = [tensor.to(self._device) for tensor in leaves(given, Tensor)]
            inputs, kwargs = with_leaves(given, Tensor, moved)
        output = self.module(*inputs, **kwargs)
        if not is_grad_enabled():
            return output
        if self._follows_buffers and not is_tracing():  # a module may assign new ones
            native.set_buffers(self._handle, self.module.buffers())
        return _tied(self._handle, output)


def _tied(handle: object, output: Any) -> Any:
    """A rank that has used no parameter must still take part in the backward pass."""
    tensors = leaves(output, Tensor)
    has_history = any(tensor.requires_grad for tensor in tensors)
    tied = [
        native.tie_output(handle, tensor)
        if (tensor.requires_grad if has_history else tensor.is_floating_point())
        else tensor
        for tensor in tensors
    ]
    return output if all(map(operator.is_, tied, tensors)) else with_leaves(output, Tensor, tied)
