import numpy as np

import cotan as ct

from .rows import FLOATS, Case, T, row

# The input's shape, the weight's, and the stride, padding, dilation and groups.
GEOMETRIES = [
    ((1, 2, 2, 3), (2, 2, 1, 2), (1, 0, 1, 1)),
    ((2, 2, 3, 2), (2, 1, 2, 2), ((2, 1), (1, 0), (2, 1), 2)),
    ((0, 1, 2, 2), (2, 1, 2, 2), (1, 0, 1, 1)),
    ((2, 3, 9, 19), (19, 3, 3, 3), (1, 1, 1, 1)),
    ((2, 6, 11, 7), (4, 3, 3, 2), (2, (2, 1), (1, 2), 2)),
    ((1, 19, 5, 7), (37, 19, 1, 1), (1, 0, 1, 1)),
]


def pair(value):
    return np.broadcast_to(value, 2)


def taps(input_shape, weight_shape, stride, padding, dilation):
    """For each axis, which input position each output position reads at each tap."""
    for i in range(2):
        size, count = input_shape[2 + i], weight_shape[2 + i]
        step, pad, gap = pair(stride)[i], pair(padding)[i], pair(dilation)[i]
        starts = np.arange(-pad, size + pad - gap * (count - 1), step)
        places = starts[:, None] + gap * np.arange(count)
        yield (places[..., None] == np.arange(size)).astype(float)


def in_groups(x, groups, axis):
    return x.reshape(*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])


def patches(x, weight_shape, stride, padding, dilation, groups):
    rows, columns = taps(x.shape, weight_shape, stride, padding, dilation)
    lines = np.einsum("ngchw,yih->ngcyiw", in_groups(x, groups, 1), rows)
    return np.einsum("ngcyiw,xjw->ngcijyx", lines, columns)


def conv2d(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    if x.ndim == 3:
        return conv2d(x[None], weight, bias, stride, padding, dilation, groups)[0]
    read = patches(x, weight.shape, stride, padding, dilation, groups)
    y = np.einsum("ngcijyx,gocij->ngoyx", read, in_groups(weight, groups, 0))
    y = y.reshape(len(x), len(weight), *y.shape[3:])
    return y if bias is None else y + bias[:, None, None]


def input_grad(grad, weight, shape, stride, padding, dilation, groups):
    rows, columns = taps(shape, weight.shape, stride, padding, dilation)
    spread = np.einsum(
        "ngoyx,gocij->ngcijyx", in_groups(grad, groups, 1), in_groups(weight, groups, 0)
    )
    lines = np.einsum("ngcijyx,xjw->ngcyiw", spread, columns)
    return np.einsum("ngcyiw,yih->ngchw", lines, rows).reshape(shape)


def weight_grad(grad, x, shape, *geometry):
    read = patches(x, shape, *geometry)
    return np.einsum("ngcijyx,ngoyx->gocij", read, in_groups(grad, geometry[-1], 1)).reshape(shape)


def output(x, weight, geometry):
    return T(*conv2d(np.zeros(x), np.zeros(weight), None, *geometry).shape)


row(
    "convolution",
    conv2d,
    *(Case(T(*x), T(*weight), T(weight[0]), *rest) for x, weight, rest in GEOMETRIES),
    takes=FLOATS,
)
row(
    "convolution_input_grad",
    input_grad,
    *(Case(output(x, weight, rest), T(*weight), x, *rest) for x, weight, rest in GEOMETRIES),
    takes=FLOATS,
)
row(
    "convolution_weight_grad",
    weight_grad,
    *(Case(output(x, weight, rest), T(*x), weight, *rest) for x, weight, rest in GEOMETRIES),
    takes=FLOATS,
)
row(
    "conv2d",
    conv2d,
    Case(T(1, 2, 3), T(2, 1, 2, 2)),
    Case(T(2, 3, 9, 7), T(5, 3, 3, 3), T(5), stride=2, padding=1),
    Case(T(1, 2, 3, 3), T(2, 1, 2, 2)).raises(ct.ShapeError),
    Case(T(1, 1, 3, 3), T(1, 1, 4, 2)).raises(ct.ShapeError),
    Case(T(1, 1, 3, 3), T(2, 1, 2, 2), T(1)).raises(ct.ShapeError),
    Case(T(1, 1, 3, 3), T(1, 1, 2, 2), stride=0).raises(ct.ArgumentError),
    takes=FLOATS,
)
