"""Python's control flow on tensors."""

import contextlib
import dataclasses
import itertools
import operator
import os
import sys
import traceback
import warnings
from collections import namedtuple

import pytest
from comparing import agrees, marked_line, refused, tensor

import cotan as ct

SIGNS = (2.0, -3.0, 0.5, 0.0)
SIZES = (0.3, 1.5, 7.0, 200.0)
Pair = namedtuple("Pair", "left right")


@dataclasses.dataclass
class State:
    value: ct.Tensor
    steps: int = 0


@agrees(*SIGNS)
def test_if_elif_else(x):
    if x > 1:
        y = x * x
    elif x < 0:
        y = x.sin()
    else:
        y = x + 1
    return y * 3


@agrees(*SIGNS)
def test_early_returns(x):
    if x > 0:
        if x > 1:
            return x * 2, 1
        x = x.exp()
    y = x * x
    if y > 4:
        return y, 2
    return -y, 3


@agrees(*SIZES)
def test_while(x):
    trips = 0
    while x < 100:
        x = x * 1.7
        trips += 1
    return x, trips


@agrees(*SIZES)
def test_break_continue_and_else(x):
    trips = 0
    while x < 100:
        trips += 1
        x = x * 1.5
        if trips % 2 == 0:
            continue
        step = x.sin()
        if trips > 7:
            break
        x = x + step * step
    else:
        x = -x
    return x, trips


@agrees(*SIZES)
def test_while_true(x):
    while True:
        x = x * 2
        if x > 50:
            result = x.sqrt()
            break
    return result


@agrees(*SIZES)
def test_return_from_nested_loops(x):
    total = 0
    while True:
        for k in range(3):
            total = total + x * k
            if total > 40:
                return total, k
        x = x + 1


@agrees(*SIZES)
def test_else_of_an_inner_loop_may_jump_in_the_outer(x):
    for _ in range(3):
        for k in range(2):
            if x > 5 + k:
                break
            x = x * 2
        else:
            continue
        x = x - 1
        break
    return x


@agrees(*SIZES)
def test_python_loop_with_a_tensor_break(x):
    for name, factor in {"a": 2, "b": 3, "c": 4}.items():
        if x > 5:
            break
        x = x * factor + len(name)
    return x, factor


@agrees(*SIZES)
def test_long_range_with_a_break(x):
    for i in range(10**9):
        x = x * 1.1 + i / 100
        if x > 300:
            break
    return x, i


@agrees(*SIZES)
def test_long_range_whose_body_needs_the_number(x):
    for i in range(1, 40):
        if x > 3:
            break
        x = x + ct.ones(i).sum() / 8
    return x


@agrees(*SIZES)
def test_endless_count(x):
    for i in itertools.count(3, 2):
        x = x + i
        if x > 40:
            return x, i
    return None


@agrees(*[([1.0, 2.0, 3.0, 4.0], ct.tensor(n)) for n in (0, 1, 4)])
def test_range_of_a_tensor(x, n):
    y = x.clone()
    for i in range(n):
        y[i] += x[i - 1] * i
    for i in range(n - 1, -1, -2):
        y[i] = i
    return y


@agrees(*[(1.0, ct.tensor(n)) for n in (0, 2, 9, 10)])
def test_enumerated_and_reversed_ranges(x, n):
    for count, i in enumerate(reversed(range(2, n, 3)), 1):
        x = x * count + i
    return x


@agrees([1.0, 2.0], [9.0, 3.0], [-1.0, 40.0])
def test_writes_through_traced_positions(x):
    table, i = ct.ones(4, 2, dtype=x.dtype), 0
    while i < 4 and x.sum() < 30:
        table[i] = x
        table[i][1] = 7
        table[i][0] *= x[1]
        table[i].mul_(2).add_(1)
        row = table[x.argmax()]
        row += x
        x, i = x + row, i + 1
    return table


LAYERS = ct.nn.ModuleList([ct.nn.Tanh(), ct.nn.Sigmoid(), ct.nn.ReLU()])


