import numpy as np

import cotan as ct

from .reduce import mean, over
from .rows import FLOATS, ODD, Case, T, row
from .softmax import ANY_DIMS, total

ORDERS = [1, 3, 0.5, 0, -1.5, np.inf, -np.inf]
NORMALIZED = [((2, 3), (3,)), ((2, 2, 2), (2, 2)), ((4,), (4,)), ((0, 3), (3,)), ((7, ODD), (ODD,))]


def norm(x, p=2, dim=None, keepdim=False, dtype=None):
    if np.isinf(p):
        return over(np.max if p > 0 else np.min)(abs(x), dim, keepdim)
    if p == 0:
        return total((x != 0).astype(float), dim, keepdim)
    return total(abs(x) ** p, dim, keepdim) ** (1 / p)


def normalize_backward(grad, x, dim, eps, eps_inside):
    size = norm(x, 2, dim, True)
    divisor = np.sqrt(size**2 + eps) if eps_inside else np.maximum(size, eps)
    radial = over(np.sum)(grad * x, dim, True) * (eps_inside | (size >= eps))
    return grad / divisor - x * radial / divisor**3


def l2_normalize(x, dim, eps=1e-12):
    divisor = np.sqrt(total(x * x, dim, True) + eps)
    return x / divisor, divisor


def standardized(x, shape, eps):
    dims = tuple(range(-len(shape), 0))
    centered = x - mean(x, dims, True)
    deviation = np.sqrt(mean(centered**2, dims, True) + eps)
    return centered / deviation, deviation, dims


def layer_norm(x, shape, weight=None, bias=None, eps=1e-5):
    y = standardized(x, shape, eps)[0]
    return y * (1 if weight is None else weight) + (0 if bias is None else bias)


def layer_norm_backward(grad, x, shape, weight, eps):
    y, deviation, dims = standardized(x, shape, eps)
    scaled = grad if weight is None else grad * weight
    by_input = (scaled - mean(scaled, dims, True) - y * mean(scaled * y, dims, True)) / deviation
    batch = tuple(range(x.ndim - len(shape)))
    return by_input, (grad * y).sum(batch), grad.sum(batch)


row(
    "p_norm",
    norm,
    *(Case(T(*shape), 2, dim, False, dtype=ct.float64) for shape, dim in ANY_DIMS),
    Case(T(2, 3), 3, 0, True, dtype=ct.float32).only(FLOATS[1:]),
    Case(T(3), 2, 0, True, dtype=ct.float32).only([ct.float64]).raises(ct.DTypeError),
    takes=FLOATS,
)
row(
    "vector_norm",
    norm,
    *(Case(T(*shape), 2, dim) for shape, dim in ANY_DIMS),
    *(Case(T(2, 3), p, 1, True) for p in ORDERS),
    *(Case(T(5, ODD), p, dim) for p in (1, 3, np.inf) for dim in (0, 1)),
    Case(T(2, 0), np.inf, 1).raises(ct.ShapeError),
    takes=FLOATS,
)
row(
    "normalize",
    lambda x, p, dim, eps=1e-12: x / np.maximum(norm(x, p, dim, True), eps),
    *(Case(T(*shape), 2, dim) for shape, dim in ANY_DIMS),
    *(Case(T(2, 3), p, 1) for p in ORDERS),
    Case(T(4, 2), 2, 1, 3),
    takes=FLOATS,
)
row(
    "l2_normalize_with_norm",
    l2_normalize,
    *(Case(T(*shape), dim, 0.25) for shape, dim in ANY_DIMS),
    Case(T(2, 3), 1),
    Case(T(2, 3), 1, -1).raises(ct.ArgumentError),
    takes=FLOATS,
)
row(
    "normalize_backward",
    normalize_backward,
    *(Case(T(*shape), T(*shape), dim, 0.25, True) for shape, dim in ANY_DIMS),
    *(Case(T(4, 2), T(4, 2), 1, eps, False) for eps in (1e-12, 3)),
    Case(T(2), T(2), 0, -1, True).raises(ct.ArgumentError),
    Case(T(3), T(2, 3), 1, 0, False).raises(ct.ShapeError),
    takes=FLOATS,
)
row(
    "tensor_norms",
    lambda tensors, p, dtype: np.array([norm(x, p) if x.size else 0.0 for x in tensors], float),
    *(Case([T(2, 3), T(), T(0), T(ODD)], p, dtype=ct.float32) for p in (2, 1, 3, np.inf)),
    Case([], 2, dtype=ct.float64),
    takes=FLOATS,
)
row(
    "layer_norm",
    layer_norm,
    *(Case(T(*shape), last, T(*last), T(*last)) for shape, last in NORMALIZED),
    Case(T(2, 3), (3,)),
    Case(T(2, 3), (3,), None, T(3), 0.5),
    Case(T(2, 3), (3,), T(3)),
    Case(T(2, 0), (0,), T(0), T(0)),
    Case(T(2, 3), (2,)).raises(ct.ShapeError),
    Case(T(2, 3), (3,), T(1)).raises(ct.ShapeError),
    takes=FLOATS,
)
row(
    "layer_norm_backward",
    layer_norm_backward,
    *(Case(T(*shape), T(*shape), last, T(*last), 1e-5) for shape, last in NORMALIZED),
    Case(T(2, 3), T(2, 3), (3,), None, 0.5),
    takes=FLOATS,
    # The last two outputs have the computing dtype.
    around=lambda op: lambda *args: [y.to(args[0].dtype) for y in op(*args)],
)
