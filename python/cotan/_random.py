"""Generators of random numbers, and the spellings of some draws."""

from __future__ import annotations

import operator
import os
from typing import Any, Self, SupportsIndex

from cotan import _C, _dtypes
from cotan._C import Tensor, ops
from cotan._checks import checked_tensor
from cotan._errors import ArgumentError
from cotan._methods import tensor_method
from cotan._placement import CPU, DeviceLike, resolved

__all__ = [
    "Generator",
    "default_generator",
    "get_rng_state",
    "initial_seed",
    "manual_seed",
    "randint_like",
    "seed",
    "set_rng_state",
]

_STATE_BYTES = 16
_SIGNIFICAND_BITS = {"float64": 53, "float32": 24, "float16": 11, "bfloat16": 8}


class Generator(_C.GeneratorBase):
    """A seed and a count of draws. A draw depends on nothing else, such as the number of threads.

    A new generator has the seed 0. It draws for any device, whichever it was made for.
    """

    __module__ = "cotan"

    device = CPU

    def __init__(self, device: DeviceLike = "cpu") -> None:
        self.device = resolved("Generator", device)

    def manual_seed(self, seed: SupportsIndex) -> Self:
        """Starts the sequence of ``seed`` afresh, and returns this generator."""
        value = operator.index(seed)
        if not -(2**63) <= value < 2**64:
            raise ArgumentError(f"manual_seed: {value} does not fit in 64 bits")
        self._set_counter(value % 2**64, 0)
        return self

    def seed(self) -> int:
        """Takes a seed from the operating system, and returns it."""
        return self.manual_seed(int.from_bytes(os.urandom(8))).initial_seed()

    def initial_seed(self) -> int:
        """The latest seed."""
        return self._get_counter()[0]

    def get_state(self) -> Tensor:
        """The whole state as a uint8 tensor, to resume from."""
        packed = b"".join(part.to_bytes(8, "little") for part in self._get_counter())
        return _C.copy_bytes(packed, _dtypes.uint8)

    def set_state(self, new_state: Tensor) -> Self:
        """Goes back to what ``get_state`` returned, and returns this generator."""
        if not (
            isinstance(new_state, Tensor)
            and new_state.dtype is _dtypes.uint8
            and new_state.shape == (_STATE_BYTES,)
        ):
            raise ArgumentError(
                f"set_state: the state is a uint8 tensor of {_STATE_BYTES} elements"
            )
        draws, seed = divmod(int.from_bytes(bytes(new_state.tolist()), "little"), 2**64)
        self._set_counter(seed, draws)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (), self._get_counter()

    def __setstate__(self, counter: tuple[int, int]) -> None:
        self._set_counter(*counter)


default_generator = Generator._default()


def manual_seed(seed: SupportsIndex | float | str) -> Generator:
    """Seeds the default generator with ``int(seed)``, and returns it."""
    return default_generator.manual_seed(int(seed))


def seed() -> int:
    """Seeds the default generator from the operating system, and returns the seed."""
    return default_generator.seed()


def initial_seed() -> int:
    """The default generator's latest seed."""
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    """The default generator's state."""
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    """Puts the default generator back to what ``get_rng_state`` returned."""
    default_generator.set_state(new_state)


def randint_like(
    input: Tensor, low: int | None = None, high: int | None = None, **options: Any
) -> Tensor:
    """``randint_like(input, low=0, high)``: ``randint`` in the shape and dtype of ``input``."""
    if high is None:
        low, high = 0, low
    if high is None:
        raise TypeError("randint_like() is missing the argument 'high'")
    options["dtype"] = options.get("dtype") or checked_tensor("randint_like", "input", input).dtype
    if options.get("device") is None:
        options["device"] = input.device
    return ops.randint(low or 0, high, input.shape, **options)


def _past_greatest_integer(dtype: _dtypes.dtype) -> int:
    if dtype.is_floating_point:
        return (1 << _SIGNIFICAND_BITS[dtype.name]) + 1
    return 2 if dtype is _dtypes.bool else min(_dtypes.iinfo(dtype).max + 1, 2**63 - 1)


@tensor_method
def random_(
    self: Tensor, *bounds: int | None, generator: Generator | None = None, **named: int | None
) -> Tensor:
    """``random_(to)`` or ``random_(from, to)``: fills the tensor with integers in [from, to).

    By default they run from 0 as far as the dtype holds every integer.
    """
    names = ("to",) if len(bounds) == 1 and "to" not in named else ("from", "to")
    given = dict(zip(names, bounds), **named)
    if len(given) != len(bounds) + len(named) or not given.keys() <= {"from", "to"}:
        raise TypeError("random_() takes the bounds 'from' and 'to', and a generator")
    low, high = given.get("from") or 0, given.get("to")
    high = _past_greatest_integer(self.dtype) if high is None else high
    return self.copy_(randint_like(self, low, high, generator=generator))


@tensor_method
def bernoulli_(
    self: Tensor, p: Tensor | float = 0.5, *, generator: Generator | None = None
) -> Tensor:
    """Sets each element to 1 with probability ``p``, and else to 0."""
    return self.copy_(ops.bernoulli(self, p, generator=generator))


@tensor_method
def exponential_(self: Tensor, lambd: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Fills the tensor with exponential random numbers of mean ``1 / lambd``. None is 0."""
    return ops.exponential_(self, lambd, generator=generator)


@tensor_method
def geometric_(self: Tensor, p: float, *, generator: Generator | None = None) -> Tensor:
    """Fills the tensor with counts of trials up to the first success, which start at 1."""
    return ops.geometric_(self, p, generator=generator)


@tensor_method
def log_normal_(
    self: Tensor, mean: float = 1, std: float = 2, *, generator: Generator | None = None
) -> Tensor:
    """Fills the tensor with numbers whose logarithms are normal, of this mean and deviation."""
    return ops.log_normal_(self, mean, std, generator=generator)


@tensor_method
def cauchy_(
    self: Tensor, median: float = 0, sigma: float = 1, *, generator: Generator | None = None
) -> Tensor:
    """Fills the tensor with Cauchy random numbers."""
    return ops.cauchy_(self, median, sigma, generator=generator)
