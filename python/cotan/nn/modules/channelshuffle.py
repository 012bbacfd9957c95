"""Mixing groups of channels."""

from __future__ import annotations

from cotan import Tensor
from cotan.nn import functional
from cotan.nn.modules.module import Module

__all__ = ["ChannelShuffle"]


class ChannelShuffle(Module):
    """Interleaves `groups` equal groups of the channels of [batch, channels, ...]."""

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups

    def forward(self, input: Tensor) -> Tensor:
        return functional.channel_shuffle(input, self.groups)

    def extra_repr(self) -> str:
        return self._settings("groups")
