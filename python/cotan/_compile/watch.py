"""Following custom gradients while the backward pass of a compiled call is traced."""

from __future__ import annotations

from cotan import _C
from cotan._compile import origins
from cotan._compile.trace import Trace
from cotan._errors import CompileError


class Watch:
    """The binding makes one for each such trace, and checks `guards` before it uses that again."""

    guards: _C.Guards

    def __init__(self) -> None:
        self._trace = Trace().__enter__()

    def end(self, error: BaseException | None) -> None:
        trace = self._trace
        del self._trace
        trace.__exit__()
        self.guards = trace.reads.guards()
        if error is None and any(change.is_observed() for change in trace.writes.changes):
            error = self._refusal()
        if error is None and trace.writes.changes:
            from cotan._compile.effects import holds_traced

            if holds_traced([change.args for change in trace.writes.changes]):
                error = self._refusal()
        if error is not None:
            trace.writes.undo()
            raise origins.for_user(error, origins.running_location())

    @staticmethod
    def _refusal() -> CompileError:
        return CompileError(
            "a custom gradient changes a Python object, which the backward pass of a compiled call "
            "cannot do; compile the function that calls backward too, or write into a tensor"
        )
