"""A network, with what it takes to train and run it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal

import cotan as ct
from cotan._grad_norm import norm_order
from cotan.nn import Module
from cotan.optim import Optimizer, lr_scheduler
from cotan.training import Callback, History, _steps
from cotan.training._callbacks import prepare_to_save
from cotan.training._data import Batches, Means, beside, require_count, size_of
from cotan.training._ranks import Ranks
from cotan.training._reports import progress_bar
from cotan.training._run import Loop, Path, Plan, Run
from cotan.training._steps import Measure

_NAMED_METRICS = {"accuracy": _steps.accuracy, "binary_accuracy": _steps.binary_accuracy}

Metrics = Mapping[str, Measure | str] | Iterable[Measure | str]


def _named_metrics(metrics: Metrics) -> dict[str, Measure]:
    if isinstance(metrics, Mapping):
        pairs = list(metrics.items())
    else:
        listed = [metrics] if isinstance(metrics, str) or callable(metrics) else metrics
        pairs = [
            (
                each if isinstance(each, str) else getattr(each, "__name__", type(each).__name__),
                each,
            )
            for each in listed
        ]
    named: dict[str, Measure] = {}
    for name, metric in pairs:
        function = _NAMED_METRICS.get(metric) if isinstance(metric, str) else metric
        if not callable(function):
            raise ValueError(
                f"Model: the metric {metric!r} is no function, nor one of {list(_NAMED_METRICS)}"
            )
        if name in (*named, "loss", "lr") or name.startswith("val_"):
            raise ValueError(f"Model: the name {name!r} is taken; name the metrics with a dict")
        named[name] = function
    return named


def _schedules_steps(scheduler: Any, interval: str | None, optimizer: Optimizer) -> bool:
    if interval not in (None, "epoch", "step"):
        raise ValueError(f"fit: scheduler_interval must be 'epoch' or 'step', not {interval!r}")
    if scheduler is not None and getattr(scheduler, "optimizer", None) is not optimizer:
        raise ValueError("fit: the scheduler must be one of the model's optimizer")
    if interval is None:
        return isinstance(scheduler, lr_scheduler.OneCycleLR | lr_scheduler.CyclicLR)
    return interval == "step"


def _file_to_resume(resume: bool | Path, checkpoint: Path | None) -> Path | None:
    if not isinstance(resume, bool):
        return resume
    if resume and checkpoint is None:
        raise ValueError("fit: resume=True needs checkpoint=, the file to go on from")
    return checkpoint if resume and checkpoint is not None and os.path.exists(checkpoint) else None


class Model:
    """Trains and runs a network as compiled graphs. It keeps its arguments as attributes.

    Args:
        net: the network.
        loss_fn: called as `loss_fn(net(*inputs), target)`. It gives the batch's mean loss, or
            losses to take the mean of.
        optimizer: needed by `fit` only.
        metrics: functions like `loss_fn`, or "accuracy" or "binary_accuracy". A dict names them.
        compile: False runs op by op, for a network that a graph cannot hold.
    """

    __module__ = "cotan"

    def __init__(
        self,
        net: Module,
        loss_fn: Callable[..., ct.Tensor] | None = None,
        optimizer: Optimizer | None = None,
        *,
        metrics: Metrics = (),
        compile: bool = True,
    ) -> None:
        if not isinstance(net, Module):
            raise TypeError(f"Model: 'net' must be a Module, not {type(net).__name__}")
        self.net = net
        self.loss_fn = loss_fn
        self.optimizer = optimizer
        self.metrics = _named_metrics(metrics)
        self._forward, self._scores, self._gradients = (
            ct.compile(function, disable=not compile)
            for function in (_steps.forward, _steps.scores, _steps.gradients)
        )

    @contextlib.contextmanager
    def _mode(self, training: bool) -> Iterator[None]:
        """A net that is in training already keeps the parts that were put in eval mode."""
        roots = [each for each in (self.net, self.loss_fn) if isinstance(each, Module)]
        modes = {module: module.training for root in roots for module in root.modules()}
        try:
            for root in roots:
                if training and not root.training:
                    root.train()
                elif not training and any(modes.values()):
                    root.eval()
            with ct.set_grad_enabled(training):
                yield
        finally:
            for module, mode in modes.items():
                if module.training != mode:
                    module.training = mode

    def _measures(self, caller: str) -> dict[str, Measure]:
        if isinstance(self.loss_fn, type):
            raise TypeError(f"{caller}: loss_fn is a class; pass {self.loss_fn.__name__}()")
        if self.loss_fn is None and (caller == "fit" or not self.metrics):
            raise ValueError(f"{caller}: the Model needs a loss_fn")
        loss = {} if self.loss_fn is None else {"loss": self.loss_fn}
        return loss | _named_metrics(self.metrics)

    def _means(self, caller: str, batches: Iterable[tuple[Any, ...]]) -> Means:
        measures = self._measures(caller)
        means, functions = Means(measures), tuple(measures.values())
        with self._mode(training=False):
            for batch in batches:
                means.add(self._scores(self.net, functions, *batch).tolist(), size_of(batch))
        samples, *sums = Ranks(self.net).sums([means.samples, *means.sums.values()])
        means.samples, means.sums = int(samples), dict(zip(means.sums, sums))
        return means

    def predict(self, *inputs: Any) -> Any:
        """The network's result, in eval mode and without gradients. Arrays count as tensors.

        Each module then goes back to the mode that it was in.
        """
        with self._mode(training=False):
            return self._forward(self.net, *beside(self.net, inputs))

    def evaluate(
        self, data: Any, *, batch_size: int | None = None, progress: bool = False
    ) -> dict[str, float]:
        """The mean "loss" and metrics over `data`, in eval mode. The arguments are as for `fit`."""
        batches = Batches("evaluate", data, self.net, batch_size)
        batches.refuse_settings(batch_size=batch_size)
        progress = progress and Ranks(self.net).rank == 0
        with progress_bar("evaluate", batches.count(), progress, items=batches) as shown:
            return self._means("evaluate", shown).result("evaluate")

    def fit(
        self,
        data: Any,
        epochs: int = 1,
        *,
        batch_size: int | None = None,
        shuffle: bool | None = None,
        validation: Any = None,
        scheduler: lr_scheduler.LRScheduler | None = None,
        scheduler_interval: Literal["epoch", "step"] | None = None,
        clip_grad_norm: float | None = None,
        track_grad_norm: float | str | None = None,
        callbacks: Iterable[Callback] = (),
        checkpoint: Path | None = None,
        checkpoint_every: int | None = None,
        resume: bool | Path = False,
        log_dir: Path | None = None,
        log_every: int = 50,
        progress: bool = True,
    ) -> History:
        """Trains the network, and returns what was measured.

        A step that is not finite is not taken, and raises `cotan.training.NonFiniteError`.

        Args:
            data: a tuple `(*inputs, targets)` of tensors, arrays or lists, a Dataset, or batches
                of tensors from a DataLoader or another iterable.
            epochs: how many in all, those before a resumption included.
            batch_size, shuffle: for data that is not in batches yet. By default 32 and True.
            validation: data in any of those forms, to evaluate after each epoch.
            scheduler: of the optimizer. ReduceLROnPlateau gets "val_loss", or else "loss".
            scheduler_interval: by default "epoch", but "step" for OneCycleLR and CyclicLR.
            clip_grad_norm: the most that the gradients' total 2-norm may be.
            track_grad_norm: a `norm_type`, with which logged steps call `cotan.grad_norm`.
            callbacks: see `cotan.training`.
            checkpoint: a file for the whole state of the run. It is written after each epoch, and
                on Ctrl-C, SIGTERM or `Run.stop`.
            checkpoint_every: write it every so many steps as well.
            resume: True goes on from `checkpoint` if that exists. A path must exist.
            log_dir: a folder for TensorBoard's logs.
            log_every: the first step and every so many go into the history and the logs.
            progress: show a bar for each epoch, on standard error.
        """
        if not isinstance(self.optimizer, Optimizer):
            raise ValueError(f"fit: the Model needs an optimizer, not {self.optimizer!r}")
        batches = Batches("fit", data, self.net, batch_size, shuffle is None or shuffle)
        batches.refuse_settings(shuffle=shuffle)
        run = Run(self, require_count("fit", "epochs", epochs, least=0))
        held_out = None if validation is None else Batches("fit", validation, self.net, batch_size)
        if held_out is None or held_out.came_in_batches:
            batches.refuse_settings(batch_size=batch_size)
        if epochs > 1 and not all(each.is_repeatable for each in (batches, held_out) if each):
            raise ValueError("fit: an iterator lasts for only one epoch; pass a list or a loader")
        if clip_grad_norm is not None and not clip_grad_norm > 0:
            raise ValueError(f"fit: clip_grad_norm must be positive, not {clip_grad_norm}")
        if checkpoint_every is not None:
            require_count("fit", "checkpoint_every", checkpoint_every)
            if checkpoint is None:
                raise ValueError("fit: checkpoint_every needs checkpoint=, the file to write")
        callbacks = [callbacks] if isinstance(callbacks, Callback) else list(callbacks)
        if odd := [each for each in callbacks if not isinstance(each, Callback)]:
            raise TypeError(f"fit: {odd[0]!r} is not a cotan.training.Callback")
        plan = Plan(
            data=batches,
            validation=held_out,
            optimizer=self.optimizer,
            scheduler=scheduler,
            schedules_steps=_schedules_steps(scheduler, scheduler_interval, self.optimizer),
            clip_grad_norm=None if clip_grad_norm is None else float(clip_grad_norm),
            track_grad_norm=None if track_grad_norm is None else norm_order(track_grad_norm),
            callbacks=callbacks,
            checkpoint=checkpoint,
            checkpoint_every=checkpoint_every,
            log_dir=log_dir,
            log_every=require_count("fit", "log_every", log_every),
            progress=progress,
        )
        loop = Loop(run, plan)
        if checkpoint is not None:
            run._ranks.on_first(lambda: prepare_to_save("fit", checkpoint))
        if (source := run._ranks.on_first(lambda: _file_to_resume(resume, checkpoint))) is not None:
            loop.resume(source)
        with self._mode(training=True):
            loop.finish()
        return run.history
