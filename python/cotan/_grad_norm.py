"""The norms of a module's gradients, for logging."""

from __future__ import annotations

import math
import numbers
from typing import TYPE_CHECKING

from cotan import _C

if TYPE_CHECKING:
    from cotan.nn import Module


def norm_order(norm_type: float | str) -> float:
    """`norm_type` as a float. It is a ValueError unless that is positive."""
    order = math.inf if isinstance(norm_type, str) and norm_type == "inf" else norm_type
    if isinstance(order, bool) or not isinstance(order, numbers.Real) or not float(order) > 0:
        raise ValueError(
            f"`norm_type` must be a positive number or 'inf' (the largest magnitude), "
            f"not {norm_type!r}"
        )
    return float(order)


def grad_norm(
    module: Module, norm_type: float | str = 2, group_separator: str = "/", digits: int | None = 4
) -> dict[str, float]:
    """The norm of each parameter's gradient, and of all of them together.

    The keys are `grad_2.0_norm/<name>` for each parameter that has a gradient, and
    `grad_2.0_norm_total`. Without gradients the result is empty.

    Args:
        module: the owner of the parameters.
        norm_type: the order of the norm: a positive number, or "inf".
        group_separator: what stands before a parameter's name in its key.
        digits: the decimals to round to, or None. The total comes from unrounded norms.
    """
    order = norm_order(norm_type)
    params = {name: param for name, param in module.named_parameters() if param.grad is not None}
    if not params:
        return {}
    total, each = _C.grad_norm(list(params.values()), order)
    stem = f"grad_{order}_norm"
    norms = {f"{stem}{group_separator}{name}": norm for name, norm in zip(params, each.tolist())}
    norms[f"{stem}_total"] = total.item()
    return norms if digits is None else {key: round(norm, digits) for key, norm in norms.items()}
