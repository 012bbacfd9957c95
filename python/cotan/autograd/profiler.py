"""The profiler, under its older name."""

from __future__ import annotations

from typing import Any

from cotan import profiler
from cotan.profiler import record_function

__all__ = ["profile", "record_function"]


class profile(profiler.profile):
    """``profiler.profile``. Unless `enabled`, it records nothing, and its block is given None."""

    def __init__(self, enabled: bool = True, *, use_cuda: bool = False, **options: Any) -> None:
        if enabled and use_cuda:
            options["activities"] = [profiler.ProfilerActivity.CUDA]
        super().__init__(**options)
        self.enabled = enabled

    def __enter__(self) -> Any:
        return super().__enter__() if self.enabled else None
