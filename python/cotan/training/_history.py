"""What a run has measured."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import cotan as ct

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Series = dict[str, dict[int, float]]

_PANEL_INCHES = 4.0, 3.0
_PANELS_IN_A_ROW = 3


def record(series: Series, place: int, logs: Mapping[str, float]) -> None:
    for name, value in logs.items():
        series.setdefault(name, {})[place] = float(value)


class History(Mapping[str, list[float]]):
    """Maps each name, such as "loss" or "val_accuracy", to its value at each epoch.

    Attributes:
        epochs: the same values, as `epochs[name][number]`. The first epoch is number 1.
        steps: what the logged steps measured, as `steps[name][number]`.
    """

    __module__ = "cotan.training"

    def __init__(self) -> None:
        self.epochs: Series = {}
        self.steps: Series = {}

    def __getitem__(self, name: str) -> list[float]:
        return list(self.epochs[name].values())

    def __iter__(self) -> Iterator[str]:
        return iter(self.epochs)

    def __len__(self) -> int:
        return len(self.epochs)

    def __repr__(self) -> str:
        return f"History({', '.join(f'{name}={self[name][-1]:.4g}' for name in self)})"

    def state_dict(self) -> dict[str, Any]:
        """Each series as a tensor of (number, value) rows, which keeps a checkpoint small."""
        return {
            kind: {
                name: ct.tensor(list(values.items()), dtype=ct.float64, device="cpu")
                for name, values in series.items()
            }
            for kind, series in (("epochs", self.epochs), ("steps", self.steps))
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Takes over what `state_dict` gave."""
        self.epochs, self.steps = (
            {
                name: {int(place): value for place, value in rows.tolist()}
                for name, rows in state_dict[kind].items()
            }
            for kind in ("epochs", "steps")
        )

    def _panels(self) -> dict[tuple[str, str], Series]:
        """The curves under each title and name of the horizontal axis."""
        panels: dict[tuple[str, str], Series] = {}
        for name, values in self.epochs.items():
            label = "validation" if name.startswith("val_") else "training"
            panels.setdefault((name.removeprefix("val_"), "epoch"), {})[label] = values
        for name, values in self.steps.items():
            if name.partition("/")[0] == "lr":
                panels.setdefault(("learning rate", "step"), {})[name] = values
            elif name == "loss" or name.endswith("_norm_total"):
                panels[name, "step"] = {name: values}
        return panels

    def plot(self, path: str | os.PathLike[str] | None = None) -> Figure:
        """Draws the history, saves it if there is a `path`, and returns the Matplotlib figure.

        There is a panel for each value by epoch, and by step for the loss, the learning rate and
        the total gradient norm. Without a path, `matplotlib.pyplot.show()` shows it.
        """
        try:
            from matplotlib import figure, pyplot, ticker
        except ImportError as error:
            raise ImportError("plot needs Matplotlib: pip install 'cotan[plot]'") from error
        panels = self._panels()
        if not panels:
            raise ValueError("plot: the history is empty")
        rows = -(-len(panels) // _PANELS_IN_A_ROW)
        columns = -(-len(panels) // rows)
        size = columns * _PANEL_INCHES[0], rows * _PANEL_INCHES[1]
        make = pyplot.figure if path is None else figure.Figure
        drawn = make(figsize=size, layout="constrained")
        for number, ((title, unit), curves) in enumerate(panels.items(), 1):
            axes = drawn.add_subplot(rows, columns, number, xlabel=unit)
            axes.set_title(title, parse_math=False)
            for label, values in curves.items():
                marker = "o" if len(values) <= 30 else ""
                axes.plot(list(values), list(values.values()), label=label, marker=marker, ms=4)
            axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, min_n_ticks=1))
            axes.grid(alpha=0.3)
            if len(curves) > 1 or "validation" in curves:
                axes.legend()
        if path is not None:
            drawn.savefig(os.fspath(path))
        return drawn
