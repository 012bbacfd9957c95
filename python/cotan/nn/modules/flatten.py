"""Layers that only change a shape."""

from __future__ import annotations

from cotan import Tensor
from cotan.nn.modules.module import Module

__all__ = ["Flatten"]


class Flatten(Module):
    """Merges the axes from `start_dim` to `end_dim`. By default that is all but the batch."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim = start_dim
        self.end_dim = end_dim

    def forward(self, input: Tensor) -> Tensor:
        return input.flatten(self.start_dim, self.end_dim)

    def extra_repr(self) -> str:
        return self._settings("start_dim", "end_dim")
