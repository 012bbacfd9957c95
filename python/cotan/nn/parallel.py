"""Wrappers that spread a module over devices or processes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cotan.nn.modules.module import Module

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


class DistributedDataParallel(Module):
    """Cotan lacks it: making one raises ``NotImplementedError``."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise NotImplementedError("Cotan lacks DistributedDataParallel; run in one process")
