import functools

import numpy as np

import cotan as ct

from .rows import FLOATS, INTEGERS, NUMBERS, ODD, Case, T, binary, real, row, unary

DIVISOR = {"nonzero": True}
BY_ZERO = Case(T(3), 0).only(INTEGERS).raises(ct.DivisionError)


def ternary(*last, **domain):
    shapes = [[(3,)] * 3, [(2, 1), (2,), ()], [()] * 3, [(0, 2), (2,), (1,)], [(ODD,)] * 3]
    return [Case(T(*a), T(*b), T(*c, **domain), *last) for a, b, c in shapes]


def truncated(a, b):
    if np.result_type(a, b).kind == "f":
        return np.trunc(a / b)
    return (a - np.fmod(a, b)) // b


def divided(a, b, rounding_mode=None):
    return {None: real(np.divide), "trunc": truncated, "floor": np.floor_divide}[rounding_mode](
        a, b
    )


def rounding(function):
    return lambda x: function(x) if x.dtype.kind == "f" else x


SCALED = [Case(T(3), T(3), alpha=2).only(NUMBERS), Case(T(2, 1), T(2), alpha=-0.5).only(FLOATS)]
FLOAT_SCALE = Case(T(3), T(3), alpha=0.5).only(INTEGERS).raises(ct.DTypeError)

row(
    "add",
    lambda a, b, alpha=None: a + (b if alpha is None else alpha * b),
    *binary(),
    *SCALED,
    FLOAT_SCALE,
    Case(T(3), 0.5),
    Case(T(4), T(4), alpha=True),
)
row("sub", lambda a, b, alpha=1: a - alpha * b, *binary(), *SCALED, FLOAT_SCALE, takes=NUMBERS)
row("mul", np.multiply, *binary(), Case(T(3), 0.5))
row(
    "div",
    divided,
    *binary(right=DIVISOR),
    Case(T(5), T(5, **DIVISOR), rounding_mode="trunc").only(NUMBERS),
    Case(T(5), T(5, **DIVISOR), rounding_mode="floor").only(NUMBERS),
)
row("floor_divide", np.floor_divide, *binary(right=DIVISOR), BY_ZERO, takes=NUMBERS)
row("trunc_divide", truncated, *binary(right=DIVISOR), BY_ZERO, takes=NUMBERS)
row("remainder", np.remainder, *binary(right=DIVISOR), BY_ZERO, takes=NUMBERS)
row("fmod", np.fmod, *binary(right=DIVISOR), BY_ZERO, takes=NUMBERS)
row(
    "pow",
    np.power,
    *binary({"low": 0.25}, {"low": 0, "high": 3}),
    *(Case(T(4), power) for power in (0, 1, 2)),
    *(Case(T(4, low=0.25), power).only(FLOATS) for power in (0.5, -0.5, -1, -2, 1.7)),
    Case(T(4), -1).only(INTEGERS).raises(ct.ArgumentError),
    takes=NUMBERS,
)
row("square", lambda x: x * x if x.dtype != bool else x.astype(np.int64), *unary())
row("neg", np.negative, *unary(), takes=NUMBERS)
row("abs", np.abs, *unary(), takes=NUMBERS)
row("sign", lambda x: x if x.dtype == bool else np.sign(x), *unary())
row("floor", rounding(np.floor), *unary(), takes=NUMBERS)
row("ceil", rounding(np.ceil), *unary(), takes=NUMBERS)
row("trunc", rounding(np.trunc), *unary(), takes=NUMBERS)
row(
    "round",
    lambda x, decimals=0: np.round(x, decimals),
    *unary(),
    Case(np.arange(-3, 3) + 0.5).only(FLOATS).values_only(),
    *(Case(T(9), decimals=places).only(FLOATS) for places in (1, -1)),
    takes=NUMBERS,
)
row("muladd", lambda x, a, b: x + a * b, *ternary(), takes=NUMBERS)
row(
    "addcmul",
    lambda x, a, b, value=1: x + np.asarray(value).astype(x.dtype) * a * b,
    *ternary(),
    Case(T(3), T(3), T(3), value=2.5),
    takes=NUMBERS,
)
row(
    "addcdiv",
    lambda x, a, b, value=1: x + value * a / b,
    *ternary(),
    Case(T(3), T(3), T(3), value=-0.5),
    takes=FLOATS,
)
row(
    "lerp",
    lambda a, b, weight: a + weight * (b - a),
    *ternary(low=-1, high=2),
    *(Case(T(3), T(3), weight) for weight in (0.25, 1)),
    takes=FLOATS,
)
row(
    "add_n",
    lambda terms: functools.reduce(np.add, terms),
    *(Case(list(case.args)) for case in ternary()),
    Case([T(3)]),
    Case([T(ODD)] * 19),
    Case([]).raises(ct.ArgumentError),
    Case([T(2), T(3)]).raises(ct.ShapeError),
)
