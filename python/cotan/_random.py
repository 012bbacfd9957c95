"""Generators of random numbers."""

from __future__ import annotations

import operator
import os
from typing import Any, Self, SupportsIndex

from cotan import _C, _dtypes
from cotan._C import Tensor
from cotan._errors import ArgumentError
from cotan._placement import CPU, DeviceLike, check_placement

__all__ = [
    "Generator",
    "default_generator",
    "get_rng_state",
    "initial_seed",
    "manual_seed",
    "seed",
    "set_rng_state",
]

_STATE_BYTES = 16


class Generator(_C.GeneratorBase):
    """A seed and a count of draws. A draw depends on nothing else, such as the number of threads.

    A new generator has the seed 0.
    """

    __module__ = "cotan"

    device = CPU

    def __init__(self, device: DeviceLike = "cpu") -> None:
        check_placement("Generator", device)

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


def manual_seed(seed: SupportsIndex) -> Generator:
    """Seeds the default generator, and returns it."""
    return default_generator.manual_seed(seed)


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
