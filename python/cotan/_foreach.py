"""`cotan._foreach_add_` and its kin, with which optimizers written for PyTorch treat many tensors.

Each applies a method of `Tensor` to every tensor of its first list. Another argument is a list with
one entry for each, or one value for all.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from cotan import Tensor
from cotan._errors import ShapeError

_PREFIX = "_foreach_"
_SCALED = ("addcdiv", "addcmul")  # their third argument is a keyword of the method
_METHOD_NAMES = (
    "abs acos add addcdiv addcmul asin atan ceil clamp_max clamp_min copy cos cosh div erf erfc "
    "exp expm1 floor frac lerp lgamma log log10 log1p log2 max maximum minimum mul neg norm pow "
    "reciprocal round rsqrt sigmoid sign sin sinh sqrt sub tan tanh trunc zero"
)
_METHODS = frozenset(_METHOD_NAMES.split())
_IN_PLACE_FORMS = {"maximum_": "clamp_min_", "minimum_": "clamp_max_"}
_KEYWORDS = {"scalars": "value", "ord": "p"}


def _each(name: str, value: Any, count: int) -> Sequence[Any]:
    if not isinstance(value, list | tuple):
        return [value] * count
    if len(value) != count:
        raise ShapeError(f"{name}: the lists must be equally long, not {count} and {len(value)}")
    return value


def _over_lists(name: str, method: str) -> Callable[..., Any]:
    def apply(*args: Any, **kwargs: Any) -> Any:
        if method == "pow" and not isinstance(args[0], list | tuple):
            return tuple(args[0] ** exponent for exponent in args[1])
        tensors, *operands = args
        if not isinstance(tensors, list | tuple):
            raise TypeError(f"{name}: expected a list of tensors, not {type(tensors).__name__}")
        kwargs = {_KEYWORDS.get(key, key): value for key, value in kwargs.items()}
        if method.rstrip("_") in _SCALED:
            if len(operands) == 3:
                kwargs["value"] = operands.pop()
            if isinstance(kwargs.get("value"), Tensor) and kwargs["value"].ndim:
                kwargs["value"] = kwargs["value"].unbind()
        columns = [_each(name, operand, len(tensors)) for operand in operands]
        named = {key: _each(name, value, len(tensors)) for key, value in kwargs.items()}
        results = tuple(
            getattr(tensor, method)(*row, **{key: values[i] for key, values in named.items()})
            for i, (tensor, *row) in enumerate(zip(tensors, *columns))
        )
        return tensors if method.endswith("_") else results

    apply.__name__ = apply.__qualname__ = name
    apply.__doc__ = f"`Tensor.{method}` on each tensor of a list."
    return apply


def __getattr__(name: str) -> Callable[..., Any]:
    method = name.removeprefix(_PREFIX)
    is_known = name.startswith(_PREFIX) and method.removesuffix("_") in _METHODS
    method = _IN_PLACE_FORMS.get(method, method)
    if not (is_known and hasattr(Tensor, method)):
        raise AttributeError(f"module 'cotan' has no attribute {name!r}")
    function = globals()[name] = _over_lists(name, method)
    return function
