"""Ops whose derivative the user writes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from cotan import _C
from cotan._C import Tensor

__all__ = ["Function", "FunctionCtx", "InplaceFunction", "once_differentiable"]

_Function = TypeVar("_Function", bound=Callable[..., Any])


class FunctionCtx:
    """What ``forward`` leaves for ``backward``. It also takes attributes of the user's."""

    needs_input_grad: tuple[bool, ...]

    _to_save: tuple[Tensor | None, ...] = ()
    _saved: tuple[Tensor | None, ...] | None = None
    _dirty: tuple[Tensor, ...] = ()
    _constant: tuple[Tensor, ...] = ()
    _materialize = True

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keeps tensors for ``saved_tensors``. A write to one before then is an error."""
        for place, tensor in enumerate(tensors):
            if tensor is not None and not isinstance(tensor, Tensor):
                raise TypeError(
                    f"save_for_backward: argument {place} must be a Tensor or None, not "
                    f"{type(tensor).__name__}; keep other values as attributes of ctx"
                )
        self._to_save = tensors

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """Inside ``backward``, what was given to ``save_for_backward``."""
        if self._saved is None:
            raise RuntimeError("saved_tensors can only be read inside backward")
        return self._saved

    saved_variables = saved_tensors  # its early name

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """Does nothing: every derivative, ``jvp`` too, comes from ``backward``."""

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Declares the inputs that ``forward`` changed in place. It must return them too."""
        self._dirty = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Declares the outputs that have no gradient."""
        self._constant = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """With False, ``backward`` gets None instead of zeros for an output that was not used."""
        self._materialize = value


class Function:
    """An op with its own derivative. Subclass it, and call ``apply``.

    ``forward(ctx, *inputs)`` runs with grad mode off. ``backward(ctx, *output_grads)`` returns a
    gradient or None per input; if it is written with ordinary ops, it can be differentiated again.
    A class with ``setup_context(ctx, inputs, output)`` has a ``forward`` without ``ctx``.
    """

    forward: Callable[..., Any]
    backward: Callable[..., Any]
    setup_context: Callable[..., Any]

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Runs ``forward``, and records ``backward`` as its derivative."""
        if not hasattr(cls, "forward"):
            raise NotImplementedError(f"{cls.__name__} has no forward")
        separate_setup = hasattr(cls, "setup_context")
        if kwargs or separate_setup:
            args = _as_positional(cls, args, kwargs, separate_setup)
        ctx = FunctionCtx()
        recording = _C.set_grad_enabled(False)
        try:
            ctx.needs_input_grad = tuple(
                [recording and isinstance(arg, Tensor) and arg.requires_grad for arg in args]
            )
            if separate_setup:
                output = _C.traced(cls.forward)(*args)
                _C.traced(cls.setup_context, ctx)(ctx, args, output)
            else:
                output = _C.traced(cls.forward, ctx)(ctx, *args)
        finally:
            _C.set_grad_enabled(recording)
        if not isinstance(output, tuple):
            return _record(cls, ctx, args, (output,))[0]
        return getattr(output, "_make", tuple)(_record(cls, ctx, args, output))


class InplaceFunction(Function):
    """An early name for a ``Function`` that may call ``mark_dirty``, as any may now."""


def _as_positional(
    cls: type[Function], args: tuple[Any, ...], kwargs: dict[str, Any], separate_setup: bool
) -> tuple[Any, ...]:
    import inspect  # slow to import

    context = () if separate_setup else (None,)
    bound = inspect.signature(cls.forward).bind(*context, *args, **kwargs)
    bound.apply_defaults()
    if bound.kwargs:
        raise TypeError(f"{cls.__name__}.forward cannot have keyword-only arguments")
    return bound.args[len(context) :]


def _among(tensor: object, tensors: tuple[Any, ...]) -> bool:
    return any(tensor is other for other in tensors)


def _roles(
    outputs: list[Tensor], dirty: tuple[Tensor, ...], constant: tuple[Tensor, ...]
) -> tuple[int, ...]:
    def role(output: Tensor) -> int:
        if _among(output, dirty):
            return _C.OUTPUT_OVERWRITTEN
        return _C.OUTPUT_CONSTANT if _among(output, constant) else _C.OUTPUT_DIFFERENTIABLE

    return tuple(map(role, outputs))


