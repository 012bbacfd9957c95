"""What every contestant shares: the rows' sizes, their data and their starting weights.

It imports NumPy alone, since each contestant runs in an interpreter of its own.
"""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

STEP_ROWS = ("tiny", "loop", "pinn", "mlp", "cnn", "gpt")
ROWS = ("add", *STEP_ROWS, "logsumexp", "normalize_rows", "normalize_4d", "adamax", "grad_norm")

LEARNING_RATE = 1e-3
TINY_WIDTHS, TINY_BATCH = (8, 4, 1), 2
PINN_WIDTHS, PINN_POINTS = (1, 32, 32, 32, 1), 256
MLP_WIDTHS, MLP_BATCH = (784, 256, 128, 10), 64
LOOP_STATE, LOOP_DT, LOOP_DT_SWING = (16, 32), 0.02, 0.001
CNN_IMAGES, CNN_CHANNELS, CNN_WIDTHS = (64, 1, 28, 28), (1, 32, 64), (3136, 128, 10)
GPT_LAYERS, GPT_WIDTH, GPT_HEADS, GPT_CONTEXT, GPT_BATCH, GPT_VOCABULARY = 4, 128, 4, 64, 12, 65
MATRIX = (2048, 2048)
FEATURE_MAPS = (128, 1024, 14, 14)
PARAMETER_COUNT, PARAMETER_SHAPE = 96, (512, 512)


@dataclass
class Workload:
    run: Callable[[], Any]
    """What is timed. The work is done when it returns."""
    read: Callable[[Any], Any] = lambda result: result
    """Turns what `run` returned into something that NumPy takes, to compare the contestants."""
    rewind: Callable[[], Any] = lambda: None
    """Restores the weights, so that no round times a net that has learned its batch by heart."""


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
    integers = generator(row).integers
    match row:
        case "tiny":
            return normal("x", (TINY_BATCH, TINY_WIDTHS[0])), normal("y", (TINY_BATCH, 1))
        case "loop":
            return (normal("h", LOOP_STATE),)
        case "pinn":
            return (np.linspace(0, np.pi, PINN_POINTS, dtype=np.float32)[:, None].copy(),)
        case "mlp":
            return normal("x", (MLP_BATCH, MLP_WIDTHS[0])), integers(MLP_WIDTHS[-1], size=MLP_BATCH)
        case "cnn":
            return normal("x", CNN_IMAGES), integers(CNN_WIDTHS[-1], size=CNN_IMAGES[0])
        case "gpt":
            tokens = integers(GPT_VOCABULARY, size=(GPT_BATCH, GPT_CONTEXT + 1))
            return tokens[:, :-1].copy(), tokens[:, 1:].copy()
    raise ValueError(f"{row} is no training row")


def operands(row: str) -> tuple[np.ndarray, ...]:
    """The arguments of a row that is one op."""
    if row == "add":
        return normal("a", (4,)), normal("b", (4,))
    return (normal("x", FEATURE_MAPS if row == "normalize_4d" else MATRIX),)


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
