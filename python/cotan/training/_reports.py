"""The progress bar, and logs for TensorBoard. Neither has a part in a run's result."""

from __future__ import annotations

import contextlib
import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

_SECONDS_BETWEEN_LINES = 30  # in a log file, where nothing is redrawn


def progress_bar(
    title: str, total: int | None, shown: bool, done: int = 0, items: Iterable[Any] | None = None
) -> Any:
    from tqdm.auto import tqdm

    is_live = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(
        items,
        desc=title,
        total=total,
        initial=done,
        unit="batch",
        dynamic_ncols=True,
        mininterval=0.1 if is_live else _SECONDS_BETWEEN_LINES,
        maxinterval=_SECONDS_BETWEEN_LINES,
        disable=not shown,
    )


def show(bar: Any, logs: Mapping[str, float]) -> None:
    """From the bar's next drawing on."""
    text = ", ".join(f"{name}={value:.4g}" for name, value in logs.items())
    bar.set_postfix_str(text, refresh=False)


class Board:
    """Writes a run's logs against its steps. With no folder, it writes nothing."""

    def __init__(self, folder: str | os.PathLike[str] | None, step: int) -> None:
        self._writer: Any = None
        if folder is not None:
            from cotan.utils.tensorboard import SummaryWriter

            # A run that was killed may have logged steps past its checkpoint, which now recur.
            self._writer = SummaryWriter(folder, purge_step=step + 1 if step else None)

    def write(self, group: str, step: int, logs: Mapping[str, float]) -> None:
        if self._writer is not None:
            with self._giving_up():
                for name, value in logs.items():
                    self._writer.add_scalar(name if "/" in name else f"{group}/{name}", value, step)

    def close(self) -> None:
        if self._writer is not None:
            with self._giving_up():
                self._writer.close()

    @contextlib.contextmanager
    def _giving_up(self) -> Iterator[None]:
        """A full disk ends the logs, and not the run."""
        try:
            yield
        except OSError as error:
            writer, self._writer = self._writer, None
            with contextlib.suppress(OSError):
                writer.close()
            warnings.warn(f"fit: the logs in {writer.log_dir} end here: {error}", stacklevel=1)