@agrees(*SIZES)
def test_a_traced_position_chooses_a_module(x):
    i = 0
    while i < len(LAYERS) and x > 0.9:
        x = LAYERS[i](x) + 0.1
        i += 1
    return x


@agrees(0.5, 900.0)
def test_a_loop_that_only_raising_ends(x):
    while True:
        x = x + 1
        if x > 1000:
            raise StopAsyncIteration(x.item())


@agrees(*SIZES)
def test_strings_that_depend_on_the_path(x):
    status = "slow"
    while x < 9:
        x = x * 2
        if x > 11:
            status = "overshot"
    return x * 2 if status == "slow" else x, status + "!", status in ("other", "overshot")


@agrees(*SIGNS)
def test_classes_and_functions_that_are_defined_inside(x):
    class Doubler:
        def apply(self, value):
            return value * 2 if value > 0 else x

    def repeat(count, value):
        return value if count == 0 else repeat(count - 1, Doubler().apply(value))

    return repeat(3, x) + ct.ones(1, dtype=x.dtype)


@agrees(*SIGNS)
def test_boolean_operators(x):
    a = x if x > 0 and not x > 1 else -x
    b = 2 if 0 <= x < 1 or x < -2 else 5
    return a * b, x > 0 and x < 1, (x or x + 7) * 1


@agrees(*SIGNS)
def test_short_circuits_skip_effects(x):
    def noisy(text):
        print(text)
        return x < 1

    if x > 0 and noisy("and"):
        x = x * 2
    return x, any(noisy(k) and x > k for k in (0.7, -1)), all(noisy(k) for k in "ab")


@agrees(*SIGNS)
def test_assignment_expressions(x):
    y = x
    if x > 0 and (y := x * 3) > 2:
        return y
    return y + 1


@agrees(*SIGNS)
def test_nested_values_merge(x):
    if x > 0:
        out = {"pair": Pair(x, [x * 2, 1]), "state": State(x + 1, 2), "same": "text"}
    else:
        out = {"pair": Pair(-x, [x * 3, 4]), "state": State(x - 1), "same": "text"}
    return out["pair"].right[0] * out["state"].value, out


@agrees(*SIZES)
def test_nested_values_are_carried(x):
    state, pair = State(x), (x, 0.5)
    while state.value < 20:
        state = State(state.value * 2 + pair[0], state.steps + 1)
        pair = pair[0].cos() + 1, pair[1] * 2
    return state.value, state.steps, pair


@agrees(*SIGNS)
def test_what_is_not_read_need_not_merge(x):
    if x > 0:
        function, wide, only = (lambda a: a + a), x.expand(3), x
        y = function(only) + wide.sum()
    else:
        function, wide = (lambda a: a * a), x.expand(2)
        y = function(x) + wide.sum()
    return y


@agrees(*SIZES)
def test_none_until_a_trip_sets_it(x):
    best = None
    while x < 100:
        score = x.sin()
        if best is None or score > best:
            best = score
        x = x * 2
    return best


@agrees([0.1, 0.2], [3.0, 1.0])
def test_first_trip_may_widen_a_variable(x):
    total, t = 0, x.sum()
    while t < 9:
        total = total + x * t
        t = t + 2
    return total


@agrees(*SIZES)
def test_closures_rebind_variables(x):
    count = 0

    def double():
        nonlocal x, count
        x, count = x * 2, count + 1

    while x < 10:
        double()
    if x > 12:
        double()
    return x, count


def multiples(x, **options):
    for k in range(options.pop("count")):
        yield x * k


@agrees(*SIGNS)
def test_containers_made_under_a_condition_may_change(x):
    if x > 0:
        parts = [x] + [1]  # noqa: RUF005
        parts.append(x * x)
        table = dict(scale=2)  # noqa: C408
        table["scale"] += 1
        x = sum(parts) * table["scale"]
        for part in multiples(x, count=3):
            x = x + part
    return x


@agrees(*SIGNS)
def test_jumps_through_with_and_finally(x):
    try:
        with ct.no_grad():
            if x > 1:
                return x * 2
        if x < 0:
            return x * 3
    finally:
        print("left", x.item())
    return x * 4


