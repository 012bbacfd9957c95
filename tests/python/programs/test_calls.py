"""Arguments, results, prints and failures of saved programs, and what cannot be saved."""

import collections
import enum
import functools
import math
import threading

import numpy as np
import pytest

import cotan as ct
from cotan import nn
from cotan.__main__ import main
from programs.saving import batch, losses, round_trip, saved, training

Pair = collections.namedtuple("Pair", "low high")


def test_arguments_and_results_keep_their_forms():
    def f(model, data, scale, *, shift):
        y = model(data["x"]) * scale + shift + data["more"][1]
        return {"y": y, "range": Pair(y.min(), y.max().item()), "notes": [None, "text", y.T]}

    model, data = nn.Linear(2, 2), {"x": ct.ones(3, 2), "more": (5, ct.ones(2))}
    program = round_trip(f, model, data, 2.0, shift=ct.zeros(()))
    assert [entry.name for entry in program.inputs] == ["data.x", "data.more.1", "shift"]
    assert [entry.name for entry in program.outputs] == ["y", "range.low", "range.high", "notes.2"]
    data["x"] = ct.randn(2, 6).T[::2]
    result, expected = (g(data, 2.0, shift=ct.ones(())) for g in (program, f.__get__(model)))
    ct.testing.assert_close(result["y"], expected["y"].detach())
    assert result["range"] == (result["y"].min(), result["y"].max().item())
    assert result["notes"][:2] == [None, "text"] and result["notes"][2].equal(result["y"].T)
    with pytest.raises(ValueError, match=r"saved for scale = 2\.0, not 3\.0"):
        program(data, 3.0, shift=ct.ones(()))
    with pytest.raises(TypeError, match="needs a tensor for shift, not nothing"):
        program(data)
    with pytest.raises(TypeError, match=r"takes \(data, scale, shift\), but got 'other'"):
        program(data, other=1)


def test_a_named_tuple_is_read_by_its_names():
    program = round_trip(lambda pair: pair.high[0] - pair.low, Pair(ct.ones(1), [ct.ones(1)]))
    assert program(Pair(ct.ones(1), [ct.tensor([5.0])])).item() == 4 and not program.state


Mode = enum.Enum("Mode", "ONCE TWICE")
X = ct.ones(2)


@pytest.mark.parametrize(
    ("function", "example", "other", "message"),
    [
        (lambda a: sum(a) / 2, [X, X], [X, X, X], "2 items in a, not 3 items"),
        (lambda a: ct.stack(a).sum(), (X, X), (X, X, X), "2 items in a, not 3 items"),
        (lambda a: X * sum(a), [1, 2], [1, 2, 3], "2 items in a, not 3 items"),
        (lambda a: a["x"] * a.get("m", 1), {"x": X}, {"x": X, "m": X}, "without a.m"),
        (lambda a: a["x"] * a.get("m", 1), {"x": X, "m": 2}, {"x": X}, "a.m = 2, not nothing"),
        (lambda a: a["x"] * ("m" in a), {"x": X}, {"x": X, "m": X}, "without a.m"),
        (lambda a: ct.cat([*a.values()]), {"x": X, "m": -X}, {"m": -X, "x": X}, "the keys"),
        (lambda a: X * 2 if a is Mode.TWICE else X + 0, Mode.ONCE, Mode.TWICE, "Mode.ONCE"),
    ],
)
def test_an_argument_of_another_form_is_refused(function, example, other, message):
    program = round_trip(function, example)
    assert program(example).equal(function(example))
    with pytest.raises(ValueError, match=message):
        program(other)


def test_parts_that_the_function_ignores_may_differ():
    program = round_trip(lambda a: a["x"] + 1, {"x": X, "names": ["a"]})
    assert program({"id": 7, "x": X * 2}).tolist() == [3, 3]


def test_a_function_as_an_argument_becomes_part_of_the_program():
    factor, shifts = 3, [1, 2]

    def transform(x, power=2):
        return x**power * factor + sum(shifts)

    assert round_trip(lambda f, x: f(x), transform, X)(transform, X * 2).tolist() == [15, 15]


class Holder:
    def __init__(self, x):
        self.x, self.more = x, [x + 1]

    @ct.compile
    def total(self):
        return self.x + self.more[0]


def test_data_in_an_argument_never_becomes_state():
    for function, example in [
        (lambda a: a.x * 2, Holder(X)),
        (lambda a: a["x"] * 2, collections.UserDict(x=X)),
        (lambda a: X * ct.tensor(a), np.ones(2)),
        (lambda a: a[0] * 2, [nn.Parameter(X)]),
    ]:
        with pytest.raises(ct.CompileError, match="cannot be an input"):
            saved(function, example)
    with pytest.raises(ct.CompileError, match="b is the same object as a"):
        saved(lambda a, b: a[0] - b[0], *[[X]] * 2)
    assert round_trip(Holder(X).total)().tolist() == [3, 3]


