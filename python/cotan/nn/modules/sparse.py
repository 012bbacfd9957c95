"""Look-up tables."""

from __future__ import annotations

from typing import Self

import cotan as ct
from cotan import Tensor
from cotan.nn import functional, init
from cotan.nn.modules._weighted import Device, empty_parameter
from cotan.nn.modules.module import Module
from cotan.nn.parameter import Parameter

__all__ = ["Embedding", "EmbeddingBag"]


class _Table(Module):
    """Learned vectors, and the settings for looking them up."""

    # For a layer that is unpickled from a file that lacks them.
    max_norm: float | None = None
    norm_type = 2.0
    scale_grad_by_freq = sparse = False

    def _set_table(
        self,
        shape: list[int],
        padding_idx: int | None,
        given: Tensor | None,
        device: Device,
        dtype: ct.dtype | None,
    ) -> None:
        name, rows = type(self).__name__, shape[0]
        self.num_embeddings, self.embedding_dim = shape
        if padding_idx is not None and not -rows <= padding_idx < rows:
            raise IndexError(f"{name}: {padding_idx=} is not within {rows} rows")
        self.padding_idx = None if padding_idx is None else padding_idx % rows
        if given is not None and list(given.shape) != shape:
            raise ct.ShapeError(f"{name}: the weight is {list(given.shape)}, not {shape}")
        self.weight = (
            empty_parameter(shape, device, dtype)
            if given is None
            else Parameter(given, given.is_floating_point())
        )
        if given is None:
            self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws the vectors from the standard normal distribution, but for the padding's."""
        init.normal_(self.weight)
        self._fill_padding_idx_with_zero()

    def _fill_padding_idx_with_zero(self) -> None:
        if self.padding_idx is not None:
            init.zeros_(self.weight.detach()[self.padding_idx])

    def _describe(self, **defaults: object) -> str:
        changed = [name for name, default in defaults.items() if getattr(self, name) != default]
        sizes = f"{self.num_embeddings}, {self.embedding_dim}"
        return f"{sizes}, {self._settings(*changed)}" if changed else sizes


def _matrix_sizes(caller: str, embeddings: Tensor) -> tuple[int, int]:
    if embeddings.dim() != 2:
        raise ct.ShapeError(f"{caller}: expected a matrix, not {list(embeddings.shape)}")
    return embeddings.shape[0], embeddings.shape[1]


class Embedding(_Table):
    """A table of `num_embeddings` learned vectors, looked up by integer.

    Row `padding_idx` starts as zeros and gets no gradient. `functional.embedding` describes the
    other settings.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: Device = None,
        dtype: ct.dtype | None = None,
    ) -> None:
        super().__init__()
        self.max_norm = max_norm
        self.norm_type = norm_type
        self.scale_grad_by_freq = scale_grad_by_freq
        self.sparse = sparse
        self._set_table([num_embeddings, embedding_dim], padding_idx, _weight, device, dtype)
        self.weight.requires_grad_(not _freeze)

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
    ) -> Self:
        """A layer over the memory of the matrix `embeddings`, which `freeze` keeps untrained."""
        rows, columns = _matrix_sizes(cls.__name__, embeddings)
        settings = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        return cls(rows, columns, *settings, _weight=embeddings, _freeze=freeze)

    def forward(self, input: Tensor) -> Tensor:
        settings = self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq
        return functional.embedding(input, self.weight, *settings)

    def extra_repr(self) -> str:
        return self._describe(
            padding_idx=None, max_norm=None, norm_type=2, scale_grad_by_freq=False, sparse=False
        )


class EmbeddingBag(_Table):
    """The "sum", "mean" or "max" of bags of learned vectors, by `functional.embedding_bag`."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: Device = None,
        dtype: ct.dtype | None = None,
    ) -> None:
        super().__init__()
        self.max_norm = max_norm
        self.norm_type = norm_type
        self.scale_grad_by_freq = scale_grad_by_freq
        self.mode = mode
        self.sparse = sparse
        self.include_last_offset = include_last_offset
        self._set_table([num_embeddings, embedding_dim], padding_idx, _weight, device, dtype)

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> Self:
        """A layer over the memory of the matrix `embeddings`, which `freeze` keeps untrained."""
        rows, columns = _matrix_sizes(cls.__name__, embeddings)
        settings = max_norm, norm_type, scale_grad_by_freq, mode, sparse
        layer = cls(rows, columns, *settings, embeddings, include_last_offset, padding_idx)
        return layer.requires_grad_(not freeze)

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        settings = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse
        bags = per_sample_weights, self.include_last_offset, self.padding_idx
        return functional.embedding_bag(input, self.weight, offsets, *settings, *bags)

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        settings = self._describe(max_norm=None, norm_type=2, scale_grad_by_freq=False)
        return f"{settings}, mode={self.mode!r}{padding}"
