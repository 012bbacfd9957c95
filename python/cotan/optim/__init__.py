"""Optimizers."""

from cotan.optim._builtin import SGD, Adam, Adamax, AdamW
from cotan.optim.optimizer import Optimizer

__all__ = ["SGD", "Adam", "AdamW", "Adamax", "Optimizer"]
