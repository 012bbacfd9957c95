"""Wrappers that spread a module over devices or processes."""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from cotan._C import Tensor, call_untraced, is_grad_enabled
from cotan._C import _distributed as native
from cotan._errors import ArgumentError
from cotan._nested import leaves, map_leaves, with_leaves
from cotan.nn.modules.module import Module
from cotan.nn.parameter import Parameter, is_lazy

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


class _Coverage:
    """The parameters that a wrapper averages. It notices when the network gains others."""

    def __init__(self, params: Sequence[Tensor]) -> None:
        self.params = set(params)
        self._tables: list[dict[str, Any]] = []
        self._members: list[Any] = []

    def _present(self) -> list[Any]:
        return list(itertools.chain.from_iterable(map(dict.values, self._tables)))

    def check(self, wrapper: Module) -> None:
        # Comparing the modules' own tables is far cheaper than walking the network.
        present, known = self._present(), self._members
        if known and len(present) == len(known) and all(map(operator.is_, present, known)):
            return
        new = {name: each for name, each in wrapper.named_parameters() if each not in self.params}
        for name, param in new.items():
            if isinstance(param, Parameter) and param.requires_grad:
                raise RuntimeError(
                    f"DistributedDataParallel: parameter {name!r} was added or replaced after the "
                    "network was wrapped, so it would not be averaged; wrap the network again"
                )
        modules = () if new else wrapper.modules()  # a frozen one may yet be trained
        self._tables = [
            table for each in modules for table in (each._own_parameters, each._own_modules)
        ]
        self._members = self._present()


def _buffers_of(reference: Callable[[], Module | None]) -> list[Tensor]:
    wrapper = reference()
    return [] if wrapper is None else list(wrapper.buffers())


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
        find_unused_parameters: give every float output a history, even beside others that have
            one. It is needed only if the loss may, on some rank, use none of those others.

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
        self.find_unused_parameters = find_unused_parameters
        self._coverage = _Coverage(params)
        self._device = params[0].device if self.device_ids and params else None
        self._handle = native.new_parallel(
            self.process_group._handle,
            params,
            buffers,
            self.broadcast_buffers,
            init_sync,
            int((25 if bucket_cap_mb is None else bucket_cap_mb) * 2**20),
        )
        # A module may assign new buffers at any time.
        native.follow_buffers(self._handle, functools.partial(_buffers_of, weakref.ref(self)))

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
        call_untraced(functools.partial(self._coverage.check, self))
        return _tied(self._handle, output, self.find_unused_parameters)


def _map_tensors(function: Callable[[Tensor], Tensor], nest: Any) -> Any:
    """As `map_leaves`, but it also looks into dataclasses."""

    def visit(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return function(leaf)
        if not hasattr(type(leaf), "__dataclass_fields__"):
            return leaf
        import copy  # here, to keep `import cotan` quick

        twin = copy.copy(leaf)
        for name in _field_names(leaf):
            object.__setattr__(twin, name, _map_tensors(function, getattr(leaf, name)))
        return twin

    return map_leaves(visit, nest)


def _field_names(value: Any) -> list[str]:
    names = getattr(type(value), "__dataclass_fields__", ())
    return [name for name in names if name in getattr(value, "__dict__", names)]


def _tensors_in(nest: Any) -> list[Tensor]:
    found = []
    for leaf in leaves(nest):
        if isinstance(leaf, Tensor):
            found.append(leaf)
        else:
            found += [
                each for name in _field_names(leaf) for each in _tensors_in(getattr(leaf, name))
            ]
    return found


def _tied(handle: object, output: Any, ties_all: bool) -> Any:
    """A rank that has used no parameter must still take part in the backward pass."""
    tensors = _tensors_in(output)
    # Beside an output with a history, one without is most likely detached on purpose.
    ties_all = ties_all or not any(tensor.requires_grad for tensor in tensors)
    tied = [
        native.tie_output(handle, tensor)
        if (tensor.is_floating_point() if ties_all else tensor.requires_grad)
        else tensor
        for tensor in tensors
    ]
    if all(map(operator.is_, tied, tensors)):
        return output
    remaining = iter(tied)
    return _map_tensors(lambda _: next(remaining), output)
