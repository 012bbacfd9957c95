"""Distances, and the losses that ask for a margin."""

from __future__ import annotations

from collections.abc import Callable

import cotan as ct
from cotan import Tensor
from cotan._C import ops, traced
from cotan._spellings import accepts_spellings
from cotan.nn._arguments import reduction_from

__all__ = [
    "cosine_embedding_loss",
    "hinge_embedding_loss",
    "margin_ranking_loss",
    "multi_margin_loss",
    "multilabel_margin_loss",
    "triplet_margin_loss",
    "triplet_margin_with_distance_loss",
]


def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """max(0, margin - target * (input1 - input2)), for targets of 1 and -1."""
    how = reduction_from(size_average, reduce, reduction)
    return ops.margin_ranking_loss(input1, input2, target, margin, how)


@accepts_spellings
def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The input for a target of 1, and max(0, margin - input) for -1."""
    how = reduction_from(size_average, reduce, reduction)
    return ops.hinge_embedding_loss(input, target, margin, how)


def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """For each pair of rows, 1 - cosine for a target of 1, and max(0, cosine - margin) for -1."""
    how = reduction_from(size_average, reduce, reduction)
    return ops.cosine_embedding_loss(input1, input2, target, margin, how)


@accepts_spellings
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """max(0, margin + d(anchor, positive) - d(anchor, negative)), by `pairwise_distance`.

    With `swap`, d(positive, negative) takes the last term's place where it is less.
    """
    how = reduction_from(size_average, reduce, reduction)
    return ops.triplet_margin_loss(anchor, positive, negative, margin, p, eps, swap, how)


def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """`triplet_margin_loss` by any distance."""
    name, how = "triplet_margin_with_distance_loss", reduction_from(None, None, reduction)
    if distance_function is None:
        return ops.triplet_margin_loss(anchor, positive, negative, margin, swap=swap, reduction=how)
    if not margin > 0:
        raise ct.ArgumentError(f"{name}: margin must be positive, not {margin}")
    if not anchor.dim() == positive.dim() == negative.dim():
        shapes = [list(x.shape) for x in (anchor, positive, negative)]
        raise ct.ShapeError(f"{name}: the shapes {shapes} differ in their number of dimensions")
    distance = traced(distance_function)
    near, far = distance(anchor, positive), distance(anchor, negative)
    if swap:
        far = ops.minimum(far, distance(positive, negative))
    return ops.margin_ranking_loss(far, near, ct.ones_like(near), margin, how)


@accepts_spellings
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """max(0, margin - the label's score + another's)^p, summed and divided by the classes."""
    how = reduction_from(size_average, reduce, reduction)
    return ops.multi_margin_loss(input, target, p, margin, weight, how)


@accepts_spellings
def multilabel_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`multi_margin_loss` of several labels, which each row of `target` lists up to a -1."""
    how = reduction_from(size_average, reduce, reduction)
    return ops.multilabel_margin_loss(input, target, how)
