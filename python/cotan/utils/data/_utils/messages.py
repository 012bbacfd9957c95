"""Objects as bytes on a socket. Tensors' elements follow the pickle, and are read in place."""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

from cotan import _C
from cotan._C import Tensor, ops

_LENGTH_BYTES = 8


def _bytes_of(tensor: Tensor) -> memoryview:
    return pickle.PickleBuffer(_C.Memory(tensor)).raw()


def _placeholder(number: int) -> Tensor:
    raise NotImplementedError("only _Unpickler has the tensors")


class _Unpickler(pickle.Unpickler):
    tensors: list[Tensor]

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _placeholder.__name__):
            return self.tensors.__getitem__
        return super().find_class(module, name)


def packed(message: object) -> bytes:
    """A snapshot, so the sender may go on to change its tensors."""
    tensors: list[Tensor] = []

    def set_aside(tensor: Tensor) -> Any:
        if tensor.requires_grad or vars(tensor) or not tensor.is_cpu:
            return tensor.__reduce__()
        tensors.append(tensor.contiguous())
        return _placeholder, (len(tensors) - 1,)

    body = io.BytesIO()
    pickler = ForkingPickler(body, pickle.HIGHEST_PROTOCOL)
    pickler.dispatch_table = {**pickler.dispatch_table, Tensor: set_aside}
    pickler.dump(message)
    head = pickle.dumps(([(tuple(t.shape), t.dtype.name) for t in tensors], body.getvalue()))
    return b"".join([len(head).to_bytes(_LENGTH_BYTES), head, *map(_bytes_of, tensors)])


def receive(read_into: Callable[[memoryview], int]) -> Callable[[], Any]:
    """Reads one message, and gives a function that unpickles it. EOFError means that none came."""

    def fill(space: memoryview) -> memoryview:
        done = 0
        while done < len(space):
            if not (count := read_into(space[done:])):
                raise EOFError
            done += count
        return space

    length = int.from_bytes(fill(memoryview(bytearray(_LENGTH_BYTES))))
    layouts, body = pickle.loads(fill(memoryview(bytearray(length))))
    unpickler = _Unpickler(io.BytesIO(body))
    unpickler.tensors = [ops.empty(shape, dtype=dtype, device="cpu") for shape, dtype in layouts]
    for tensor in unpickler.tensors:
        fill(_bytes_of(tensor))
    return unpickler.load
