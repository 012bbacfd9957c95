import numpy as np

from .functions import erfc
from .rows import FLOATS, NUMBERS, Case, T, binary, real, row, unary


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def silu(x):
    return x * sigmoid(x)


def gelu_tanh(x):
    return x * sigmoid(np.sqrt(8 / np.pi) * (x + 0.044715 * x**3))


def gelu(x, approximate="none"):
    return gelu_tanh(x) if approximate == "tanh" else x * erfc(-x / np.sqrt(2)) / 2


def gelu_slope(x):
    return gelu(x) / x + x * np.exp(-x * x / 2) / np.sqrt(2 * np.pi)


def slope(function):
    """By a step in the imaginary direction, which loses no digits."""
    return lambda x: function(x + 1e-30j).imag / 1e-30


def backward(name, slope_at):
    cases = binary(number=None)
    row(f"{name}_backward", lambda grad, saved: grad * slope_at(saved), *cases, takes=FLOATS)


def softplus(x, beta=1, threshold=20):
    return np.where(x * beta > threshold, x, np.log1p(np.exp(x * beta)) / beta)


row("relu", lambda x: np.maximum(x, 0), *unary(), takes=NUMBERS)
row("tanh", real(np.tanh), *unary(low=-2, high=2))
row("sigmoid", real(sigmoid), *unary())
row("silu", silu, *unary(), takes=FLOATS)
row("gelu", gelu, *unary(), Case(T(5), "tanh"), takes=FLOATS)
row("gelu_tanh", gelu_tanh, *unary(), takes=FLOATS)
row("leaky_relu", lambda x, slope: np.where(x > 0, x, slope * x), *unary(0.3), takes=FLOATS)
row("softplus", softplus, *unary(), Case(T(8), 2, 3), Case(T(4), -0.5), takes=FLOATS)

backward("relu", lambda y: y > 0)
backward("tanh", lambda y: 1 - y * y)
backward("sigmoid", lambda y: y * (1 - y))
backward("silu", slope(silu))
backward("gelu", gelu_slope)
backward("gelu_tanh", slope(gelu_tanh))
