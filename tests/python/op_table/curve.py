import numpy as np

import cotan as ct

from .activation import sigmoid, softplus
from .rows import FLOATS, NUMBERS, Case, T, real, row


def curve(name, reference, *args, takes=FLOATS, wrong=None, **domain):
    mistakes = [Case(T(2), *wrong).raises(ct.ArgumentError)] if wrong else []
    cases = [Case(T(*shape, **domain), *args) for shape in [(2, 4), (), (67,)]]
    row(name, reference, *cases, *mistakes, takes=takes)


def elu(x, alpha):
    return np.where(x > 0, x, alpha * np.expm1(x))


def hardsigmoid(x):
    return np.clip(x / 6 + 0.5, 0, 1)


curve("elu", elu, 1.5)
curve("selu", lambda x: 1.0507009873554805 * elu(x, 1.6732632423543772))
curve("celu", lambda x, alpha: alpha * elu(x / alpha, 1), 1.5, wrong=[0])
curve("mish", lambda x: x * np.tanh(softplus(x)))
curve("logsigmoid", lambda x: np.log(sigmoid(x)))
curve("softsign", real(lambda x: x / (1 + abs(x))), takes=NUMBERS)
curve("tanhshrink", real(lambda x: x - np.tanh(x)), takes=NUMBERS)
curve("hardtanh", np.clip, 1, 3, takes=NUMBERS, wrong=[2, 1])
curve("relu6", lambda x: np.clip(x, 0, 6), takes=NUMBERS, high=9)
curve("hardsigmoid", hardsigmoid, low=-6, high=6)
curve("hardswish", lambda x: x * hardsigmoid(x), low=-6, high=6)
row(
    "hardswish_backward",
    lambda grad, x: grad * np.where(abs(x) < 3, x / 3 + 0.5, x > 0),
    Case(T(67), T(67, low=-6, high=6)),
    Case(T(7), T(7, low=-6, high=6)),
    Case(T(2), T(3)).raises(ct.ShapeError),
    takes=FLOATS,
)
curve("hardshrink", lambda x, limit: x * (abs(x) > limit), 1.5)
curve("softshrink", lambda x, limit: np.sign(x) * np.maximum(abs(x) - limit, 0), 1.5, wrong=[-1])
curve("threshold", lambda x, limit, value: np.where(x > limit, x, value), 1, 7, takes=NUMBERS)
