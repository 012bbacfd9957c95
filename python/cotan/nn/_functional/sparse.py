"""Embeddings."""

from __future__ import annotations

from cotan import Tensor
from cotan._C import ops
from cotan._spellings import accepts_spellings
from cotan.nn._arguments import refuse

__all__ = ["embedding", "one_hot"]

one_hot = ops.one_hot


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
    """The rows of `weight` that `input` names. Row `padding_idx` gets no gradient."""
    if max_norm is not None or scale_grad_by_freq or sparse:
        refuse("embedding", max_norm=max_norm, scale_grad_by_freq=scale_grad_by_freq, sparse=sparse)
    return ops.embedding(input, weight, padding_idx)
