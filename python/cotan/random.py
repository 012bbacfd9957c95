"""The default generator."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from cotan._random import (
    default_generator,
    get_rng_state,
    initial_seed,
    manual_seed,
    seed,
    set_rng_state,
)

__all__ = [
    "default_generator",
    "fork_rng",
    "get_rng_state",
    "initial_seed",
    "manual_seed",
    "seed",
    "set_rng_state",
]


@contextlib.contextmanager
def fork_rng(
    devices: object = None, enabled: bool = True, *, device_type: str | None = None
) -> Iterator[None]:
    """Puts the default generator back afterwards, as though the block had drawn nothing."""
    state = get_rng_state() if enabled else None
    try:
        yield
    finally:
        if state is not None:
            set_rng_state(state)