@agrees(*SIGNS)
def test_python_exceptions_are_handled_while_tracing(x):
    try:
        scale = {}["scale"]
    except KeyError:
        scale = 2
    else:
        scale = 3
    with contextlib.suppress(IndexError):
        scale = [].pop()
    match scale:
        case 2 if x.ndim == 0:
            return x * scale if x > 0 else x
    return None


@agrees(*SIGNS)
def test_generators(x):
    def powers(base):
        for k in range(5):
            if k == 3:
                return
            if base > 1:
                base = base / 2
            yield base**k

    return sum(powers(x))


class Diverged(Exception):
    def __init__(self, step, size):
        super().__init__(f"step {step}: {size:.2f}")


@agrees(*SIGNS, 9.0)
def test_raise_and_assert_are_checked_by_each_run(x):
    def fail():
        raise KeyError("zero")

    print("start")
    if x < 0:
        raise ValueError(f"{x} is negative")
    if x == 0:
        fail()
    for step in range(3):
        x = x * x
        if x > 1000:
            raise Diverged(step, x.item())
    return x


@agrees(1.0)
def test_what_comes_before_a_certain_raise_happens(x):
    print(x)
    raise LookupError("always")


@agrees(*SIZES)
def test_raise_after_a_loop(x):
    for _ in range(3):
        x = x * 2
        if x > 10:
            return x
    raise RuntimeError("no convergence")


def test_failed_assert_shows_the_users_line():
    def positive(x):
        assert x > 0, "must be positive"  # here
        return x.log()

    compiled = ct.compile(positive)
    assert compiled(tensor(1.0)) == 0
    with pytest.raises(AssertionError, match="^must be positive$") as raised:
        compiled(tensor(-1.0))
    assert traceback.extract_tb(raised.tb)[-1][1:3] == (marked_line(positive), "positive")


def test_errors_while_tracing_show_the_users_lines():
    def inner(x):
        return x @ ct.ones(3)  # here

    with pytest.raises(ct.ShapeError) as raised:
        ct.compile(lambda x: inner(x + 1))(ct.ones(2))
    frames = [(frame.name, frame.lineno) for frame in traceback.extract_tb(raised.tb)]
    assert ("inner", marked_line(inner)) in frames


def test_plain_conditions_stay_python():
    def function(x, flag):
        for k in range(3):
            if flag and k > 0:
                x = x.sin()
        return x

    ops = ct.compile(function).graph(ct.ones(2), True).ops
    assert (ops.count("sin"), ops.count("if"), ops.count("while")) == (2, 0, 0)


@agrees(*SIZES)
def test_explicit_forms(x):
    x = ct.cond(x > 1, lambda a: a * a, ct.sin, (x,))
    return ct.while_loop(lambda a, n: a < 30, lambda a, n: (a * 2, n + 1), (x, ct.tensor(0)))


@refused("`y` is a float64 tensor of shape \\[2\\] on one side .* and not set on the other")
def test_one_side_only(x):
    if x.sum() > 0:
        y = x
    return y  # here


@refused("`f` is a function on one side")
def test_two_lambdas(x):
    if x.sum() > 0:  # noqa: SIM108
        f = lambda a: a  # noqa: E731
    else:
        f = lambda a: -a  # noqa: E731
    return f(x)  # here


@refused("shape \\[2\\] on one side .* shape \\[\\] on the other")
def test_two_shapes(x):
    return x if x.sum() > 0 else x.sum()  # here


@refused("before a trip of the loop")
def test_growing_tensor(x):
    while x.sum() < 10:
        x = ct.cat([x, x.abs()])  # here
    return x


@refused("changes a list under a condition")
def test_append_in_a_loop(x):
    ys = []
    while x.sum() < 10:
        x = x + 1
        ys.append(x)  # here
    return ys


@refused("identity depends on a condition")
def test_change_through_a_merged_list(x):
    first, second = [x], [-x]
    chosen = first if x.sum() > 0 else second
    chosen[0] = x * 2  # here
    return first


