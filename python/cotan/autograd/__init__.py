"""Derivatives of any order: backward passes, custom derivatives and the grad mode."""

from cotan._C import is_grad_enabled
from cotan.autograd._backward import backward, grad
from cotan.autograd._history import Node
from cotan.autograd._modes import enable_grad, inference_mode, no_grad, set_grad_enabled
from cotan.autograd.anomaly_mode import detect_anomaly, set_detect_anomaly
from cotan.autograd.function import Function, FunctionCtx, once_differentiable

__all__ = [
    "Function",
    "FunctionCtx",
    "Node",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "grad",
    "inference_mode",
    "is_grad_enabled",
    "no_grad",
    "once_differentiable",
    "set_detect_anomaly",
    "set_grad_enabled",
]
