"""The machine's limits, as plain work in Cotan or PyTorch. `fw` is the framework's module."""

import math
import timeit
from collections.abc import Callable
from functools import partial

import problems as p
from sizes import FLOAT_BYTES, Work

MATRIX = (1024, 1024)
# With 5 by 5 taps, since Winograd's method would skip some of the arithmetic of 3 by 3.
IMAGES, FILTERS, RESULT_SIDE = (8, 64, 36, 36), (128, 64, 5, 5), 32
CALLS = 4

Plain = tuple[Callable[[], object], int]  # and its operations or bytes


def arithmetic(fw) -> list[Plain]:
    a, images, filters = (fw.tensor(p.normal("x", shape)) for shape in (MATRIX, IMAGES, FILTERS))
    convolved = 2 * IMAGES[0] * RESULT_SIDE**2 * math.prod(FILTERS)
    return [
        (partial(fw.matmul, a, a), 2 * MATRIX[0] ** 3),
        (partial(fw.conv2d, images, filters), convolved),
    ]


def plain_work(fw, work: Work) -> list[Plain]:
    if work.limit == "arithmetic":
        return arithmetic(fw)
    passes = {"read": 1, "copy": 2, "update": 3}[work.limit]
    a = fw.ones(work.amount // passes // FLOAT_BYTES)
    if work.limit == "read":
        return [(a.sum, work.amount)]
    return [(partial(a.copy_ if work.limit == "copy" else a.add_, fw.ones_like(a)), work.amount)]


def best_speed(plains: list[Plain]) -> float:
    """In operations or bytes per second."""
    return max(amount / min(timeit.repeat(run, repeat=CALLS, number=1)) for run, amount in plains)
