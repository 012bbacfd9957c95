"""The attributes of a custom gradient's context, whose `backward` may be traced much later."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cotan import _C
from cotan._C import Tensor
from cotan._compile import values
from cotan._compile.recipes import Recipe, Recipes, Run
from cotan._compile.trace import current


class _Saving(Recipes):
    """Writes recipes that give traced values again, in another trace."""

    def write(self, value: Any) -> Recipe:
        if isinstance(value, Tensor) and _C.is_traced(value):
            position = self.position(value)
            return lambda run: run.tensors[position]
        if values.is_traced_value(value) and hasattr(type(value), "tensor"):
            cls, position = type(value), self.position(value.tensor)
            return lambda run: cls(run.tensors[position])
        apart = None if id(value) in self.trace.reads.known else values.take_apart(value)
        if apart is None or values.is_module(value):
            # An object from outside is read again through this very reference.
            self.trace.reads.pin(value)
            return lambda run: value
        return self._copy(value)


def saving_attributes(
    rule: Callable[..., Any], context: Any, saved: tuple[Tensor | None, ...]
) -> tuple[Callable[..., Any], tuple[Tensor | None, ...]]:
    """The rule and its saved tensors, with the traced ones that the context holds among them."""
    recipes, kept = _Saving(current()), {}
    recipes.trace.has_custom_gradients = True
    for name, value in vars(context).items():
        before = recipes.traced_count
        recipe = recipes.write(value)
        if recipes.traced_count > before:
            kept[name] = recipe
    count = len(saved)

    def restoring(saved: tuple[Any, ...], given: tuple[Tensor | None, ...]) -> Any:
        run = Run(saved[count:])
        vars(context).update({name: recipe(run) for name, recipe in kept.items()})
        return rule(saved[:count], given)

    return (restoring, (*saved, *recipes.tensors)) if kept else (rule, saved)
