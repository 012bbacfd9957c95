"""Making a module whose parameters are about to be overwritten."""

from __future__ import annotations

from typing import Any

import cotan as ct
from cotan.nn._arguments import AnyModule

__all__ = ["skip_init"]


def skip_init(module_cls: type[AnyModule], *args: Any, **kwargs: Any) -> AnyModule:
    """`module_cls(*args, **kwargs)`, with the random state left as it was.

    Count on no values in its parameters. Unlike PyTorch's, this saves no time.
    """
    state = ct.get_rng_state()
    try:
        return module_cls(*args, **kwargs)
    finally:
        ct.set_rng_state(state)
