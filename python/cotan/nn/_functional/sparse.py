"""Embeddings."""

from __future__ import annotations

from typing import Any

from cotan import Tensor
from cotan._C import ops
from cotan._spellings import accepts_spellings

__all__ = ["embedding", "embedding_bag"]


@accepts_spellings
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of `weight` that `input` names. Row `padding_idx` gets no gradient.

    Those rows are first scaled down to `max_norm`, in place, where their norm is greater. With
    `scale_grad_by_freq` a row's gradient is divided by how often it is named. `sparse` is only a
    hint: the gradient has the same values, in a dense tensor.
    """
    if max_norm is not None:
        ops.embedding_renorm_(weight.detach(), input, max_norm, norm_type)
    rows = ops.embedding(input, weight, padding_idx)
    return ops.scale_grad_by_freq(rows, input.long(), len(weight)) if scale_grad_by_freq else rows


@accepts_spellings
def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The "sum", "mean" or "max" of bags of the rows of `weight`. An empty bag gives zeros.

    A bag is a row of a matrix of indices, or the part of a vector of them from one of `offsets` to
    the next. Row `padding_idx` is left out of every bag. The rest is as in `embedding`.
    """
    if max_norm is not None:
        ops.embedding_renorm_(weight.detach(), input, max_norm, norm_type)
    how: Any = mode  # the op refuses any other
    settings = include_last_offset, padding_idx, scale_grad_by_freq
    return ops.embedding_bag(input, weight, offsets, how, per_sample_weights, *settings)
