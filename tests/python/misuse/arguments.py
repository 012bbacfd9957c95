"""Arguments that are nearly right, or plainly wrong."""

import math

import numpy as np
from op_table.rows import ALL

import cotan as ct

SHAPES = [(), (1,), (3,), (3,), (2, 3), (2, 3), (3, 3), (2, 3, 3), (1, 2, 3, 3), (0,), (2, 0, 3)]
EXTREMES = [17, 2**31 - 1, 2**31, -(2**31), 2**40, 2**62, 2**63 - 1, -(2**63), 2**63, 10**30]
REALS = [0.0, 0.5, 1.0, -1.0, 2.5, 1e30, -1e308, 5e-324, math.inf, -math.inf, math.nan]
TEXTS = ["", "mean", "sum", "none", "cpu", "floor", "reflect", "ij,jk", "same", "\0", "\ud800"]


class Failing:
    """It claims to be a number and a sequence, and is neither."""

    def __index__(self):
        raise ValueError("no index")

    def __float__(self):
        raise ValueError("no float")

    def __len__(self):
        return 2

    def __getitem__(self, index):
        raise ValueError("no item")


def new_tensor(chance, shape=None, dtype=None):
    shape = chance.choice(SHAPES) if shape is None else shape
    dtype = dtype or chance.choice([ct.float32] * 8 + [ct.int64] * 3 + list(ALL))
    values = [0, 1, 2, 1] if chance.random() < 0.7 else [0, 1, -1, 3, 2**40, -(2**63), 2**63 - 1]
    x = (
        ct.tensor(chance.choices(values, k=math.prod(shape)), dtype=ct.int64)
        .reshape(shape)
        .to(dtype)
    )
    if x.is_floating_point() and x.numel() and chance.random() < 0.2:
        x.view(-1)[-1] = chance.choice([math.nan, math.inf, -0.5])
    return x.requires_grad_(x.is_floating_point() and chance.random() < 0.3)


def integer(chance):
    return chance.choice(EXTREMES) if chance.random() < 0.2 else chance.randint(-3, 4)


def integers(chance):
    return tuple(integer(chance) for _ in range(chance.choice([0, 1, 1, 2, 2, 3, 4, 17])))


def subscript(chance, tensors):
    def end():
        return chance.choice([None, integer(chance), integer(chance), chance.choice(tensors)])

    kinds = [integer(chance), slice(end(), end(), end()), slice(None), chance.choice(tensors)]
    return chance.choice([*kinds, *kinds, None, ..., True, list(integers(chance)), 0.5, "a"])


def anything(chance, tensors):
    match chance.randrange(16):
        case 0 | 1 | 2 | 3 | 4:
            return chance.choice(tensors)
        case 5 | 6 | 7 | 8:
            return integer(chance)
        case 9 | 10:
            return integers(chance)
        case 11:
            return chance.choice(REALS)
        case 12:
            return chance.choices(tensors, k=chance.randrange(4))
        case 13:
            return chance.choice([None, None, True, False, *ALL[:5], ct.bool])
        case 14:
            return chance.choice(TEXTS)
    endless = []
    endless.append(endless)
    odd = [object(), Failing(), [Failing()], [None], [[1], [1, 2]], {}, 1j, b"a", len, ..., endless]
    return chance.choice([*odd, np.ones((2, 3)), np.int8(-1), np.array(["a"]), ct.Generator()])


def nearly(chance, value, tensors):
    """Mostly of the same kind, so that it passes the first checks."""
    if chance.random() < 0.15:
        return anything(chance, tensors)
    if isinstance(value, ct.Tensor):
        shape = list(value.shape)
        if shape and chance.random() < 0.5:
            shape[chance.randrange(len(shape))] = chance.randrange(3)
        shape = chance.choice([shape, shape, shape, shape[1:], [1, *shape]])
        return new_tensor(chance, shape, chance.choice([value.dtype, value.dtype, None]))
    if isinstance(value, list | tuple) and value:
        items, at = list(value), chance.randrange(len(value))
        other = nearly(chance, items[at], tensors)
        items[at : at + 1] = chance.choice([[other], [other], [other], [], [other, items[at]]])
        return items
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return chance.choice([integer(chance), chance.choice(EXTREMES)])
    return chance.choice(REALS) if isinstance(value, float) else anything(chance, tensors)
