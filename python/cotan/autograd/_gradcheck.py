"""Checking derivatives against finite differences."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any

from cotan import _dtypes
from cotan._C import Tensor, ops
from cotan._errors import ArgumentError
from cotan._nested import leaves
from cotan._random import Generator
from cotan.autograd._jacobians import dense_blocks, jacobian_blocks, or_zeros, pull_back
from cotan.autograd._modes import enable_grad

# They choose how PyTorch checks, or ask about its vmap. Here the whole Jacobian is compared.
_HINTS = (
    "check_batched_grad",
    "check_grad_dtypes",
    "check_undefined_grad",
    "fast_mode",
    "masked",
    "nondet_tol",
)
_FORWARD_MODE = ("check_batched_forward_grad", "check_forward_ad", "check_fwd_over_rev")
_REVERSE_MODE = ("check_backward_ad", "check_rev_over_rev")


class GradcheckError(RuntimeError):
    """A derivative does not agree with finite differences."""


def _check_options(name: str, options: dict[str, Any]) -> None:
    for option, value in options.items():
        if option not in _HINTS + _FORWARD_MODE + _REVERSE_MODE:
            raise TypeError(f"{name}() got an unexpected keyword argument {option!r}")
        if option not in _HINTS and bool(value) != (option in _REVERSE_MODE):
            raise NotImplementedError(f"{name}: {option}={value} is not implemented")


def _as_tuple(given: Any) -> tuple[Any, ...]:
    return tuple(given) if isinstance(given, tuple | list) else (given,)


def _float_tensors(result: Any) -> list[Tensor]:
    return [y for y in leaves(result, Tensor) if y.is_floating_point()]


def _variables(name: str, inputs: Sequence[Any]) -> list[Tensor]:
    found = [x for x in inputs if isinstance(x, Tensor) and x.requires_grad]
    if not found:
        raise ArgumentError(f"{name}: at least one input must require grad")
    if any(x.dtype is not _dtypes.float64 for x in found):
        warnings.warn(f"{name}: finite differences need float64 inputs", stacklevel=4)
    return found


def _slopes(evaluate: Callable[[], list[Tensor]], x: Tensor, eps: float) -> Iterator[list[Tensor]]:
    """Central differences by each element in turn. `x` itself moves, as a module may hold it."""
    memory = x.data
    for position in product(*map(range, x.shape)):
        original, sides = memory[position].clone(), []
        try:
            for step in (eps, -eps):
                memory[position] = original + step
                sides.append([y.detach().to(_dtypes.float64, copy=True) for y in evaluate()])
        finally:
            memory[position] = original
        yield [(above - below) / (2 * eps) for above, below in zip(*sides)]


def _compare(
    name: str,
    func: Callable[..., Any],
    inputs: Sequence[Any],
    tolerances: tuple[float, float, float],
    raise_exception: bool,
) -> bool:
    eps, atol, rtol = tolerances
    variables = _variables(name, inputs)

    def evaluate() -> list[Tensor]:
        with enable_grad():
            return _float_tensors(func(*inputs))

    outputs = evaluate()
    found = [dense_blocks(jacobian_blocks(y, variables, False), y, variables) for y in outputs]
    # Beside outputs that have a gradient, one that has none is taken to be marked so on purpose.
    has_any = any(y.requires_grad for y in outputs)
    for j, x in enumerate(variables):
        for i, columns in enumerate(zip(*_slopes(evaluate, x, eps))):
            numerical = ops.stack(columns, -1).view(found[i][j].shape)
            agrees = ops.isclose(found[i][j].double(), numerical, rtol, atol).all()
            if agrees or (has_any and not outputs[i].requires_grad):
                continue
            if not raise_exception:
                return False
            raise GradcheckError(
                f"{name}: Jacobian mismatch for output {i} with respect to input {j}\n"
                f"numerical: {numerical}\nanalytical: {found[i][j]}"
            )
    return True


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    **options: Any,
) -> bool:
    """Whether the Jacobian of ``func(*inputs)`` agrees with central differences of step ``eps``.

    The inputs that require grad are checked, and should be float64. A mismatch raises
    ``GradcheckError``, or without ``raise_exception`` gives False.
    """
    _check_options("gradcheck", options)
    return _compare("gradcheck", func, _as_tuple(inputs), (eps, atol, rtol), raise_exception)


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Any,
    grad_outputs: Any = None,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    gen_non_contig_grad_outputs: bool = False,
    raise_exception: bool = True,
    **options: Any,
) -> bool:
    """``gradcheck`` of the backward pass, by the inputs and by ``grad_outputs`` (else random)."""
    _check_options("gradgradcheck", options)
    args = _as_tuple(inputs)

    def outputs() -> list[Tensor]:
        with enable_grad():
            return [y for y in _float_tensors(func(*args)) if y.requires_grad]

    def drawn(like: Tensor, generator: Generator) -> Tensor:
        pairs = like.new_empty((*like.shape, 2)).uniform_(-1, 1, generator=generator)[..., 0]
        return (pairs if gen_non_contig_grad_outputs else pairs.clone()).detach().requires_grad_()

    if grad_outputs is None:
        generator = Generator()
        grad_outputs = [drawn(y, generator) for y in outputs()]
    weights = _as_tuple(grad_outputs)
    variables = [x for x in args if isinstance(x, Tensor) and x.requires_grad]

    def gradients(*_: Any) -> tuple[Tensor, ...]:
        return or_zeros(pull_back(outputs(), variables, weights, True), variables)

    return _compare("gradgradcheck", gradients, args + weights, (eps, atol, rtol), raise_exception)
