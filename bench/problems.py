"""What every contestant shares: the rows' data and their starting weights.

It imports NumPy alone, since each contestant runs in an interpreter of its own.
"""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sizes import ARRAYS, MODELS, PARAMETER_COUNT, PARAMETER_SHAPE, kind_of

LEARNING_RATE = 1e-3
LOOP_DT, LOOP_DT_SWING = 0.02, 0.001


@dataclass
class Workload:
    run: Callable[[], Any]
    """What is timed. The work is done when it returns."""
    read: Callable[[Any], Any] = lambda result: result
    """Turns what `run` returned into something that NumPy takes, to compare the contestants."""
    rewind: Callable[[], Any] = lambda: None
    """Restores the weights, so that no round times a net that has learned its batch by heart."""
    spare_bytes: int = 0
    """The memory that only `rewind` needs."""


def generator(name: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(name.encode()))


def normal(name: str, shape: tuple[int, ...]) -> np.ndarray:
    return generator(name).standard_normal(shape, np.float32)


def initial_value(name: str, shape: tuple[int, ...]) -> np.ndarray:
    """A parameter's starting value, from its name and shape in PyTorch."""
    if len(shape) > 1:
        return normal(name, shape) / math.sqrt(math.prod(shape[1:]))
    return name.endswith("weight") + 0.1 * normal(name, shape)


def batch(row: str) -> tuple[np.ndarray, ...]:
    """The arguments of a training row's loss."""
    size, integers = MODELS[row], generator(row).integers
    match kind_of(row):
        case "tiny":
            return normal("x", (size.batch, size.widths[0])), normal("y", (size.batch, 1))
        case "loop":
            return (normal("h", (size.batch, size.widths[0])),)
        case "pinn":
            return (np.linspace(0, np.pi, size.batch, dtype=np.float32)[:, None].copy(),)
        case "mlp":
            labels = integers(size.widths[-1], size=size.batch)
            return normal("x", (size.batch, size.widths[0])), labels
        case "cnn" | "resnet" as kind:
            shape = size.batch, size.channels[0] if kind == "cnn" else 3, size.side, size.side
            return normal("x", shape), integers(size.classes, size=size.batch)
    tokens = integers(size.vocabulary, size=(size.batch, size.context + 1))
    pair = tokens[:, :-1], tokens[:, 1:]
    return tuple((each.T if kind_of(row) == "lstm" else each).copy() for each in pair)


def operands(row: str) -> tuple[np.ndarray, ...]:
    """The arguments of a row that is one op."""
    return tuple(normal(name, ARRAYS[row]) for name in ("ab" if row == "add" else "x"))


def many_tensors(name: str) -> list[np.ndarray]:
    """The parameters or the gradients of `adamax` and `grad_norm`. They are small enough that an
    update shows when the contestants are compared."""
    return [0.01 * normal(f"{name}{i}", PARAMETER_SHAPE) for i in range(PARAMETER_COUNT)]


def matmul_operands(row: str, convert: Callable[[np.ndarray], Any]) -> tuple[Any, Any]:
    """The operands of a row such as "matmul 37x75x50 NT", where T marks a transposed view."""
    _, size, transposes = row.split()
    m, k, n = map(int, size.split("x"))
    a = convert(normal("a", (k, m))).T if transposes[0] == "T" else convert(normal("a", (m, k)))
    b = convert(normal("b", (n, k))).T if transposes[1] == "T" else convert(normal("b", (k, n)))
    return a, b
