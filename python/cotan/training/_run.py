"""The loop of `Model.fit`."""

from __future__ import annotations

import collections
import contextlib
import itertools
import math
import os
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import cotan as ct
from cotan import _C, Tensor
from cotan.nn import Module
from cotan.optim import LBFGS, Optimizer
from cotan.optim.lr_scheduler import ReduceLROnPlateau
from cotan.training import _checkpoint, _finite
from cotan.training._callbacks import Callback
from cotan.training._data import Batches, Means, size_of
from cotan.training._history import History, record
from cotan.training._ranks import Ranks, wrappers_in
from cotan.training._reports import Board, progress_bar, show
from cotan.training._signals import DeferredSignals

if TYPE_CHECKING:
    from cotan._model import Model

Path = str | os.PathLike[str]


class Run:
    """A call of `Model.fit`, as callbacks see it.

    Attributes:
        model: the `Model`, with its `net` and `optimizer`.
        epochs: how many epochs the run is to take.
        epoch, step: how many epochs and steps are done, those before a resumption included.
        history: what has been measured so far.
        rank: this process's place among those of a data-parallel run, and else 0.
    """

    __module__ = "cotan.training"

    def __init__(self, model: Model, epochs: int) -> None:
        self.model = model
        self.epochs = epochs
        self.epoch = self.step = 0
        self.history = History()
        self._ranks = Ranks(model.net)
        self.rank = self._ranks.rank
        self._is_stopped = False

    def stop(self) -> None:
        """Ends the run before its next step. A checkpoint is written, from which it can go on."""
        self._is_stopped = True


@dataclass(frozen=True)
class Plan:
    """The arguments of `Model.fit`, checked."""

    data: Batches
    validation: Batches | None
    optimizer: Optimizer
    scheduler: Any
    schedules_steps: bool
    clip_grad_norm: float | None
    track_grad_norm: float | None
    callbacks: Sequence[Callback]
    checkpoint: Path | None
    checkpoint_every: int | None
    log_dir: Path | None
    log_every: int
    progress: bool


