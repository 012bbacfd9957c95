"""The sizes of the rows, and how much work each holds.

A row is named by its kind alone, or with a variant, as in "mlp odd".
"""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

FLOAT_BYTES = 4
BATCH_FACTOR = 10
PARAMETER_COUNT, PARAMETER_SHAPE = 96, (512, 512)


def step_flops(products: list[int]) -> int:
    """Of layers with these multiply-adds, the first of which needs no gradient for its input."""
    return 6 * sum(products) - 2 * products[0]


@dataclass(frozen=True)
class Dense:
    batch: int
    widths: tuple[int, ...]

    def flops(self) -> int:
        return self.batch * step_flops([a * b for a, b in pairwise(self.widths)])


@dataclass(frozen=True)
class Cnn:
    batch: int
    side: int
    channels: tuple[int, ...]
    hidden: int
    classes: int = 10

    @property
    def widths(self) -> tuple[int, ...]:
        side = self.side >> (len(self.channels) - 1)
        return self.channels[-1] * side**2, self.hidden, self.classes

    def flops(self) -> int:
        pairs = enumerate(pairwise(self.channels))
        convolutions = [9 * a * b * (self.side >> i) ** 2 for i, (a, b) in pairs]
        return self.batch * step_flops([*convolutions, *(a * b for a, b in pairwise(self.widths))])


@dataclass(frozen=True)
class ResNet:
    """Each stage has two blocks, and all but the first halve the side."""

    batch: int
    side: int
    stages: tuple[int, ...]
    classes: int = 10

    def flops(self) -> int:
        products = [27 * self.stages[0] * self.side**2, self.stages[-1] * self.classes]
        for i, (a, b) in enumerate(pairwise((self.stages[0], *self.stages))):
            products.append((9 * a * b + 27 * b * b + (i > 0) * a * b) * (self.side >> i) ** 2)
        return self.batch * step_flops(products)


@dataclass(frozen=True)
class Language:
    """An LSTM, or with `heads` a transformer."""

    batch: int
    context: int
    vocabulary: int
    width: int
    layers: int
    heads: int = 0

    def flops(self) -> int:
        layer = 12 * self.width + 2 * self.context if self.heads else 8 * self.width
        return 6 * self.batch * self.context * self.width * (self.layers * layer + self.vocabulary)


MODELS = {
    "tiny": Dense(2, (8, 4, 1)),
    "loop": Dense(16, (32, 32)),
    "pinn": Dense(256, (1, 32, 32, 32, 1)),
    "pinn odd": Dense(259, (1, 75, 50, 37, 1)),
    "mlp": Dense(64, (784, 256, 128, 10)),
    "mlp odd": Dense(37, (783, 301, 75, 11)),
    "cnn": Cnn(64, 28, (1, 32, 64), 128),
    "cnn odd": Cnn(37, 28, (1, 25, 50), 75),
    "gpt": Language(batch=12, context=64, vocabulary=65, width=128, layers=4, heads=4),
    "gpt odd": Language(batch=37, context=50, vocabulary=67, width=75, layers=4, heads=3),
    "resnet": ResNet(32, 32, (64, 128, 256, 512)),
    "lstm": Language(batch=20, context=35, vocabulary=10_000, width=650, layers=2),
    "gpt_large": Language(batch=4, context=128, vocabulary=50_257, width=768, layers=6, heads=12),
}
COMMON_STEPS = ("mlp", "cnn", "gpt")
LARGE_STEPS = ("resnet", "lstm", "gpt_large")
MODELS |= {
    f"{row} large-batch": replace(MODELS[row], batch=BATCH_FACTOR * MODELS[row].batch)
    for row in COMMON_STEPS
}
ARRAYS = {
    "add": (4,),
    "logsumexp": (2048, 2048),
    "logsumexp odd": (1531, 1999),
    "normalize_rows": (2048, 2048),
    "normalize_4d": (128, 1024, 14, 14),
}
ROWS = (
    *("add", "tiny", "loop", "pinn", *COMMON_STEPS, *LARGE_STEPS),
    *("logsumexp", "normalize_rows", "normalize_4d", "adamax", "grad_norm"),
)


def kind_of(row: str) -> str:
    return row.partition(" ")[0]


class Work(NamedTuple):
    """What a row must do, and the plain work whose best speed is the limit for that."""

    amount: int  # operations or bytes
    limit: str  # "arithmetic", "read", "copy" or "update"


def work_of(row: str) -> Work | None:
    """None for a row whose time is mostly overhead."""
    parameter_bytes = FLOAT_BYTES * PARAMETER_COUNT * math.prod(PARAMETER_SHAPE)
    match kind_of(row):
        case kind if kind in (*COMMON_STEPS, *LARGE_STEPS):
            return Work(MODELS[row].flops(), "arithmetic")
        case "logsumexp":
            return Work(FLOAT_BYTES * math.prod(ARRAYS[row]), "read")
        case "normalize_rows" | "normalize_4d":
            return Work(2 * FLOAT_BYTES * math.prod(ARRAYS[row]), "copy")
        case "adamax":  # four arrays are read, and three written
            return Work(7 * parameter_bytes, "update")
        case "grad_norm":
            return Work(parameter_bytes, "read")
    return None
