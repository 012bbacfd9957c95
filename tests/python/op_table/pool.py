import numpy as np

import cotan as ct

from .convolution import pair
from .rows import FLOATS, NUMBERS, Case, T, positions, row

# The input's shape; the kernel, stride and padding; and ceil_mode.
WINDOWS = [
    ((1, 1, 2, 5), (2, 2, 0), False),
    ((1, 3, 4), ((2, 3), (1, 2), 1), True),
    ((0, 1, 2, 2), (2, 2, 0), False),
    ((2, 3, 9, 37), (2, 2, 0), False),
    ((2, 3, 10, 19), (3, 2, 1), True),
]
ADAPTED = [
    ((1, 3, 4), (2, 3)),
    ((1, 1, 2, 2), (3, 1)),
    ((0, 1, 2, 2), (2, 2)),
    ((2, 3, 9, 37), (4, 19)),
]


def windows(size, kernel, stride, padding, dilation, ceil_mode):
    """The positions that each window covers, padding included."""
    span = dilation * (kernel - 1) + 1
    stop = size + padding - span + (stride if ceil_mode else 1)
    starts = range(-padding, min(stop, size) if ceil_mode else stop, stride)
    return [np.arange(start, min(start + span, size + padding), dilation) for start in starts]


def covered(shape, kernel, stride, padding, dilation, ceil_mode):
    """For each axis, a matrix of which windows cover which positions, and the windows' sizes."""
    for i, size in enumerate(shape[-2:]):
        geometry = (pair(each)[i] for each in (kernel, stride or kernel, padding, dilation))
        found = windows(size, *geometry, ceil_mode)
        inside = [(places[:, None] == np.arange(size)).any(0) for places in found]
        yield np.array(inside), np.array([[len(places)] for places in found])


def max_pool(x, kernel, stride=None, padding=0, dilation=1, ceil_mode=False):
    (rows, _), (columns, _) = covered(x.shape, kernel, stride, padding, dilation, ceil_mode)
    inside = np.kron(rows, columns)
    planes = x.reshape(*x.shape[:-2], inside.shape[1])
    places = np.where(inside, planes[..., None, :], -np.inf).argmax(-1)
    shape = (*x.shape[:-2], len(rows), len(columns))
    return np.take_along_axis(planes, places, -1).reshape(shape), places.reshape(shape)


def max_pool_backward(grad, places, shape):
    hits = places[..., None] == np.arange(shape[-2] * shape[-1])
    return (grad[..., None] * hits).sum((-3, -2)).reshape(shape)


def averaging(shape, kernel, stride=None, padding=0, ceil_mode=False, with_padding=True, divisor=0):
    """The matrices that average the rows and the columns."""
    return [
        inside / (divisor**0.5 or (sizes if with_padding else inside.sum(1, keepdims=True)))
        for inside, sizes in covered(shape, kernel, stride, padding, 1, ceil_mode)
    ]


def adapting(shape, counts):
    for size, count in zip(shape[-2:], pair(counts)):
        window, place = np.arange(count)[:, None], np.arange(size)
        inside = ((place + 1) * count > window * size) & (place * count < (window + 1) * size)
        yield inside / inside.sum(1, keepdims=True)


def pooled(x, rows, columns):
    return rows @ x @ columns.T


def unpooled(grad, rows, columns):
    return rows.T @ grad @ columns


def avg_pool(x, *options):
    return pooled(x, *averaging(x.shape, *options))


def adaptive_avg_pool(x, counts):
    return pooled(x, *adapting(x.shape, counts))


AVERAGES = [(shape, (*window, ceil, True, 0)) for shape, window, ceil in WINDOWS] + [
    ((1, 3, 4), (3, 2, 1, True, False, 0)),
    ((1, 3, 4), (2, 1, 1, False, True, 3)),
]
MISTAKES = [
    Case(T(3, 3), 2).raises(ct.ShapeError),
    Case(T(1, 3, 3), 4).raises(ct.ShapeError),
    Case(T(1, 3, 3), 2, 1, 2).raises(ct.ArgumentError),
]

row(
    "max_pool",
    max_pool,
    *(Case(T(*shape), *window, 1, ceil) for shape, window, ceil in WINDOWS),
    Case(T(1, 3, 4), 2, 1, 1, 2, False),
    takes=NUMBERS,
)
row("max_pool2d", max_pool, Case(T(1, 4, 3), 2), Case(T(2, 9, 2), (9, 2)), *MISTAKES, takes=NUMBERS)
row(
    "max_pool_backward",
    max_pool_backward,
    Case(T(1, 2, 2), positions(6, 1, 2, 2), (1, 2, 3)),
    Case(T(0, 1, 1, 1), positions(4, 0, 1, 1, 1), (0, 1, 2, 2)),
    Case(T(2, 3, 4, 19), positions(333, 2, 3, 4, 19), (2, 3, 9, 37)),
    takes=FLOATS,
)
row("avg_pool", avg_pool, *(Case(T(*shape), *rest) for shape, rest in AVERAGES), takes=FLOATS)
row(
    "avg_pool_backward",
    lambda grad, *options: unpooled(grad, *averaging(options[-1], *options[:-1])),
    *(Case(T(*avg_pool(np.zeros(shape), *rest).shape), *rest, shape) for shape, rest in AVERAGES),
    takes=FLOATS,
)
row("avg_pool2d", avg_pool, Case(T(1, 4, 3), 2), *MISTAKES, takes=FLOATS)
row(
    "adaptive_avg_pool",
    adaptive_avg_pool,
    *(Case(T(*shape), counts) for shape, counts in ADAPTED),
    takes=FLOATS,
)
row(
    "adaptive_avg_pool_backward",
    lambda grad, shape: unpooled(grad, *adapting(shape, grad.shape[-2:])),
    *(Case(T(*shape[:-2], *counts), shape) for shape, counts in ADAPTED),
    takes=FLOATS,
)
row(
    "adaptive_avg_pool2d",
    adaptive_avg_pool,
    *(Case(T(2, 2, 3), counts) for counts in (1, (1, 2))),
    Case(T(3, 3), 1).raises(ct.ShapeError),
    takes=FLOATS,
)
