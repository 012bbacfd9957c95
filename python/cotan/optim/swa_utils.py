"""Averages of a model's weights over the course of training."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import cotan as ct
from cotan import Tensor
from cotan.nn import Module
from cotan.optim.lr_scheduler._base import LRScheduler, Rate
from cotan.optim.optimizer import Optimizer

__all__ = [
    "SWALR",
    "AveragedModel",
    "get_ema_avg_fn",
    "get_ema_multi_avg_fn",
    "get_swa_avg_fn",
    "get_swa_multi_avg_fn",
    "update_bn",
]

# Each takes the average, the new value, and the number of values in the average.
Average = Callable[[Tensor, Tensor, Tensor], Tensor]
MultiAverage = Callable[[Sequence[Tensor], Sequence[Tensor], Tensor], None]


def get_swa_avg_fn() -> Average:
    """An `avg_fn` that weights all values alike."""
    return lambda average, value, count: average + (value - average) / (count + 1)


def get_ema_avg_fn(decay: float = 0.999) -> Average:
    """An `avg_fn` that keeps the share `decay` of the average."""
    if not 0 <= decay <= 1:
        raise ValueError(f"the decay must be between 0 and 1, not {decay}")
    return lambda average, value, count: average + (value - average) * (1 - decay)


def _in_place(average_of: Average) -> MultiAverage:
    def update(averages: Sequence[Tensor], values: Sequence[Tensor], count: Tensor) -> None:
        with ct.no_grad():
            for average, value in zip(averages, values):
                average.copy_(average_of(average, value, count))

    return update


def get_swa_multi_avg_fn() -> MultiAverage:
    """`get_swa_avg_fn` as a `multi_avg_fn`."""
    return _in_place(get_swa_avg_fn())


def get_ema_multi_avg_fn(decay: float = 0.999) -> MultiAverage:
    """`get_ema_avg_fn` as a `multi_avg_fn`."""
    return _in_place(get_ema_avg_fn(decay))


def _copy_each(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    for target, source in zip(targets, sources):
        target.copy_(source)


class AveragedModel(Module):
    """A copy of a model, as `module`, whose parameters are an average of the model's.

    Args:
        model: what to copy.
        device: where to keep the copy.
        avg_fn: gives a tensor's new average, from the old one, the model's tensor and `n_averaged`.
            By default all updates count alike.
        multi_avg_fn: instead, changes a list of averages in place, given a list of the model's.
        use_buffers: average the buffers too, rather than copy them.
    """

    n_averaged: Tensor

    def __init__(
        self,
        model: Module,
        device: Any = None,
        avg_fn: Average | None = None,
        multi_avg_fn: MultiAverage | None = None,
        use_buffers: bool = False,
    ) -> None:
        if avg_fn is not None and multi_avg_fn is not None:
            raise ValueError("AveragedModel: give avg_fn or multi_avg_fn, not both")
        super().__init__()
        self.module = copy.deepcopy(model)
        if device is not None:
            self.module.to(device)
        self.register_buffer("n_averaged", ct.tensor(0, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    def update_parameters(self, model: Module) -> None:
        """Adds the model's present parameters to the average."""
        own, given = ([*net.parameters(), *net.buffers()] for net in (self.module, model))
        if [tensor.shape for tensor in own] != [tensor.shape for tensor in given]:
            raise ValueError("AveragedModel: the model's tensors do not have the average's shapes")
        averaged = len(own) if self.use_buffers else len(list(model.parameters()))
        own, given = ([tensor.detach() for tensor in each] for each in (own, given))
        if self.n_averaged == 0:
            _copy_each(own[:averaged], given[:averaged])
        elif averaged:
            update = self.multi_avg_fn or _in_place(self.avg_fn or get_swa_avg_fn())
            update(own[:averaged], given[:averaged], self.n_averaged)
        _copy_each(own[averaged:], given[averaged:])
        self.n_averaged.add_(1)


def update_bn(loader: Iterable[Any], model: Module, device: Any = None) -> None:
    """Sets the statistics of each batch norm to their mean over the batches of `loader`.

    Of a batch that is a list or a tuple, the model gets the first entry.
    """
    from cotan.nn.modules.batchnorm import _BatchNorm

    momenta = {norm: norm.momentum for norm in model.modules() if isinstance(norm, _BatchNorm)}
    if not momenta:
        return
    modes = {module: module.training for module in model.modules()}
    try:
        model.train()
        for norm in momenta:
            norm.reset_running_stats()
            norm.momentum = None
        with ct.no_grad():
            for batch in loader:
                inputs = batch[0] if isinstance(batch, list | tuple) else batch
                model(inputs if device is None else inputs.to(device))
    finally:
        for norm, momentum in momenta.items():
            norm.momentum = momentum
        for module, mode in modes.items():
            module.training = mode


class SWALR(LRScheduler):
    """Takes the rate to `swa_lr` in `anneal_epochs` steps, along a "cos" or "linear" curve."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | Sequence[float],
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        self._require(
            anneal_strategy in ("cos", "linear"),
            f"anneal_strategy must be 'cos' or 'linear', not {anneal_strategy!r}",
        )
        self._require(
            isinstance(anneal_epochs, int) and anneal_epochs >= 0,
            f"anneal_epochs must be an int of at least 0, not {anneal_epochs!r}",
        )
        for group, rate in zip(optimizer.param_groups, self._per_group("swa_lr", swa_lr)):
            group["swa_lr"] = rate
        self._anneal_strategy, self.anneal_epochs = anneal_strategy, anneal_epochs
        super().__init__(optimizer, last_epoch)

    def _gap(self, step: int) -> float:
        """The share of the way to `swa_lr` that is left."""
        done = min(max(step, 0) / self.anneal_epochs, 1) if self.anneal_epochs else 1
        return (1 + math.cos(math.pi * done)) / 2 if self._anneal_strategy == "cos" else 1 - done

    def get_lr(self) -> list[Rate]:
        now, before = self._gap(self._step_count - 1), self._gap(self._step_count - 2)
        change = now / before if before else 0
        return [
            goal + (rate - goal) * change
            for rate, goal in zip(self._rates(), self._rates("swa_lr"))
        ]
