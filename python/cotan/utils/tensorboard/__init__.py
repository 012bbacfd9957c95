"""Logs for TensorBoard, written by tensorboardX: `pip install 'cotan[tensorboard]'`."""

from __future__ import annotations

import itertools
import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any, Self

import cotan as ct
from cotan._nested import map_leaves

try:
    import tensorboardX  # type: ignore[import-untyped]
except ImportError as _error:
    raise ImportError(
        "logs for TensorBoard need tensorboardX: pip install 'cotan[tensorboard]'"
    ) from _error

__all__ = ["SummaryWriter"]

# tensorboardX takes the arguments that PyTorch does for these, once the tensors are arrays.
_KINDS = (
    "audio custom_scalars custom_scalars_marginchart custom_scalars_multilinechart embedding "
    "figure histogram histogram_raw image image_with_boxes images mesh pr_curve pr_curve_raw "
    "text video"
)
_PASSED_ON = frozenset(f"add_{kind}" for kind in _KINDS.split())

_file_numbers = itertools.count()


def _as_array(value: Any) -> Any:
    if not isinstance(value, ct.Tensor):
        return value
    is_half = value.dtype in (ct.float16, ct.bfloat16)
    return (value.float() if is_half else value).numpy(force=True)


def _as_number(value: Any) -> Any:
    return value.item() if isinstance(value, ct.Tensor) else value


class SummaryWriter:
    """Writes scalars, histograms, images, text and more, by PyTorch's `add_` methods.

    Each event is in the file when its call returns, so `max_queue` and `flush_secs` do nothing.

    Args:
        log_dir: the folder. By default it is a new one in "runs", whose name ends in `comment`.
        purge_step: TensorBoard hides what earlier writers logged from this step on.
        filename_suffix: the end of the file's name.
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: int = 120,
        filename_suffix: str = "",
    ) -> None:
        self.filename_suffix = filename_suffix
        self._children: dict[str, SummaryWriter] = {}
        self._writer: Any = None
        self.log_dir = os.fspath(log_dir or "")
        self.log_dir = self._opened(comment).logdir
        if purge_step is not None:
            events = tensorboardX.proto.event_pb2
            start = events.SessionLog(status=events.SessionLog.START)
            self._opened().file_writer.add_event(events.Event(session_log=start), purge_step)

    def _opened(self, comment: str = "") -> Any:
        if self._writer is None:
            # Files are named by the second, so two writers would otherwise share one.
            suffix = f".{os.getpid():010}.{next(_file_numbers):06}{self.filename_suffix}"
            self._writer = tensorboardX.SummaryWriter(self.log_dir, comment, filename_suffix=suffix)
            # Its own flush does not wait for its queue, so events go around that.
            queue = self._writer.file_writer.event_writer
            file = queue._ev_writer._py_recordio_writer._writer

            def write_through(event: Any) -> None:
                queue._ev_writer.write_event(event)
                file.flush()  # the queue would also wait for the disk, for milliseconds

            queue.add_event = write_through
        return self._writer

    @property
    def file_writer(self) -> Any:
        """What writes the file. Its `add_summary` takes records that are made already."""
        return self._opened().file_writer

    def get_logdir(self) -> str:
        """The folder."""
        return self.log_dir

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        new_style: bool = False,
        double_precision: bool = False,
    ) -> None:
        """Logs a number, or a tensor of one element."""
        if double_precision:
            raise NotImplementedError("add_scalar: Cotan does not implement double_precision=True")
        self._opened().add_scalar(tag, _as_number(scalar_value), _as_number(global_step), walltime)

    def add_scalars(
        self,
        main_tag: str,
        tag_scalar_dict: Mapping[str, Any],
        global_step: int | None = None,
        walltime: float | None = None,
    ) -> None:
        """Logs several numbers on one chart. Each key gets a folder of its own."""
        for tag, value in tag_scalar_dict.items():
            name = f"{main_tag.replace('/', '_')}_{tag}"
            if name not in self._children:
                self._children[name] = SummaryWriter(f"{self.log_dir}/{name}")
            self._children[name].add_scalar(main_tag, value, global_step, walltime)

    def add_hparams(
        self,
        hparam_dict: Mapping[str, Any],
        metric_dict: Mapping[str, Any],
        hparam_domain_discrete: Any = None,
        run_name: str | None = None,
        global_step: int | None = None,
    ) -> None:
        """Logs a run's settings with its results, in a folder of their own."""
        if hparam_domain_discrete is not None:
            raise NotImplementedError(
                "add_hparams: Cotan does not implement hparam_domain_discrete"
            )
        settings, results = map_leaves(_as_number, (dict(hparam_dict), dict(metric_dict)))
        self._opened().add_hparams(settings, results, run_name, global_step)

    def add_graph(self, model: Any, input_to_model: Any = None, *args: Any, **kwargs: Any) -> None:
        """Logs nothing, and warns of that, so that a script goes on to train."""
        warnings.warn(
            "add_graph: Cotan writes no graph for TensorBoard; "
            "ct.compile(model).graph(*inputs).to_dot() draws one",
            stacklevel=2,
        )

    def __getattr__(self, name: str) -> Callable[..., None]:
        if name not in _PASSED_ON:
            raise AttributeError(f"Cotan's SummaryWriter has no attribute {name!r}")

        def add(*args: Any, **kwargs: Any) -> None:
            args, kwargs = map_leaves(_as_array, (args, kwargs))
            getattr(self._opened(), name)(*args, **kwargs)

        return add

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *_PASSED_ON]

    def flush(self) -> None:
        """Waits until the events are on the disk. Other processes can read them before that."""
        for child in self._children.values():
            child.flush()
        if self._writer is not None:
            self._writer.flush()

    def close(self) -> None:
        """Closes the file. A later event starts another."""
        for child in self._children.values():
            child.close()
        if self._writer is not None:
            self._writer.close()
            self._writer = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
