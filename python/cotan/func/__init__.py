"""Transforms that turn a function into another. They nest, in any order.

Arguments and results may be tensors inside tuples, lists and dicts.
"""

from cotan.func._derivatives import grad, grad_and_value, hessian, jacfwd, jacrev, jvp, vjp
from cotan.func._modules import functional_call, stack_module_state
from cotan.func._vmap import vmap

__all__ = [
    "functional_call",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "stack_module_state",
    "vjp",
    "vmap",
]