@pytest.mark.parametrize("make", [lambda x: [x], lambda x: (x,), lambda x: {0: x}])
def test_a_container_that_is_both_an_argument_and_state_is_refused(make):
    kept, module = make(X), nn.Module()
    inside, module.kept = {"kept": kept}, kept
    for function in [
        lambda a: a[0] - kept[0],
        lambda a: a[0] - inside["kept"][0],
        lambda a: a[0] - module.kept[0],
        lambda a, b=kept: a[0] - b[0],
        functools.partial(lambda b, a: a[0] - b[0], kept),
    ]:
        with pytest.raises(ct.CompileError, match="same object as|this very object"):
            saved(function, kept)
        assert round_trip(function, make(X))(make(X + 3)).tolist() == [3, 3]


def test_a_step_with_a_gradient_scaler():
    model = nn.Linear(4, 1)
    optimizer = ct.optim.Adam(model.parameters(), lr=0.1)
    scaler = ct.amp.GradScaler("cpu", init_scale=2.0**20, growth_interval=2)

    @ct.compile
    def step(scaler, x, y):
        optimizer.zero_grad()
        with ct.autocast("cpu", dtype=ct.float16):
            loss = nn.functional.mse_loss(model(x), y)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        return loss

    program = round_trip(step, scaler, *batch(0))
    found = losses(program, [0] * 12)
    assert found == losses(functools.partial(step, scaler), [0] * 12)
    assert found[0] == found[1] != found[-1]  # the first steps overflow, and are skipped
    assert program.state_dict()["scaler._scale"].item() == scaler.get_scale()


def test_a_second_generator_is_numbered_as_a_second_optimizer_is():
    generator = ct.Generator()
    program = round_trip(lambda: ct.rand(2) + ct.rand(2, generator=generator))
    assert list(program.state_dict()) == ["random_state", "random_state1"]


def test_a_wrong_input_is_named():
    program = round_trip(lambda x, y: x + y, ct.ones(2), ct.ones(2))
    with pytest.raises(ct.ShapeError, match=r"input 1, 'y': .* float32 \[2\], not float32 \[3\]"):
        program(ct.ones(2), ct.ones(3))
    with pytest.raises(ct.DTypeError, match=r"input 0, 'x': .* not int64 \[2\]"):
        program(ct.arange(2), ct.ones(2))


def test_examples_give_only_their_shapes_and_dtypes():
    x = ct.ones(3, 2).T
    program = round_trip(lambda a, b: a - 2 * b, x, x)
    assert program(ct.ones(2, 3), ct.zeros(2, 3)).equal(ct.ones(2, 3))


def test_methods_and_modules_that_have_a_save_of_their_own():
    class Net(nn.Linear):
        @ct.compile
        def twice(self, x):
            return 2 * self(x)

        def save(self):
            return "its own"

    net, x = Net(2, 2), ct.ones(2)
    ct.testing.assert_close(round_trip(net.twice, x)(x), 2 * net(x).detach())
    assert ct.compile(net).save() == "its own"


def test_names_and_constants_survive_exactly():
    odd = 'a "b"\n\\ é {}'
    model = nn.ParameterDict({odd: nn.Parameter(ct.ones(1))})
    numbers = [math.pi, -0.0, 5e-324, math.inf, 0.1]
    program = round_trip(lambda: (model[odd] * 2, ct.tensor(numbers, dtype=ct.float64)))
    assert list(program.state_dict()) == [odd]
    assert list(map(repr, program()[1].tolist())) == list(map(repr, numbers))


def test_prints_are_pythons(capsys):
    def talk(x, n):
        value = x.item()
        print("plain {}", value, n.item(), n.item() > 2, x, sep=" | ")
        print(f"{x} {value:.4f} {x:+012.3e} {value:9.2g} {n.item():>4d} {value:.1%} {n:03}")
        if n > 2:
            ct.print("{} of {a:.1f}".format(n.item(), a=value) + "!", x * ct.ones(2))  # noqa: UP032

    program = round_trip(talk, ct.tensor(1.0, dtype=ct.float64), ct.tensor(0))
    values = [0.1, -2.5e-7, 1e16, 123456.0, 1 / 3, -0.0, 1e-4, math.inf, -math.nan]
    for n, value in enumerate(values):
        args = ct.tensor(value, dtype=ct.float64), ct.tensor(n)
        talk(*args)
        expected = capsys.readouterr().out
        program(*args)
        assert capsys.readouterr().out == expected


