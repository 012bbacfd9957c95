"""Derivatives of any order: backward passes, custom derivatives and the grad mode."""

import typing as _typing

from cotan._lazy import lazy_attribute as _lazy_attribute
from cotan._legacy import Variable
from cotan.autograd import _history  # noqa: F401  (it adds Tensor's methods)
from cotan.autograd._backward import backward, grad
from cotan.autograd._modes import enable_grad, inference_mode, no_grad, set_grad_enabled
from cotan.autograd.anomaly_mode import detect_anomaly, set_detect_anomaly
from cotan.autograd.function import Function

__all__ = [
    "Function",
    "GradcheckError",
    "Variable",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "inference_mode",
    "no_grad",
    "set_detect_anomaly",
    "set_grad_enabled",
]

if _typing.TYPE_CHECKING:
    from cotan.autograd import functional as functional
    from cotan.autograd._gradcheck import GradcheckError, gradcheck, gradgradcheck
else:
    _LAZY_NAMES = dict.fromkeys(("GradcheckError", "gradcheck", "gradgradcheck"), "_gradcheck")

    def __getattr__(name):
        return _lazy_attribute(__name__, name, _LAZY_NAMES)
