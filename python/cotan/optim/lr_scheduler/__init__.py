"""Schedules for learning rates.

A scheduler sets the "lr" of each of an optimizer's groups. Call its `step` after the optimizer's,
and outside of compiled functions: a graph reads the new rate without being traced again.

Schedulers have PyTorch's attributes, since those are the keys of their `state_dict`.
"""

from cotan.optim.lr_scheduler._base import LRScheduler
from cotan.optim.lr_scheduler._base import _LRScheduler as _LRScheduler
from cotan.optim.lr_scheduler._combined import ChainedScheduler, SequentialLR
from cotan.optim.lr_scheduler._cycles import CosineAnnealingWarmRestarts, CyclicLR, OneCycleLR
from cotan.optim.lr_scheduler._decay import (
    ConstantLR,
    CosineAnnealingLR,
    ExponentialLR,
    LambdaLR,
    LinearLR,
    MultiplicativeLR,
    MultiStepLR,
    PolynomialLR,
    StepLR,
)
from cotan.optim.lr_scheduler._plateau import ReduceLROnPlateau

__all__ = [
    "ChainedScheduler",
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "CyclicLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "MultiplicativeLR",
    "OneCycleLR",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]
