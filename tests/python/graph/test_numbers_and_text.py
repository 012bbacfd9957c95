"""Python numbers and strings that come from tensors."""

import dataclasses
import json
import logging
import math
import operator
import sys

import numpy as np
import pytest
from comparing import agrees, assert_same, outcome, refused, tensor

import cotan as ct

SIGNS = (2.25, -3.5, 0.5, 0.0)
NUMBERS = (True, False, 7, -3, 0, 2.5, -0.75, 0.0)
OPERATORS = [
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "lt",
    "le",
    "eq",
    "ne",
    "and_",
    "or_",
    "xor",
]


def held(number):
    return ct.tensor(number, dtype=ct.float64 if type(number) is float else None)


@pytest.mark.filterwarnings("ignore:.*has been traced")
@pytest.mark.parametrize("name", OPERATORS)
def test_arithmetic_is_pythons(name):
    function = getattr(operator, name)
    compiled = ct.compile(lambda a, b: function(a.item(), b.item()))
    for a in NUMBERS:
        for b in NUMBERS:
            try:
                expected = function(a, b)
            except (ZeroDivisionError, TypeError) as error:
                expected = type(error), ct.CompileError if type(error) is TypeError else type(error)
            is_float_power = name == "pow" and float not in (type(a), type(b)) and b < 0 and a
            if isinstance(expected, complex) or is_float_power:
                expected = (ct.CompileError,)
            if isinstance(expected, tuple):
                with pytest.raises(expected):
                    compiled(held(a), held(b))
            else:
                assert_same(compiled(held(a), held(b)), expected)


def test_ints_do_not_wrap():
    square = ct.compile(lambda n: n.item() * n.item())
    assert square(ct.tensor(3_000_000_000)) == 9 * 10**18
    with pytest.raises(ct.CompileError, match="does not fit"):
        square(ct.tensor(4_000_000_000))


@agrees(*SIGNS)
def test_builtins(x):
    v = x.item()
    whole = int(x), round(v), math.floor(v), math.ceil(x), divmod(int(v), 2), bool(x), not v
    return float(x), abs(v), -v, max(v, 1.0), min([v, 0.25, 2 * v]), max(x, -x), whole


@agrees(*SIGNS)
def test_math_raises_as_python_does(x):
    return math.sqrt(x.item()), math.log(x), math.isnan(x), math.atan2(x, 2), 1 / x.item()


@agrees(0.285, 2.675, 1.005, 0.125, -0.375, 1e300, 0.1 + 0.2)
def test_rounding_to_digits_is_exact(x):
    return str(round(x.item(), 2))


@agrees(*SIGNS)
def test_numbers_are_weak_and_have_no_gradient(x):
    v, small = x.item(), ct.ones(2, dtype=ct.int16)
    made = ct.tensor([v, 1]), ct.full((2,), v), ct.tensor(x), small.clamp(max=int(v))
    return x * v, v * x.float(), small * int(v), small / (v + 9), made


@agrees(*SIGNS)
def test_item_is_a_snapshot(x):
    y = x.clone()
    before = y.item()
    y += 1
    return y, before, isinstance(before, float), type(before) is float


@agrees([1.0, 5.0, 2.0], [4.0, 0.0, 3.0], [0.0, 1.0, 9.0])
def test_positions(x):
    i = x.argmax().item()
    return x[i] * [x[0], x[1] * 2, x[2] * 3][i], (10, 20, 30)[x.argmin()], x.tolist(), i in (0, 2)


@agrees([1.0, 1.0], [1.0, 2.0])
def test_functions_that_give_a_bool(x):
    return x * 2 if ct.allclose(x, x.flip(0)) else x, ct.equal(x, x * x), 2 in x


@dataclasses.dataclass
class Report:
    loss: ct.Tensor


class Named:
    def __init__(self, value):
        self.value = value

    def __str__(self):
        return f"<{self.value:.1f}>"


@agrees(*SIGNS)
def test_printing(x):
    y, v = x.expand(2) * 2, x.item()
    print("plain")
    print(x, y, v, [y, {"v": v}], Report(y), Named(x), sep=" | ", end="!\n")
    print(f"{x} {y} {x:8.3f} {v!r:>9} {y!s} {int(v):03d}" + " tail")
    print("%.2f and %s" % (x, y), "{} {:e}".format(y, v), str(y), repr(v))  # noqa: UP031, UP032
    print(", ".join(f"{k}={w:.1f}" for k, w in zip("ab", y)).upper())
    ct.print("own", y, v)
    return y


@agrees(*SIGNS)
def test_text_is_made_where_it_stands(x):
    y = x.detach().clone()
    text = f"{y}"
    y += 1
    label = "up" if x > 0 else f"down by {-x}"
    trips = 0
    while y < 4:
        print(trips, y)
        y, trips = y + 2, trips + 1
    print(text, label)
    return y, text, label


def test_parameters_print_as_such():
    weight = ct.nn.Parameter(ct.ones(2))

    def show():
        print(weight, weight * 2)

    assert outcome(ct.compile(show), ()) == outcome(show, ())


def test_files_and_logs_get_a_line_at_each_call(capsys, caplog):
    @ct.compile
    def report(x):
        print("error", x.item(), file=sys.stderr)
        sys.stdout.write(f"out {x}\n")
        logging.getLogger("training").warning("loss %.1f", x)

    report(tensor(1.0))
    report(tensor(2.0))
    assert capsys.readouterr() == ("out 1.0\nout 2.0\n", "error 1.0\nerror 2.0\n")
    assert (caplog.messages, report.trace_count) == (["loss 1.0", "loss 2.0"], 1)


@refused("plain Python number")
def test_number_as_a_slice(x):
    return x[: int(x[0])]  # here


@refused("fixed in a graph")
def test_number_as_a_size(x):
    return ct.zeros(int(x[0]))  # here


@refused("plain Python number")
def test_number_in_an_array(x):
    return np.array([x[0].item()])  # here


@refused("plain Python value")
def test_number_for_a_library(x):
    return json.dumps({"loss": x[0].item()})  # here


@refused("can only be joined")
def test_reading_text(x):
    return len(str(x))  # here


@refused("not known while tracing")
def test_numpy(x):
    return x.numpy()  # here


@agrees(*((ct.tensor(count),) for count in (0, 3, 61, -1)))
def test_shifts(count):
    return 3 << count.item(), -100 >> count.item(), count.item() << 2


@pytest.mark.parametrize(
    ("function", "fitting", "overflowing"),
    [
        (lambda n: 1 << n.item(), 62, 63),
        (lambda n: 1 << n.item(), 0, 2000),
        (lambda n: n.item() << 4, -(2**59), 2**59),
        (lambda n: n.item() + 2**62, 2**62 - 1, 2**62),
        (lambda n: -(2**62) - n.item(), 2**62, 2**62 + 1),
    ],
)
def test_a_shift_or_a_long_step_that_overflows(function, fitting, overflowing):
    compiled = ct.compile(function)
    assert compiled(ct.tensor(fitting)) == function(ct.tensor(fitting))
    with pytest.raises(ct.CompileError, match="64 bits"):
        compiled(ct.tensor(overflowing))
