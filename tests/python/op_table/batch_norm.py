import numpy as np

import cotan as ct

from .rows import FLOATS, Case, T, row

POSITIVE = {"low": 0.25, "high": 2}


def per_channel(vector, x, otherwise):
    return otherwise if vector is None else vector.reshape(-1, *[1] * (x.ndim - 2))


def affine(x, weight, bias):
    return x * per_channel(weight, x, 1) + per_channel(bias, x, 0)


def standardized(x, axes, eps):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def but_channels(x):
    return (0, *range(2, x.ndim))


def batch_standardize(x, weight, bias, eps):
    axes = but_channels(x)
    return affine(standardized(x, axes, eps), weight, bias), x.mean(axes), x.var(axes)


def batch_standardize_backward(grad, x, weight, eps):
    axes = but_channels(x)
    unit = standardized(x, axes, eps)
    inner = grad - grad.mean(axes, keepdims=True) - unit * (grad * unit).mean(axes, keepdims=True)
    slope = inner / np.sqrt(x.var(axes, keepdims=True) + eps)
    return affine(slope, weight, None), (grad * unit).sum(axes), grad.sum(axes)


def layer(axes_of):
    def reference(x, weight, bias, mean, variance, training, momentum, eps):
        if x.size == 0:
            return x
        if training:
            return affine(standardized(x, axes_of(x), eps), weight, bias)
        unit = (x - per_channel(mean, x, 0)) / np.sqrt(per_channel(variance, x, 1) + eps)
        return affine(unit, weight, bias)

    return reference


def group_norm(x, groups, weight=None, bias=None, eps=1e-5):
    rows = x.reshape(len(x), groups, np.prod(x.shape[1:]) // groups)
    return affine(standardized(rows, 2, eps).reshape(x.shape), weight, bias)


def group_norm_backward(grad, x, groups, weight, eps):
    rows, weighted = (a.reshape(len(x), groups, -1) for a in (x, affine(grad, weight, None)))
    unit = standardized(rows, 2, eps)
    radial = unit * (weighted * unit).mean(2, keepdims=True)
    inner = weighted - weighted.mean(2, keepdims=True) - radial
    slope = inner / np.sqrt(rows.var(2, keepdims=True) + eps)
    axes = but_channels(x)
    return slope.reshape(x.shape), (grad * unit.reshape(x.shape)).sum(axes), grad.sum(axes)


def rms_norm(x, shape, weight, eps):
    squares = np.square(x).mean(tuple(range(-len(shape), 0)), keepdims=True)
    return x / np.sqrt(squares + eps) * (1 if weight is None else weight)


def in_the_first_dtype(op):
    def call(*args):
        return tuple(result.to(args[0].dtype) for result in op(*args))

    return call


row(
    "batch_standardize",
    batch_standardize,
    Case(T(3, 2), T(2), T(2), 0.125),
    Case(T(2, 3, 7, 9), None, None, 1e-5),
    Case(T(3), None, None, 1e-5).raises(ct.ShapeError),
    takes=FLOATS,
    around=in_the_first_dtype,
)
row(
    "batch_standardize_backward",
    batch_standardize_backward,
    Case(T(3, 2), T(3, 2), T(2), 0.125),
    Case(T(2, 3, 7, 9), T(2, 3, 7, 9), None, 1e-5),
    takes=FLOATS,
    around=in_the_first_dtype,
)
for name, axes_of in ("batch_norm", but_channels), ("instance_norm", lambda x: 2):
    row(
        name,
        layer(axes_of),
        Case(T(2, 2, 3), T(2), T(2), None, None, True, 0.1, 0.125),
        Case(T(1, 2, 2), T(2), None, T(2), T(2, **POSITIVE), False, 0.1, 0.125),
        Case(T(0, 2, 3), None, None, None, None, True, 0.1, 1e-5),
        Case(T(1, 2, 1), None, None, T(2), T(2), True, 0.1, 1e-5).raises(ct.ShapeError),
        Case(T(2, 2, 2), None, None, T(2), T(3), True, 0.1, 1e-5).raises(ct.ShapeError),
        Case(T(2, 2, 2), None, None, None, None, False, 0.1, 1e-5).raises(ValueError),
        takes=FLOATS,
    )
row(
    "group_norm",
    group_norm,
    Case(T(1, 4, 2), 2, T(4), T(4), 0.125),
    Case(T(1, 2, 65), 1, T(2), None, 1e-5).values_only(),
    Case(T(0, 4), 2),
    Case(T(1, 3, 2), 2).raises(ct.ShapeError),
    takes=FLOATS,
)
row(
    "group_norm_backward",
    group_norm_backward,
    Case(T(1, 4, 2), T(1, 4, 2), 2, T(4), 0.125),
    Case(T(2, 2, 33), T(2, 2, 33), 1, None, 1e-5).values_only(),
    takes=FLOATS,
    around=in_the_first_dtype,
)
row(
    "rms_norm",
    rms_norm,
    Case(T(2, 3), (3,), T(3), 0.125),
    Case(T(3, 5, 7), (5, 7), None, 1e-5),
    Case(T(2, 3), (2,), None, 0).raises(ct.ShapeError),
    takes=FLOATS,
)