def assert_fails_and_changes_nothing(program, args, error, message):
    before = program.state_dict(), [arg.clone() for arg in args]
    with pytest.raises(error, match=message):
        program(*args)
    ct.testing.assert_close((program.state_dict(), list(args)), before, rtol=0, atol=0)


def test_a_failure_undoes_the_writes_before_it():
    table, count = ct.arange(4.0), ct.zeros(())

    def f(x, index):
        count.add_(ct.rand(()))
        table.mul_(2)
        x.add_(table[index])
        if x.sum() > 100:
            raise ValueError(f"{x.sum():.0f} is {{too}} much")
        table[0] = 9

    program = round_trip(f, ct.zeros(2), ct.tensor([0, 1]))
    args = ct.ones(2), ct.tensor([0, 4])
    assert_fails_and_changes_nothing(program, args, IndexError, "out of bounds")
    args = ct.full((2,), 60.0), ct.tensor([0, 1])
    assert_fails_and_changes_nothing(program, args, RuntimeError, "ValueError: 122 is {too} much")
    program(x := ct.ones(2), ct.tensor([1, 3]))
    assert x.tolist() == [3, 7] and program.state_dict()["table"].tolist() == [9, 2, 4, 6]


def test_caps_stop_a_run_and_training_goes_on_afterwards():
    expected = losses(ct.compile(training()[2]), range(3))
    program = round_trip(training()[2], *batch(0))
    program.set_limits(trips=7)  # the first batch takes 4 trips forward, and 4 back
    assert_fails_and_changes_nothing(program, batch(0), RuntimeError, "cap of 7 loop trips")
    program.set_limits(memory=64)
    assert_fails_and_changes_nothing(program, batch(0), RuntimeError, "its cap is 64")
    program.set_limits(memory=1 << 20)
    x, y = batch(0)
    assert_fails_and_changes_nothing(program, (x * 1e30, y), RuntimeError, "cap of 1048576 bytes")
    program.set_limits(trips=8, memory=1 << 20)
    assert losses(program, range(3)) == expected


def test_another_thread_cancels_an_endless_run():
    total = ct.zeros(())

    def spin(x):
        while x > 0:
            total.add_(1)

    program = round_trip(spin, ct.ones(()))
    timer = threading.Timer(0.02, program.cancel)
    timer.start()
    assert_fails_and_changes_nothing(program, [ct.ones(())], RuntimeError, "cancelled")
    timer.join()
    assert program(ct.zeros(())) is None


class Counting(nn.Module):
    calls, last = 0, ct.zeros(2)

    def forward(self, x):
        self.calls += 1
        return x * self.calls

    def remember(self, x):
        self.last = self.last + x

    def note(self, x):
        self.last = x
        return x + 1


def test_what_only_python_could_do_is_refused(tmp_path):
    model, optimizer, step = training()
    scheduler, x = ct.optim.lr_scheduler.StepLR(optimizer, 1), ct.ones(2)
    weight = nn.Parameter(ct.ones(2))

    def scheduled(x):
        step(*batch(0))
        scheduler.step()

    def rebind(x):
        weight.data = weight.data + x

    def train(w):
        (weight * w).sum().backward()

    with open(tmp_path / "log", "w") as log:
        for function, arg, message in [
            (Counting(), x, "the function changes"),
            (Counting().remember, x, r"the function changes \w+\.last"),
            (lambda x: x if x.sum() > 0 else None, x, "None that depends on a tensor"),
            (scheduled, x, "step a scheduler outside"),
            (rebind, x, "copy_ instead"),
            (train, weight, "argument 0 is also state"),
            (lambda x: print(x, file=log), x, "write to a file"),
            (lambda x: print(f"{x[0]:,.2f}"), x, "made in this way"),
            (lambda x: (x, model), x, "cannot return this Settling"),
            (lambda xs: xs[0] + 1, [x] * 65, "cannot be an input"),
        ]:
            with pytest.raises(ct.CompileError, match=message):
                ct.compile(function).save(tmp_path / "program", arg)
    assert not (tmp_path / "program").exists() and not optimizer.state
    assert round_trip(Counting().note, x)(x).tolist() == [2, 2]


def test_inspect_prints_it(tmp_path, capsys):
    (tmp_path / "step").write_bytes(saved(training()[2], *batch(0)))
    assert main(["inspect", str(tmp_path / "step")]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert lines[0] == ["program,", "version", "1:", "verified"]
    assert ["input", "x", "float32", "[6,", "4]"] in lines
    assert ["rate", "optimizer.lr.0", "0.01"] in lines
    assert {"while", "if", "call", "map"} <= {line[0] for line in lines if line}
