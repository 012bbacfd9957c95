"""Weight normalization (Salimans and Kingma, 2016), by a hook."""

from __future__ import annotations

from cotan import Tensor
from cotan.nn._arguments import AnyModule
from cotan.nn.modules.module import Module
from cotan.nn.parameter import Parameter
from cotan.nn.utils._weight_norms import (
    lengths,
    parameter_to_replace,
    pop_hook,
)

__all__ = ["WeightNorm", "remove_weight_norm", "weight_norm"]


class WeightNorm:
    """The forward pre-hook that `weight_norm` adds."""

    def __init__(self, name: str, dim: int | None) -> None:
        self.name = name
        self.dim = -1 if dim is None else dim

    def compute_weight(self, module: Module) -> Tensor:
        """The weight, from its present lengths and direction."""
        direction: Tensor = getattr(module, self.name + "_v")
        length: Tensor = getattr(module, self.name + "_g")
        return direction * (length / lengths(direction, self.dim))

    def __call__(self, module: Module, inputs: object) -> None:
        setattr(module, self.name, self.compute_weight(module))


def weight_norm(module: AnyModule, name: str = "weight", dim: int | None = 0) -> AnyModule:
    """Replaces a parameter by its lengths, `<name>_g`, and its direction, `<name>_v`.

    Each slice along `dim` has a length of its own; with None there is one for all. The attribute
    `name` is computed from the two before each call.
    """
    weight = parameter_to_replace("weight_norm", module, name).detach()
    hook = WeightNorm(name, dim)
    length = Parameter(lengths(weight, hook.dim))
    delattr(module, name)
    module.register_parameter(name + "_g", length)
    module.register_parameter(name + "_v", Parameter(weight))
    hook(module, ())
    module.register_forward_pre_hook(hook)
    return module


def remove_weight_norm(module: AnyModule, name: str = "weight") -> AnyModule:
    """Undoes `weight_norm`, and keeps the present weight."""
    weight = pop_hook("remove_weight_norm", module, WeightNorm, name).compute_weight(module)
    for suffix in "", "_g", "_v":
        delattr(module, name + suffix)
    module.register_parameter(name, Parameter(weight))
    return module