@refused("cannot go on in an `except`")
def test_caught_raise(x):
    try:
        if x.sum() > 0:
            raise ValueError  # here
    except ValueError:
        return x
    return -x


@refused("cannot go on in an `except`")
def test_caught_index_error(x):
    try:
        return x[x[0].long()]  # here
    except IndexError:
        return x[0]


@refused("open\\(\\) would run while tracing")
def test_file_under_a_condition(x):
    if x.sum() > 0:
        with open(os.devnull, "w"):  # here
            pass


def test_exits_and_warnings_happen_on_their_path():
    @ct.compile
    def check(x):
        if x < -1:
            sys.exit(3)
        if x < 0:
            warnings.warn("negative", stacklevel=1)
        return x

    assert check(tensor(1.0)) == 1
    with pytest.warns(UserWarning, match="negative"):
        check(tensor(-0.5))
    with pytest.raises(SystemExit, match="3"):
        check(tensor(-2.0))


@refused("which object this is")
def test_merged_tensor_as_a_key(x):
    chosen = x if x.sum() > 0 else -x
    return {x: 1}.get(chosen)  # here


@refused("float16 tensor of shape .* and 100000.0")
def test_number_that_the_other_side_cannot_hold(x):
    return x[0].half() if x.sum() > 0 else 1e5  # here


@refused("comprehension")
def test_filtered_comprehension(x):
    try:
        return [v for v in x if v > 0]  # here
    except Exception:
        return None


@refused("not known while tracing|shape")
def test_shape_that_depends_on_data(x):
    return x[x > 0]  # here


@refused("this one fails with ShapeError")
def test_side_that_fails(x):
    if x.sum() > 0:
        x = x.view(3)  # here
    return x


def test_recursion_on_a_tensor():
    def halve(x):
        return halve(x / 2) if x > 1 else x

    with pytest.raises(ct.CompileError, match="recursion|nest"):
        ct.compile(halve)(tensor(9.0))


def test_variable_that_no_trip_has_set():
    def last(x):
        while x < 1:
            x = y = x * 2
        return y  # here

    compiled = ct.compile(last)
    assert compiled(tensor(0.25)) == 1
    with pytest.raises(ct.CompileError, match=f":{marked_line(last)}: .*`y` is set in the loop"):
        compiled(tensor(2.0))


@agrees(2.0, 0.5, -1.0)
def test_pytorchs_assertions(x):
    ct._assert(x > 0, "not positive")
    ct._assert_async(x > 1, "too small")
    return x


@agrees(*SIGNS)
def test_patterns_that_no_tensor_decides(x):
    found = []
    for subject in (True, 1, None, [False, x], {"k": None}, State(x, 3), (None, bool(x > 0)), "ab"):
        match subject:
            case True | None:
                found.append("constant")
            case [False, ct.Tensor() as value] | State(value, steps=3):
                found.append(value * 2)
            case (None, bool(flag)):
                found.append(flag)
            case {"k": None, **rest}:
                found.append(len(rest))
            case [*_]:
                found.append("sequence")
            case other:
                found.append(other)
    return found


@refused("pattern matches depends on a tensor", 1.0)
def test_a_pattern_on_a_traced_truth(x):
    match 1, bool(x > 0):
        case (1, True):  # here
            return x
    return -x


@refused("pattern matches depends on a tensor", 1.0)
def test_a_pattern_on_what_may_be_none(x):
    match [x if x > 0 else None]:
        case [ct.Tensor()]:  # here
            return x
    return -x


@refused("cannot be compared", 1.0)
def test_comparing_a_list_that_may_hold_none(x):
    return [x if x > 0 else None].count(None)  # here


@agrees(*SIGNS)
def test_identity_by_the_module_operator(x):
    return operator.is_(bool(x > 0), True), operator.is_not(x if x > 0 else None, None)


@refused("only a `for` statement", 3.0)
def test_enumerating_a_traced_range_twice(x):
    pairs = enumerate(range(int(x)))
    for _ in enumerate(pairs):  # here
        x = x + 1
    return x
