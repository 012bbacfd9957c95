"""Ops over any number of spatial axes. The references visit each window's positions in turn."""

import itertools

import numpy as np

import cotan as ct

from .pool import windows
from .rows import FLOATS, NUMBERS, Case, T, index, row


def taps(kernel, counts, stride, padding, dilation):
    """Each tap, with the slices of the padded axes that it reads in all the windows."""
    steps, gaps = (np.broadcast_to(each, len(kernel)) for each in (stride, dilation))
    for tap in np.ndindex(*kernel):
        yield (
            tap,
            [
                slice(t * g, t * g + (n - 1) * s + 1, s)
                for t, g, n, s in zip(tap, gaps, counts, steps)
            ],
        )


def margins(x, padding, axes):
    return [(0, 0)] * (x.ndim - axes) + [(p, p) for p in np.broadcast_to(padding, axes)]


def inside(x, padding, axes):
    return x[tuple(slice(p, n - p) for (p, _), n in zip(margins(x, padding, axes), x.shape))]


def window_counts(sizes, kernel, stride, padding, dilation):
    return (
        np.add(sizes, np.multiply(2, padding)) - np.multiply(dilation, np.subtract(kernel, 1)) - 1
    ) // stride + 1


def block_diagonal(weight, groups):
    """The weight of the same convolution without groups."""
    rows, columns = len(weight) // groups, weight.shape[1]
    whole = np.zeros((len(weight), columns * groups, *weight.shape[2:]))
    for g in range(groups):
        whole[g * rows : (g + 1) * rows, g * columns : (g + 1) * columns] = weight[
            g * rows : (g + 1) * rows
        ]
    return whole


def mixed(matrix, x, axes):
    return np.moveaxis(np.tensordot(matrix, x, (1, -1 - axes)), 0, -1 - axes)


def with_bias(y, bias, axes):
    return y if bias is None else y + bias.reshape(-1, *[1] * axes)


