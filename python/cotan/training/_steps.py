"""What a `Model` compiles. This file is traced as a user's code is."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import cotan as ct
from cotan import Tensor

if TYPE_CHECKING:
    from cotan.nn import Module
    from cotan.optim import Optimizer

Measure = Callable[[Any, Any], Tensor]  # of an output and a target: a loss, or a metric


def accuracy(output: Tensor, target: Tensor) -> Tensor:
    """The share of labels that have the greatest score. The classes are on axis 1.

    Negative labels count for nothing. Of probabilities, the greatest is the label.
    """
    if output.dim() < 2 or output.shape[1] < 2:
        raise ct.ShapeError(
            f"accuracy: the output must be [batch, classes, ...], not {list(output.shape)}; "
            "for one logit per label, use binary_accuracy"
        )
    guesses = output.argmax(1)
    labels = target.argmax(1) if target.shape == output.shape else target.reshape(guesses.shape)
    return (guesses == labels).sum().double() / (labels >= 0).sum()


def binary_accuracy(output: Tensor, target: Tensor) -> Tensor:
    """The share of logits that are positive just where the target is above one half."""
    return ((output > 0) == (target.reshape(output.shape) > 0.5)).double().mean()


def forward(net: Module, *inputs: Any) -> Any:
    return net(*inputs)


def _measured(measures: Sequence[Measure], output: Any, target: Any) -> list[Tensor]:
    place = target.device if isinstance(target, Tensor) else None
    return [
        ct.as_tensor(measure(output, target), device=place).double().mean() for measure in measures
    ]


def scores(net: Module, measures: Sequence[Measure], *batch: Any) -> Tensor:
    """A vector with the mean of each measure."""
    return ct.stack(_measured(measures, net(*batch[:-1]), batch[-1]))


def gradients(
    net: Module,
    measures: Sequence[Measure],
    optimizer: Optimizer,
    statistics: Sequence[Tensor],
    *batch: Any,
) -> tuple[Tensor, list[Tensor]]:
    """Differentiates the first measure. Returns `scores`, and what `statistics` held before."""
    before = [tensor.clone() for tensor in statistics]
    net.zero_grad()
    optimizer.zero_grad()
    output = net(*batch[:-1])
    loss = measures[0](output, batch[-1])
    if not isinstance(loss, Tensor):
        raise TypeError(f"fit: loss_fn must return a tensor, not {type(loss).__name__}")
    loss = loss.mean()
    loss.backward()
    with ct.no_grad():
        return ct.stack([loss.double(), *_measured(measures[1:], output, batch[-1])]), before
