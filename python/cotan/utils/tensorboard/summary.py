"""The records that a writer's `file_writer.add_summary` takes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tensorboardX import summary as _summary  # type: ignore[import-untyped]

from cotan._nested import map_leaves
from cotan.utils.tensorboard import _as_number

__all__ = ["hparams"]


def hparams(hparam_dict: Mapping[str, Any], metric_dict: Mapping[str, Any]) -> Any:
    """The three records of a run's settings: the experiment, the run's start and its end."""
    return _summary.hparams(*map_leaves(_as_number, (dict(hparam_dict), dict(metric_dict))))
