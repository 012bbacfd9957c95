"""Following custom gradients while the backward pass of a compiled call is traced."""

from __future__ import annotations

import traceback

from cotan import _C, autograd
from cotan._C import Tensor, ops
from cotan._compile import origins
from cotan._compile.trace import Trace, current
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


def refusal_of_backward(trace: Trace, outputs: list[Tensor]) -> CompileError | None:
    """Traces a backward pass from the outputs, to find a custom gradient that no graph can hold."""
    read = [slot.value for slot in trace.reads.slots if slot.check == _C.CHECK_TENSOR]
    read += [seen for _, seen in trace.reads.stand_ins]
    roots, inputs = ([x for x in tensors if x.requires_grad] for tensors in (outputs, read))
    watch = Watch()
    failure: Exception | None = None
    writes = current().writes
    try:
        autograd.grad(roots, inputs, list(map(ops.ones_like, roots)), allow_unused=True)
    except MemoryError as error:
        failure = error
    except Exception as error:
        # The pass itself may fail here only, as when the function has taken it already.
        files = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
        failure = error if autograd.function.__file__ in files else None
    try:
        watch.end(failure)
    except CompileError as refusal:
        return refusal
    except MemoryError:
        raise
    except Exception:
        return None  # eager mode raises this too
    finally:
        writes.undo()
    return None
