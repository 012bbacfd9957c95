import numpy as np

import cotan as ct

from .rows import BITS, FLOATS, INTEGERS, NUMBERS, ODD, Case, T, binary, mask, row, unary

SPECIAL = np.array([0.0, -0.0, 1, np.inf, -np.inf, np.nan])
SPECIAL_VALUES = Case(SPECIAL).only(FLOATS)
SPECIAL_PAIRS = Case(SPECIAL[:, None], SPECIAL).only(FLOATS).values_only()
SHIFTS = binary(right={"low": 0})
BOUNDS = [case for case in binary() if isinstance(case.args[0], T)]

row("eq", np.equal, *binary(), SPECIAL_PAIRS)
row("ne", np.not_equal, *binary(), SPECIAL_PAIRS)
row("lt", np.less, *binary(), SPECIAL_PAIRS)
row("le", np.less_equal, *binary(), SPECIAL_PAIRS)
row("gt", np.greater, *binary(), SPECIAL_PAIRS)
row("ge", np.greater_equal, *binary(), SPECIAL_PAIRS)
row("bitwise_and", np.bitwise_and, *binary(), takes=BITS)
row("bitwise_or", np.bitwise_or, *binary(), takes=BITS)
row("bitwise_xor", np.bitwise_xor, *binary(), takes=BITS)
row("bitwise_not", np.invert, *unary(), takes=BITS)
row("bitwise_left_shift", np.left_shift, *SHIFTS, takes=INTEGERS)
row("bitwise_right_shift", np.right_shift, *SHIFTS, takes=INTEGERS)
row("logical_and", np.logical_and, *binary(number=None), SPECIAL_PAIRS)
row("logical_or", np.logical_or, *binary(number=None), SPECIAL_PAIRS)
row("logical_xor", np.logical_xor, *binary(number=None), SPECIAL_PAIRS)
row("logical_not", np.logical_not, *unary(), SPECIAL_VALUES)
row("isnan", np.isnan, *unary(), SPECIAL_VALUES)
row("isinf", np.isinf, *unary(), SPECIAL_VALUES)
row("isfinite", np.isfinite, *unary(), SPECIAL_VALUES)
row(
    "isclose",
    lambda a, b, *options: np.isclose(a.astype(float), b.astype(float), *options),
    *binary(number=None),
    SPECIAL_PAIRS,
    Case(SPECIAL[:, None], SPECIAL, 0, 0, True).only(FLOATS),
    Case(T(ODD), T(ODD), 0.25, 0.5),
)
row(
    "where",
    np.where,
    Case(mask(4), T(4), T(4)),
    Case(mask(2, 1), T(3), T()),
    Case(np.array([2, 0, 1], np.uint8), T(3), T(3)),
    Case(mask(), T(), T()),
    Case(mask(0, 1), T(3), T(3)),
    Case(mask(ODD), T(ODD), T(ODD)),
    Case(mask(4), T(4), 2).only(NUMBERS),
    Case(T(4), T(4), T(4)).only(FLOATS).raises(ct.DTypeError),
)
row(
    "masked_fill",
    lambda x, chosen, value: np.where(chosen, np.asarray(value).astype(x.dtype), x),
    Case(T(2, 3), mask(3), 2),
    Case(T(2, 3), mask(2, 3), T()),
    Case(T(), mask(), 2),
    Case(T(0, 3), mask(3), 2),
    Case(T(ODD), mask(ODD), -np.inf).only(FLOATS),
    Case(T(3), mask(3), T(3)).raises(ct.ShapeError),
    Case(T(3), mask(3), 300).only([ct.int8, ct.uint8]).raises(ct.ArgumentError),
)
row("maximum", np.maximum, *binary(), SPECIAL_PAIRS)
row("minimum", np.minimum, *binary(), SPECIAL_PAIRS)
row("clamp_min", np.maximum, *BOUNDS, SPECIAL_PAIRS)
row("clamp_max", np.minimum, *BOUNDS, SPECIAL_PAIRS)
row(
    "clamp",
    np.clip,
    Case(T(2, 4), T(4), T(2, 1)),
    *unary(1, 2),
    Case(T(5), None, 1),
    Case(T(5), 1, None),
    Case(T(5), 2, 1),
    Case(T(5), None, None).raises(ct.ArgumentError),
    takes=NUMBERS,
)
