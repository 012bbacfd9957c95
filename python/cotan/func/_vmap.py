"""Mapping a function over an axis."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Literal

from cotan import _C
from cotan._C import Tensor, ops
from cotan._errors import ArgumentError, CompileError, ShapeError
from cotan._nested import leaves, with_leaves
from cotan._random import default_generator


def _dims_of_leaves(role: str, dims: Any, nest: Any) -> Iterator[int | None]:
    """An int or None stands for all that is inside its part of `nest`."""
    if dims is None or isinstance(dims, int):
        yield from [dims] * len(leaves(nest))
    elif isinstance(dims, dict) and isinstance(nest, dict) and dims.keys() == nest.keys():
        for key, item in nest.items():
            yield from _dims_of_leaves(role, dims[key], item)
    elif (
        isinstance(dims, list | tuple) and isinstance(nest, list | tuple) and len(dims) == len(nest)
    ):
        for dim, item in zip(dims, nest):
            yield from _dims_of_leaves(role, dim, item)
    else:
        raise ArgumentError(f"vmap: {role} has {dims!r}, which does not match what it is for")


def _calls(args: tuple[Any, ...], in_dims: Any) -> list[Any]:
    """The arguments of each call."""
    items, slices = leaves(args), {}
    for place, dim in enumerate(_dims_of_leaves("in_dims", in_dims, args)):
        if dim is None:
            continue
        if not isinstance(items[place], Tensor):
            kind = type(items[place]).__name__
            raise ArgumentError(f"vmap: an argument is a {kind}, so its in_dims must be None")
        slices[place] = items[place].unbind(dim)
    sizes = sorted(set(map(len, slices.values())))
    if len(sizes) != 1 or sizes == [0]:
        raise ShapeError(f"vmap: the mapped axes need one size, above 0, but they have {sizes}")
    return [
        with_leaves(
            args, object, (slices[at][i] if at in slices else x for at, x in enumerate(items))
        )
        for i in range(sizes[0])
    ]


def _results(func: Any, calls: list[Any], kwargs: Any, randomness: str) -> Iterator[Any]:
    if _C.is_tracing() and randomness == "same":
        raise CompileError("vmap: a compiled function cannot have randomness='same'")
    watches = randomness != "different" and not _C.is_tracing()
    start = default_generator._get_counter() if watches else None
    for args in calls:
        if start and randomness == "same":
            default_generator._set_counter(*start)
        yield _C.traced(func)(*args, **kwargs)
        if start and randomness == "error" and default_generator._get_counter() != start:
            raise RuntimeError(
                "vmap: the function draws random numbers; pass randomness='different' or 'same'"
            )


def _joined(parts: tuple[Any, ...], dim: int | None) -> Any:
    if dim is None:
        return parts[0]
    if not isinstance(parts[0], Tensor):
        raise ArgumentError(
            f"vmap: the function must return Tensors, not {type(parts[0]).__name__}"
        )
    return ops.stack(parts, dim)


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: Literal["error", "different", "same"] = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """Calls ``func`` on each slice along ``in_dims``, and stacks the results along ``out_dims``.

    This is a plain loop, so it is no quicker than one. None in ``in_dims`` passes an argument
    whole, as keyword arguments are. A function that draws from the default generator needs a
    ``randomness``, except in a compiled function, where the default is ``"different"``.
    """
    if randomness not in ("error", "different", "same"):
        raise ArgumentError("vmap: randomness must be 'error', 'different' or 'same'")

    def mapped(*args: Any, **kwargs: Any) -> Any:
        results = list(_results(func, _calls(args, in_dims), kwargs, randomness))
        is_single = isinstance(results[0], Tensor) and isinstance(out_dims, tuple)
        dims = list(_dims_of_leaves("out_dims", out_dims, results[:1] if is_single else results[0]))
        return with_leaves(results[0], object, map(_joined, zip(*map(leaves, results)), dims))

    return mapped