def conv(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    weight, kernel, axes = block_diagonal(weight, groups), weight.shape[2:], weight.ndim - 2
    counts = window_counts(x.shape[-axes:], kernel, stride, padding, dilation)
    padded = np.pad(x, margins(x, padding, axes))
    reads = taps(kernel, counts, stride, padding, dilation)
    return with_bias(
        sum(mixed(weight[..., *tap], padded[..., *at], axes) for tap, at in reads), bias, axes
    )


def conv_transpose(x, weight, bias=None, stride=1, padding=0, extra=0, groups=1, dilation=1):
    weight, kernel, axes = block_diagonal(weight, groups), weight.shape[2:], weight.ndim - 2
    counts = np.array(x.shape[-axes:])
    sizes = (counts - 1) * stride + np.multiply(dilation, np.subtract(kernel, 1)) + 1 + extra
    y = np.zeros((*x.shape[: -1 - axes], weight.shape[1], *sizes))
    for tap, at in taps(kernel, counts, stride, padding, dilation):
        y[..., *at] += mixed(weight[..., *tap].T, x, axes)
    return with_bias(inside(y, padding, axes), bias, axes)


row(
    "conv1d",
    conv,
    Case(T(2, 5), T(2, 1, 2), T(2), 2, 1, 2, 2),
    Case(T(3, 5, 37), T(19, 5, 3), padding=1),
    Case(T(1, 2, 3), T(1, 1, 2)).raises(ct.ShapeError),
    Case(T(1, 1, 3), T(1, 1, 4)).raises(ct.ShapeError),
    takes=FLOATS,
)
row(
    "conv3d",
    conv,
    Case(T(1, 3, 1, 2), T(2, 1, 2, 1, 2), T(2), padding=(1, 0, 0)),
    Case(T(2, 4, 6, 5, 7), T(6, 2, 2, 3, 2), T(6), (2, 1, 3), (1, 2, 0), (2, 1, 1), 2),
    Case(T(1, 2, 2, 2), T(1, 1, 1, 1, 1), stride=(1, 1)).raises(ct.ArgumentError),
    takes=FLOATS,
)
row(
    "conv_transpose1d",
    conv_transpose,
    Case(T(2, 3), T(2, 1, 2), T(2), 2, 1, 2, 2, 3),
    Case(T(1, 3), T(1, 1, 2), None, 2, 0, 2).raises(ct.ArgumentError),
    takes=FLOATS,
)
row(
    "conv_transpose2d",
    conv_transpose,
    Case(T(1, 1, 2, 2), T(1, 2, 2, 2), T(2), 2, 1, 1),
    Case(T(2, 6, 5, 7), T(6, 9, 4, 3), None, (2, 1), (1, 0), (0, 1), 2, (1, 2)),
    Case(T(1, 1, 1), T(1, 1, 2, 2), padding=1).raises(ct.ShapeError),
    Case(T(2, 1, 1), T(1, 2, 1, 1)).raises(ct.ShapeError),
    takes=FLOATS,
)
row(
    "conv_transpose3d",
    conv_transpose,
    Case(T(1, 2, 1, 2), T(1, 2, 2, 1, 1), T(2)),
    Case(T(2, 4, 3, 2, 3), T(4, 3, 3, 2, 2), T(6), (2, 1, 3), (1, 0, 1), (2, 0, 1), 2, (3, 1, 1)),
    takes=FLOATS,
)


def im2col(x, kernel, dilation=1, padding=0, stride=1):
    counts = window_counts(x.shape[-2:], kernel, stride, padding, dilation)
    padded = np.pad(x, margins(x, padding, 2))
    read = np.stack(
        [padded[..., *at] for _, at in taps(kernel, counts, stride, padding, dilation)], -3
    )
    return read.reshape(*x.shape[:-3], -1, counts.prod())


def col2im(x, sizes, kernel, dilation=1, padding=0, stride=1):
    counts = window_counts(sizes, kernel, stride, padding, dilation)
    x = x.reshape(*x.shape[:-2], -1, *kernel, *counts)
    y = np.zeros((*x.shape[:-4], *np.add(sizes, np.multiply(2, padding))), x.dtype)
    for tap, at in taps(kernel, counts, stride, padding, dilation):
        y[..., *at] += x[..., *tap, :, :]
    return inside(y, padding, 2)


row(
    "im2col",
    im2col,
    Case(T(2, 2, 2, 3), (2, 2), (1, 2), (1, 0), (2, 1)),
    Case(T(1, 2, 2), (3, 1)).raises(ct.ShapeError),
)
row(
    "col2im",
    col2im,
    Case(T(8, 4), (3, 2), (2, 2), 1, (0, 1), (1, 2)),
    Case(T(4, 3), (3, 3), (2, 2)).raises(ct.ShapeError),
)

# ---- Pooling. For each axis there is a list of windows, each an array of positions. ----


def even_windows(x, axes, kernel, stride, padding, dilation, ceil_mode):
    settings = (
        np.broadcast_to(each, axes) for each in (kernel, stride or kernel, padding, dilation)
    )
    return [windows(*along, ceil_mode) for along in zip(x.shape[-axes:], *settings)]


def adaptive_windows(x, axes, counts):
    pairs = zip(x.shape[-axes:], np.broadcast_to(counts, axes))
    return [[np.arange(i * n // k, -(-(i + 1) * n // k)) for i in range(k)] for n, k in pairs]


def pooled(x, lists, reduce):
    """`reduce` gets a window's values, their flat positions, and its size with the padding."""
    sizes = x.shape[-len(lists) :]
    flat, numbers = x.reshape(*x.shape[: -len(lists)], -1), np.arange(np.prod(sizes)).reshape(sizes)
    results = []
    for window in itertools.product(*lists):
        places = numbers[np.ix_(*(p[(p >= 0) & (p < n)] for p, n in zip(window, sizes)))].ravel()
        results.append(reduce(flat[..., places], places, np.prod(list(map(len, window)))))
    return np.stack(results, -1).reshape(*flat.shape[:-1], *map(len, lists))


def maxima(x, lists):
    return pooled(x, lists, lambda v, *_: v.max(-1)), pooled(
        x, lists, lambda v, at, _: at[v.argmax(-1)]
    )


def add_pooling_rows(axes, shape, window):
    def max_pool(x, kernel, stride=None, padding=0, dilation=1, ceil_mode=False):
        return maxima(x, even_windows(x, axes, kernel, stride, padding, dilation, ceil_mode))

    def avg_pool(x, kernel, stride=None, padding=0, ceil_mode=False, with_padding=True, divisor=0):
        lists = even_windows(x, axes, kernel, stride, padding, 1, ceil_mode)
        return pooled(
            x,
            lists,
            lambda v, at, size: v.sum(-1) / (divisor or (size if with_padding else len(at))),
        )

    def adaptive_avg_pool(x, counts):
        return pooled(x, adaptive_windows(x, axes, counts), lambda v, *_: v.mean(-1))

    x, no_channels = T(*shape), Case(T(*shape[-axes:]), 1).raises(ct.ShapeError)
    row(f"max_pool{axes}d", max_pool, Case(x, *window, 1, True), no_channels, takes=NUMBERS)
    averages = Case(x, *window, True, False), Case(x, *window, False, True, 3)
    row(f"avg_pool{axes}d", avg_pool, *averages, no_channels, takes=FLOATS)
    row(f"adaptive_avg_pool{axes}d", adaptive_avg_pool, Case(x, 2), no_channels, takes=FLOATS)


add_pooling_rows(1, (2, 2, 5), (3, 2, 1))
add_pooling_rows(3, (1, 3, 2, 3), ((2, 1, 2), (2, 1, 1), (1, 0, 0)))


def add_rows_of_any_rank(axes, shape, *counts):
    def lp_pool(x, p, kernel):
        lists = even_windows(x, axes, kernel, None, 0, 1, False)
        return pooled(x, lists, lambda v, *_: np.linalg.norm(v, p, -1))

    powers = (2, np.inf) if axes == 2 else (2,)
    row(f"lp_pool{axes}d", lp_pool, *(Case(T(*shape), p, 2) for p in powers), takes=FLOATS)
    row(
        f"adaptive_max_pool{axes}d",
        lambda x, counts: maxima(x, adaptive_windows(x, axes, counts)),
        *(Case(T(*shape), each) for each in counts),
        takes=FLOATS,
    )


add_rows_of_any_rank(1, (2, 5), 3)
add_rows_of_any_rank(2, (1, 1, 3, 4), (2, 3), (1, 2), 1)
add_rows_of_any_rank(3, (1, 3, 2, 3), (2, 1, 2))


def fractional_max_pool(x, kernel, counts, samples):
    """For one channel."""
    shifts = samples.ravel()[:: -1 if len(kernel) == 2 else 1]
    lists = []
    for size, width, count, shift in zip(x.shape[1:], kernel, counts, shifts):
        step = (size - width) / max(count - 1, 1)
        starts = [int((i + shift) * step) - int(shift * step) for i in range(count - 1)]
        lists.append([np.arange(start, start + width) for start in [*starts, size - width]])
    return maxima(x, lists)


for name, shape, kernel, counts in [
    ("fractional_max_pool2d", (1, 2, 9), (2, 2), (1, 4)),
    ("fractional_max_pool3d", (1, 6, 1, 3), (1, 1, 2), (4, 1, 2)),
]:
    samples = np.array([[[0.75, 0.125, 0.5][: len(kernel)]]])
    too_many = Case(T(*shape), kernel, shape[1:], samples).raises(ct.ShapeError)
    row(name, fractional_max_pool, Case(T(*shape), kernel, counts, samples), too_many, takes=FLOATS)


def max_unpool(x, places, sizes):
    y = np.zeros((len(x), np.prod(sizes)), x.dtype)
    np.put_along_axis(y, places.reshape(len(x), -1), x.reshape(len(x), -1), 1)
    return y.reshape(len(x), *sizes)


row(
    "max_unpool",
    max_unpool,
    Case(T(2, 1, 2), index([[[5, 0]], [[1, 2]]]), (2, 3)),
    Case(T(1, 1), index([[2]]), (2,)).raises(ct.OutOfRangeError),
)


def local_response_norm(x, size, alpha, beta, k):
    sums = [
        (x[:, max(c - size // 2, 0) : c + (size + 1) // 2] ** 2).sum(1) for c in range(x.shape[1])
    ]
    return x / (k + alpha * np.stack(sums, 1) / size) ** beta


row("local_response_norm", local_response_norm, Case(T(1, 5, 2), 4, 0.5, 0.75, 2), takes=FLOATS)