class _Position:
    """How far a run has come."""

    def __init__(self, run: Run, names: Sequence[str], batch_count: int | None) -> None:
        self._run, self._names, self.batch_count = run, names, batch_count
        self.begin_epoch()

    def begin_epoch(self) -> None:
        self.batches_done = 0
        self.means = Means(self._names)
        self.randomness: Any = None  # as it was when the epoch's data was first asked for
        self.has_drawn_all = False

    def state_dict(self) -> dict[str, Any]:
        return {
            "epoch": self._run.epoch,
            "step": self._run.step,
            "batch_count": self.batch_count,
            "batches_done": self.batches_done,
            "has_drawn_all": self.has_drawn_all,
            "sums": self.means.sums,
            "samples": self.means.samples,
            "randomness": self.randomness,
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self.begin_epoch()
        self._run.epoch, self._run.step = state_dict["epoch"], state_dict["step"]
        if not state_dict["batches_done"]:
            return
        was = state_dict["batch_count"], list(state_dict["sums"])
        if was != (self.batch_count, list(self._names)):
            raise ValueError(
                f"fit: the checkpoint is from the middle of an epoch of {was[0]} batches that "
                f"measured {was[1]}, but this run has {self.batch_count} and {list(self._names)}"
            )
        self.batches_done, self.has_drawn_all = (
            state_dict["batches_done"],
            state_dict["has_drawn_all"],
        )
        self.means.sums, self.means.samples = dict(state_dict["sums"]), state_dict["samples"]
        self.randomness = state_dict["randomness"]


class Loop:
    """Carries out a run.

    The forward and backward passes are one graph. The update is a call of its own, so that a step
    that is not finite changes no parameter, and so that any optimizer will do.
    """

    def __init__(self, run: Run, plan: Plan) -> None:
        self._run, self._plan, self._model = run, plan, run.model
        self._ranks = run._ranks
        if len(set(counts := self._ranks.each(plan.data.count()))) > 1:
            raise ValueError(
                f"fit: the ranks must have equally many batches, but have {counts}; "
                "a DistributedSampler sees to that"
            )
        measures = self._model._measures("fit")
        self._names, self._measures = list(measures), tuple(measures.values())
        self._position = _Position(run, self._names, plan.data.count())
        modules = list(self._model.net.modules())
        self._randomness = _checkpoint.Randomness([*plan.data.parts(), *modules])
        self._statistics = {
            f"{prefix}.{name}".lstrip("."): buffer
            for prefix, module in self._model.net.named_modules()
            if getattr(module, "track_running_stats", False)
            for name, buffer in module.named_buffers(recurse=False)
        }
        self._watch = _finite.Watch(self._named_parameters())
        roots = [
            each for each in (self._model.net, self._model.loss_fn) if isinstance(each, Module)
        ]
        wrappers = [wrapper for root in roots for wrapper in wrappers_in(root)]
        self._wrapped = {param for wrapper in wrappers for param in wrapper._coverage.params}
        self._shared: set[Tensor] = set()
        self._signals = DeferredSignals()
        self._board = Board(None, 0)

    # ---- Checkpoints ----

    def _parts(self) -> dict[str, _checkpoint.Stateful]:
        parts: dict[str, Any] = {"position": self._position, "history": self._run.history}
        seen: collections.Counter[str] = collections.Counter()
        # These come first, since one may add a group of parameters as it is loaded.
        for callback in self._plan.callbacks:
            kind = type(callback).__name__
            seen[kind] += 1
            parts[f"callback {kind} {seen[kind]}"] = callback
        parts |= {"net": self._model.net, "optimizer": self._plan.optimizer}
        if isinstance(self._model.loss_fn, Module) and self._model.loss_fn.state_dict():
            parts["loss_fn"] = self._model.loss_fn
        if self._plan.scheduler is not None:
            parts["scheduler"] = self._plan.scheduler
        return parts | {"randomness": self._randomness}

    def resume(self, path: Path) -> None:
        _checkpoint.load(self._parts(), path, self._ranks)

    def _save(self) -> None:
        if self._plan.checkpoint is not None:
            self._require_finite_weights()
            _checkpoint.save(self._parts(), self._plan.checkpoint, self._ranks)

    # ---- Divergence ----

    def _trained(self) -> list[Tensor]:
        return [param for group in self._plan.optimizer.param_groups for param in group["params"]]

    def _named_parameters(self) -> dict[str, Tensor]:
        names: dict[Tensor, str] = {
            param: name for name, param in self._model.net.named_parameters()
        }
        if isinstance(self._model.loss_fn, Module):
            for name, param in self._model.loss_fn.named_parameters("loss_fn"):
                names.setdefault(param, name)
        for number, trained in enumerate(self._trained()):
            names.setdefault(trained, f"number {number} of the optimizer")
        return {name: param for param, name in names.items()}

    def _diverged(self, step: int, parameter: str, text: str) -> _finite.NonFiniteError:
        error = _finite.NonFiniteError(
            f"fit: at step {step}, in epoch {self._run.epoch + 1}, {text}"
        )
        error.step, error.parameter = step, parameter
        return error

    def _require_finite_weights(self) -> None:
        """An update can overflow although its gradient was finite."""
        if name := self._watch.first_spoiled(self._named_parameters() | self._statistics):
            raise self._diverged(self._run.step, name, f"{name!r} is no longer finite")

    # ---- Steps ----

    def _unwrapped(self) -> list[Tensor]:
        """The trained parameters that no wrapper averages. Each starts from rank 0's values."""
        if self._ranks.size == 1:
            return []
        params = [param for param in self._trained() if param not in self._wrapped]
        self._ranks.share(param for param in params if param not in self._shared)
        self._shared.update(params)
        return params

    def _gradients(self, batch: tuple[Any, ...], is_trial: bool = False) -> tuple[list[float], int]:
        """The loss and the metrics, and the count of samples, over all ranks.

        Unless it is a trial, it raises if the step is not finite.
        """
        model, statistics = self._model, tuple(self._statistics.values())
        unwrapped = self._unwrapped()
        scores, before = model._gradients(
            model.net, self._measures, self._plan.optimizer, statistics, *batch
        )
        self._ranks.average_gradients(unwrapped)
        values, samples = self._ranks.means(scores.tolist(), size_of(batch))
        if is_trial or math.isfinite(values[0] + _C.grad_norm(self._trained(), 2.0)[0].item()):
            return values, samples
        for statistic, old in zip(statistics, before):
            statistic.copy_(old)
        name, reason = self._watch.blame(self._named_parameters(), batch)
        text = f"{_finite.describe(values[0])}: {reason}. The step was not taken."
        raise self._diverged(self._run.step + 1, name, text)

    def _clip(self) -> None:
        if self._plan.clip_grad_norm is not None:
            _C.clip_grad_norm_(self._trained(), self._plan.clip_grad_norm, 2.0)

    def _update(self, batch: tuple[Any, ...], loss: float) -> None:
        self._clip()
        if not isinstance(self._plan.optimizer, LBFGS):
            self._plan.optimizer.step()
            return
        known = [loss]

        def closure() -> float:
            if known:
                return known.pop()
            trial = self._gradients(batch, is_trial=True)[0][0]
            self._clip()
            return trial

        self._plan.optimizer.step(closure)

    def _details(self) -> dict[str, float]:
        """What only the logged steps measure, before clipping and the update."""
        rates = [float(group["lr"]) for group in self._plan.optimizer.param_groups if "lr" in group]
        logs = {"lr" if len(rates) == 1 else f"lr/{i}": rate for i, rate in enumerate(rates)}
        if self._plan.track_grad_norm is not None:
            logs |= ct.grad_norm(self._model.net, self._plan.track_grad_norm, digits=None)
        return logs

    def _step(self, batch: tuple[Any, ...]) -> None:
        run, plan = self._run, self._plan
        is_logged = run.step == 0 or (run.step + 1) % plan.log_every == 0
        values, samples = self._gradients(batch)
        logs = dict(zip(self._names, values)) | (self._details() if is_logged else {})
        self._update(batch, values[0])
        if plan.schedules_steps:
            self._schedule(logs)
        run.step += 1
        self._position.batches_done += 1
        self._position.means.add(values, samples)
        for callback in plan.callbacks:
            callback.on_step_end(run, logs)
        if is_logged:
            record(run.history.steps, run.step, logs)
            self._board.write("step", run.step, logs)

    def _schedule(self, logs: Mapping[str, float]) -> None:
        if isinstance(self._plan.scheduler, ReduceLROnPlateau):
            self._plan.scheduler.step(logs.get("val_loss", logs["loss"]))
        elif self._plan.scheduler is not None:
            self._plan.scheduler.step()

    # ---- Epochs ----

    def _must_stop(self) -> bool:
        return self._ranks.any(self._run._is_stopped or self._signals.pending is not None)

    def _until_signal(self, batches: Iterable[tuple[Any, ...]]) -> Iterable[tuple[Any, ...]]:
        """A rank of several goes on until they all agree to stop."""
        signals = self._signals
        return (signals.until_one_comes if self._ranks.size == 1 else signals.excusing)(batches)

    def _in_step(self, batches: Iterable[tuple[Any, ...]]) -> Iterator[tuple[Any, ...]]:
        """Gives a batch only if every rank has one, since a step is a collective."""
        position, remaining = self._position, iter(batches)
        while True:
            batch = next(remaining, None)
            having, ended = self._ranks.sums([batch is not None, position.has_drawn_all])
            if batch is None or having < self._ranks.size:
                break
            yield batch
        if having and ended:
            raise ValueError(
                f"fit: the ranks must have equally many batches, but the data of {ended:.0f} of "
                f"{self._ranks.size} ended after {position.batches_done}; give each rank an "
                "equal share of the stream"
            )
        position.has_drawn_all = ended == self._ranks.size  # a signal may have cut one short

    def _remaining_batches(self) -> Generator[tuple[Any, ...], None, None]:
        position, data = self._position, self._plan.data
        if position.has_drawn_all:
            return
        for part in data.parts():
            if hasattr(part, "set_epoch"):
                part.set_epoch(self._run.epoch)
        batches = iter(data)
        if position.batches_done:
            self._skip(batches)
        elif self._plan.checkpoint is not None:
            position.randomness = self._randomness.state_dict()
        yield from batches
        position.has_drawn_all = True

    def _skip(self, batches: Iterator[Any]) -> None:
        """Draws again, in the order that they had, the batches that the checkpoint has seen."""
        position, present = self._position, self._randomness.state_dict()
        self._randomness.load_state_dict(position.randomness)
        count = sum(1 for _ in itertools.islice(batches, position.batches_done))
        self._randomness.load_state_dict(present)
        if count < position.batches_done:
            raise ValueError(
                f"fit: the checkpoint has seen {position.batches_done} batches of its epoch, but "
                f"the data has only {count}"
            )

    def _train(self, bar: Any) -> None:
        run, every = self._run, self._plan.checkpoint_every
        with contextlib.closing(self._remaining_batches()) as batches:
            for batch in self._in_step(self._until_signal(batches)):
                try:
                    self._step(batch)
                except _finite.NonFiniteError:
                    raise
                except Exception as error:
                    error.add_note(f"in epoch {run.epoch + 1} of fit, after {run.step} steps")
                    if isinstance(error, ct.CompileError):
                        error.add_note("Model(..., compile=False) runs without a graph")
                    raise
                if bar.update():
                    show(bar, self._position.means.result("fit"))
                if self._must_stop():
                    return
                if every and run.step % every == 0:
                    self._save()

    def _validate(self) -> dict[str, float] | None:
        """None if a signal came. It leaves the random numbers of training as they would be."""
        if self._plan.validation is None:
            return {}
        present = self._randomness.state_dict()
        batches = self._until_signal(self._plan.validation)
        means = self._model._means("fit", batches)
        self._randomness.load_state_dict(present)
        if self._ranks.any(self._signals.pending is not None):
            return None
        return {f"val_{name}": value for name, value in means.result("fit's validation").items()}

    def _finish_epoch(self) -> dict[str, float] | None:
        run, logs = self._run, self._position.means.result("fit")
        self._require_finite_weights()
        if (validated := self._validate()) is None:
            return None
        logs |= validated
        if not self._plan.schedules_steps:
            self._schedule(logs)
        run.epoch += 1
        self._position.begin_epoch()
        record(run.history.epochs, run.epoch, logs)
        for callback in self._plan.callbacks:
            callback.on_epoch_end(run, logs)
        record(run.history.epochs, run.epoch, logs)  # again, with what the callbacks have added
        self._board.write("epoch", run.step, logs)
        return logs

    def _epoch(self) -> None:
        run, position = self._run, self._position
        if not position.batches_done:
            for callback in self._plan.callbacks:
                callback.on_epoch_start(run)
            if self._ranks.any(run._is_stopped):
                return
        began_at = run.step, run.epoch
        title = f"epoch {run.epoch + 1}/{run.epochs}"
        is_shown = self._plan.progress and run.rank == 0
        with progress_bar(title, position.batch_count, is_shown, position.batches_done) as bar:
            self._train(bar)
            if position.has_drawn_all and (logs := self._finish_epoch()):
                show(bar, logs)
        if (run.step, run.epoch) != began_at:
            self._save()

    def finish(self) -> None:
        """Runs from wherever the run stands to its end."""
        run, plan = self._run, self._plan
        with self._signals if plan.checkpoint is not None else contextlib.nullcontext():
            self._board = Board(plan.log_dir if run.rank == 0 else None, run.step)
            with contextlib.closing(self._board):
                for callback in plan.callbacks:
                    callback.on_fit_start(run)
                while run.epoch < run.epochs and not self._must_stop():
                    self._epoch()
        for callback in plan.callbacks:
            callback.on_fit_end(run)
