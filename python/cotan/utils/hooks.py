"""The handle that registering a hook returns."""

from __future__ import annotations

from collections.abc import MutableMapping, Sequence
from typing import Any, Self

__all__ = ["RemovableHandle"]

_Hooks = MutableMapping[int, Any]


class RemovableHandle:
    """Removes the entry `id` of some dicts: by `remove`, or at the end of a `with` block."""

    next_id = 0

    def __init__(self, hooks_dict: _Hooks, *, extra_dict: _Hooks | Sequence[_Hooks] = ()) -> None:
        extras = extra_dict if isinstance(extra_dict, Sequence) else [extra_dict]
        self._dicts = [hooks_dict, *extras]
        # A dict that was unpickled has the numbers of another process.
        self.id = max(RemovableHandle.next_id, max(hooks_dict, default=-1) + 1)
        RemovableHandle.next_id = self.id + 1

    def remove(self) -> None:
        """Removes the hook, unless it is gone already."""
        for hooks in self._dicts:
            hooks.pop(self.id, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()