def _record(
    cls: type[Function], ctx: FunctionCtx, args: tuple[Any, ...], outputs: tuple[Any, ...]
) -> list[Any]:
    """The outputs, with the Function as the history of the tensors among them."""
    saved, dirty, constant = ctx._to_save, ctx._dirty, ctx._constant
    # The tape holds the context, so outputs left in it would never be freed.
    ctx._to_save = ctx._dirty = ctx._constant = ()
    for tensor in dirty:
        if not (_among(tensor, args) and _among(tensor, outputs)):
            raise RuntimeError(
                f"{cls.__name__}: mark_dirty takes only inputs that are also returned"
            )
    results, places, tensors = list(outputs), [], []
    for place, output in enumerate(outputs):
        if isinstance(output, Tensor):
            places.append(place)
            tensors.append(output)
    if tensors and True in ctx.needs_input_grad:
        inputs, is_tensor = [], []
        for arg in args:
            is_tensor.append(isinstance(arg, Tensor))
            inputs.append(arg if is_tensor[-1] else None)
        roles = _roles(tensors, dirty, constant) if dirty or constant else None
        rule: Callable[..., Any] = _Rule(cls, ctx, is_tensor, places, len(outputs))
        if _C.is_tracing():
            from cotan._compile.contexts import saving_attributes

            rule, saved = saving_attributes(rule, ctx, saved)
        made = _C.custom_gradient(
            cls.__name__, rule, inputs, tensors, saved, roles, not ctx._materialize
        )
    else:
        made = tuple(
            tensor.detach() if tensor.requires_grad and not _among(tensor, dirty) else tensor
            for tensor in tensors
        )
    for place, tensor in zip(places, made):
        results[place] = tensor
    return results


class _Rule:
    """Calls a Function's ``backward`` for the tape, which knows only of the tensor outputs."""

    def __init__(
        self,
        function: type[Function],
        ctx: FunctionCtx,
        is_tensor: list[bool],
        tensor_outputs: list[int],
        output_count: int,
    ) -> None:
        self.function = function
        self.ctx = ctx
        self.is_tensor = is_tensor
        self.tensor_outputs = tensor_outputs
        self.output_count = output_count

    def __call__(
        self, saved: tuple[Tensor | None, ...], given: tuple[Tensor | None, ...]
    ) -> list[Tensor | None]:
        backward = getattr(self.function, "backward", None) or getattr(self.function, "vjp", None)
        if backward is None:
            raise NotImplementedError(f"{self.function.__name__} has no backward")
        output_grads: list[Tensor | None] = [None] * self.output_count
        for place, grad in zip(self.tensor_outputs, given):
            output_grads[place] = grad
        ctx = self.ctx
        outer, ctx._saved = ctx._saved, saved
        try:
            returned = _C.traced(backward, ctx)(ctx, *output_grads)
        finally:
            ctx._saved = outer
        return self._checked(returned if isinstance(returned, tuple) else (returned,))

    def _checked(self, grads: tuple[Any, ...]) -> list[Tensor | None]:
        name, count = f"{self.function.__name__}.backward", len(self.is_tensor)
        if len(grads) < count or any(extra is not None for extra in grads[count:]):
            raise RuntimeError(
                f"{name} returned an incorrect number of gradients: {len(grads)} for {count} inputs"
            )
        for place, (grad, is_tensor) in enumerate(zip(grads, self.is_tensor)):
            if grad is not None and not is_tensor:
                raise RuntimeError(f"{name} returned a gradient for input {place}, a non-tensor")
            if grad is not None and not isinstance(grad, Tensor):
                raise TypeError(f"{name} returned a {type(grad).__name__} for input {place}")
        return [grad if needed else None for grad, needed in zip(grads, self.ctx.needs_input_grad)]


class _Undifferentiable(Function):
    """Gives ``results`` a history through ``sources`` that fails when it is walked."""

    @staticmethod
    def forward(ctx: Any, name: str, results: Any, *sources: Any) -> Any:
        ctx.name = name
        return results

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        raise RuntimeError(
            f"{ctx.name} is marked once_differentiable, but was differentiated twice"
        )


def once_differentiable(backward: _Function) -> _Function:
    """Runs a Function's ``backward`` with grad mode off. A second derivative is then an error."""

    @functools.wraps(backward)
    def guarded(ctx: FunctionCtx, *grads: Any) -> Any:
        recording = _C.set_grad_enabled(False)
        try:
            results = _C.traced(backward)(ctx, *grads)
        finally:
            _C.set_grad_enabled(recording)
        if not recording:
            return results
        return _Undifferentiable.apply(backward.__qualname__, results, *grads, *ctx.saved_tensors)

    return cast(_Function, guarded)
