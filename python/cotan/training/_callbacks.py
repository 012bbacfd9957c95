"""Code that runs during `Model.fit`."""

from __future__ import annotations

import copy
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import cotan as ct
from cotan.nn.parallel import DistributedDataParallel
from cotan.training._checkpoint import with_keys_of
from cotan.training._data import require_count

if TYPE_CHECKING:
    from cotan.training._run import Run

Mode = Literal["min", "max"]


def prepare_to_save(caller: str, path: str | os.PathLike[str]) -> None:
    """Fails now, rather than after an epoch, if no file can be written at `path`."""
    path = Path(path)
    if path.is_dir():
        raise IsADirectoryError(f"{caller}: {path} is a folder; give the name of a file")
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise PermissionError(f"{caller}: cannot write in {path.parent}")
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(f"{caller}: {path} is write-protected")


class Callback:
    """Derive from this, and define the methods that you need.

    `logs` maps names to floats. What a callback adds to it is recorded with the rest.
    """

    __module__ = "cotan.training"

    def on_fit_start(self, run: Run) -> None:
        """Called first. In a resumed run the state is loaded, and `run.step` is above 0."""

    def on_epoch_start(self, run: Run) -> None:
        """Called once for each epoch, so not again for one that is resumed in the middle."""

    def on_step_end(self, run: Run, logs: dict[str, float]) -> None:
        """Called after each update, with the batch's loss and metrics."""

    def on_epoch_end(self, run: Run, logs: dict[str, float]) -> None:
        """Called after validation and before the checkpoint, with the epoch's means."""

    def on_fit_end(self, run: Run) -> None:
        """Called after the last checkpoint, unless the run raised an exception."""

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint must hold for this callback to go on."""
        return {}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Takes over what `state_dict` gave."""


class _Monitor(Callback):
    def __init__(self, monitor: str, mode: Mode | None, min_delta: float = 0.0) -> None:
        if mode is None and monitor.endswith(("loss", "accuracy")):
            mode = "min" if monitor.endswith("loss") else "max"
        if mode not in ("min", "max"):
            raise ValueError(
                f"{type(self).__name__}: mode must be 'min' or 'max' for {monitor!r}, not {mode!r}"
            )
        if not min_delta >= 0:
            raise ValueError(f"{type(self).__name__}: min_delta must be 0 or more, not {min_delta}")
        self.monitor, self.mode, self.min_delta = monitor, mode, min_delta
        self._reset()

    def _reset(self) -> None:
        self.best = math.inf if self.mode == "min" else -math.inf
        self.best_epoch = 0

    def _improves(self, run: Run, logs: Mapping[str, float]) -> bool:
        if self.monitor not in logs:
            raise ValueError(
                f"{type(self).__name__}: there is no {self.monitor!r} among {list(logs)}; "
                "names that start with 'val_' need validation data"
            )
        value = float(logs[self.monitor])
        gain = self.best - value if self.mode == "min" else value - self.best
        if not gain > self.min_delta:
            return False
        self.best, self.best_epoch = value, run.epoch
        return True

    def on_fit_start(self, run: Run) -> None:
        if run.step == 0:
            self._reset()

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best, "best_epoch": self.best_epoch}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self.best, self.best_epoch = state_dict["best"], state_dict["best_epoch"]


class EarlyStopping(_Monitor):
    """Stops a run once `patience` epochs in a row have brought nothing better.

    Args:
        monitor: the name of the value to follow.
        patience: at least 1.
        min_delta: by how much a value must beat the best.
        mode: "min" or "max". A name that ends in "loss" or "accuracy" implies it.
        restore_best: give the network its best epoch's weights when the run ends.

    Attributes:
        best, best_epoch: the best value so far, and its epoch.
    """

    __module__ = "cotan.training"

    def __init__(
        self,
        monitor: str = "val_loss",
        patience: int = 3,
        *,
        min_delta: float = 0.0,
        mode: Mode | None = None,
        restore_best: bool = False,
    ) -> None:
        super().__init__(monitor, mode, min_delta)
        self.patience = require_count("EarlyStopping", "patience", patience)
        self.restore_best = restore_best

    def _reset(self) -> None:
        super()._reset()
        self._weights: dict[str, Any] | None = None

    def _stop_if_stale(self, run: Run) -> None:
        if run.epoch - self.best_epoch >= self.patience:
            run.stop()

    def on_fit_start(self, run: Run) -> None:
        super().on_fit_start(run)
        self._stop_if_stale(run)

    def on_epoch_end(self, run: Run, logs: dict[str, float]) -> None:
        if self._improves(run, logs) and self.restore_best:
            self._weights = copy.deepcopy(run.model.net.state_dict())
        self._stop_if_stale(run)

    def on_fit_end(self, run: Run) -> None:
        if self.restore_best and self._weights is not None:
            run.model.net.load_state_dict(with_keys_of(run.model.net, self._weights))

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"weights": self._weights}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._weights = state_dict["weights"]


class SaveBest(_Monitor):
    """Saves the network's `state_dict` at `path` after each epoch that is the best so far.

    Of a `DistributedDataParallel` it saves the `module`.
    The other arguments, and the attributes, are those of `EarlyStopping`.
    """

    __module__ = "cotan.training"

    def __init__(
        self, path: str | os.PathLike[str], monitor: str = "val_loss", *, mode: Mode | None = None
    ) -> None:
        super().__init__(monitor, mode)
        self.path = path

    def on_fit_start(self, run: Run) -> None:
        super().on_fit_start(run)
        if run.rank == 0:
            prepare_to_save("SaveBest", self.path)

    def on_epoch_end(self, run: Run, logs: dict[str, float]) -> None:
        if self._improves(run, logs) and run.rank == 0:
            net = run.model.net
            bare = net.module if isinstance(net, DistributedDataParallel) else net
            ct.save(bare.state_dict(), self.path)
