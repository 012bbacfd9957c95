"""The grad modes, under the name of PyTorch's module for them."""

from cotan.autograd._modes import enable_grad, inference_mode, no_grad, set_grad_enabled

__all__ = ["enable_grad", "inference_mode", "no_grad", "set_grad_enabled"]
