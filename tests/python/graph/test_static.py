"""Graphs that are built by hand, and Model.predict."""

import gc
import threading

import numpy as np
import pytest

import cotan as ct
from cotan import nn
from cotan.static import Executor, Program, data, program_guard
from cotan.testing import assert_close

run = Executor("cpu").run


def log_sum_exp(x, axis=None, keepdims=False):
    axis = tuple(axis) if isinstance(axis, list) else axis
    return np.log(np.exp(x.astype(np.float64)).sum(axis, keepdims=keepdims))


@pytest.mark.parametrize(
    ("axis", "keepdim"),
    [(None, False), (None, True), (2, False), ([-1], False), ([2, -3], False), ((0, 1, -1), False)],
)
def test_inside_a_guard_its_program_runs(axis, keepdim):
    values = np.random.default_rng(0).uniform(-1, 1, (3, 2, 5, 4)).astype(np.float32)
    with program_guard(Program()):
        y = ct.logsumexp(data("values", values.shape), axis, keepdim)
        (found,) = run(feed={"values": values}, fetch_list=[y])
    assert (type(found), found.dtype) == (np.ndarray, np.float32)
    assert_close(found, log_sum_exp(values, axis, keepdim), rtol=1e-6, atol=0, check_dtype=False)


def test_several_results_are_each_within_one_rounding():
    program = Program()
    with program_guard(program, Program()):
        x = data(name="x", shape=[5, 6], dtype="float32")
        ys = [
            ct.logsumexp(x, [0, 1], True),
            ct.logsumexp(x=x, axis=[0, 1], keepdim=True),
            ct.logsumexp(input=x, dim=[0, 1], keepdim=True),
            x.logsumexp(dim=[0, 1], keepdim=True),
        ]
    for seed in range(20):
        values = np.random.default_rng(seed).integers(0, 8, (5, 6)).astype(np.float32)
        expected = [log_sum_exp(values, None, True)] * 4
        found = run(program, {"x": values}, ys)
        assert_close(found, expected, rtol=1e-7, atol=0, check_dtype=False)


@pytest.mark.parametrize(
    "build",
    [
        lambda: ct.logsumexp(1),
        lambda: ct.logsumexp(data("x", [7], "bool")),
        lambda: nn.functional.normalize(data("x", [3, 3], "int64")),
        lambda: data("x", [1], "float8"),
        lambda: data("x", [1.5]),
        lambda: data(7, [1]),
    ],
)
def test_a_wrong_type_is_refused_while_building(build):
    with pytest.raises(TypeError), program_guard(Program()):
        build()
    assert (ct.ones(1) + 1).item() == 2


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: data("x", [None, 3]), ValueError, "fixed.*'x'"),
        (lambda: data("x", [-1, 3]), ValueError, "fixed.*'x'"),
        (lambda: [data("x", [1]), data("x", [1])], ValueError, "'x' already"),
        (lambda: bool(data("x", [1]) > 0), ct.CompileError, "ct.cond"),
        (lambda: nn.Linear(2, 1), ct.CompileError, "before the guard"),
        (lambda: data("x", [3]).nonzero(), ct.CompileError, "nonzero"),
    ],
)
def test_other_mistakes_while_building(build, error, message):
    with pytest.raises(error, match=message), program_guard(Program()):
        build()


@pytest.mark.parametrize(
    ("feed", "error", "message"),
    [
        ({"x": [1, 2]}, ValueError, "'n' is missing"),
        ({"x": [1, 2], "n": 1, "m": 1}, ValueError, "'m' is not among"),
        ({"x": [[1, 2]], "n": 1}, ValueError, r"'x' has the shape \[1, 2\].*\[2\]"),
        ({"x": [1, 2], "n": 0.5}, TypeError, "'n'.*int8"),
        ({"x": [1, 2], "n": 300}, TypeError, "'n'.*int8"),
        ({"x": ["a", "b"], "n": 1}, TypeError, "'x'"),
    ],
)
def test_a_bad_feed_is_named_and_nothing_runs(feed, error, message):
    program, runs = Program(), ct.zeros(())
    with program_guard(program):
        runs += 1
        y = data("x", [2]) * data("n", [], "int8")
    with pytest.raises(error, match=message):
        run(program, feed, [y])
    assert run(program, {"n": 3, "x": [1, 2]}, y)[0].tolist() == [3, 6]
    assert runs.item() == 1


def test_mistakes_outside_a_guard():
    with pytest.raises(RuntimeError, match="program_guard"):
        data("x", [1])
    with pytest.raises(ValueError, match="which program"):
        run()
    with pytest.raises(TypeError, match="Program"):
        run("main")
    with pytest.raises(TypeError, match="fetch_list"):
        run(Program(), fetch_list=["y"])
    with pytest.raises(NotImplementedError, match="mps"):
        Executor("mps")


def test_a_program_grows_between_runs():
    program, total = Program(), ct.zeros(2)
    with program_guard(program):
        x = data("x", [2])
        double = x * 2
        assert run(feed={"x": [1, 2]}, fetch_list=[double])[0].tolist() == [2, 4]
        total += double
        run(feed={"x": [1, 2]}, fetch_list=[double])
    run(program, {"x": [1, 1]}, [double])
    with program_guard(program):
        shifted = double + data("shift", [])
    found = run(program, {"x": [0, 5], "shift": 1}, [shifted, x, total])
    assert [array.tolist() for array in found] == [[1, 11], [0, 5], [4, 16]]


def test_guards_nest_and_programs_stay_apart():
    first, second = Program(), Program()
    with program_guard(first):
        x = data("x", [])
        with program_guard(second):
            other = data("x", []) + 1
        y = x * 3
    assert (run(first, {"x": 2}, [y]), run(second, {"x": 2}, [other])) == ([6], [3])
    with pytest.raises(RuntimeError, match="trace|graph"):
        run(second, {"x": 2}, [y])
    del first
    gc.collect()
    with pytest.raises(RuntimeError, match="trace|graph"):
        (y + 1).item()


def test_a_guard_leaves_other_threads_eager():
    seen = []
    with program_guard(Program()):
        thread = threading.Thread(target=lambda: seen.append((ct.ones(1) + 1).item()))
        thread.start()
        thread.join()
    assert seen == [2]


def test_arrays_are_shared_in_neither_direction():
    program, kept, values = Program(), ct.zeros(2, 3), np.arange(6, dtype=np.float32).reshape(3, 2)
    with program_guard(program):
        kept += data("x", [2, 3]).mul_(2)
    first, second = (run(program, {"x": values.T}, [kept])[0] for _ in range(2))
    assert_close((first, second), (2 * values.T, 4 * values.T))
    assert values.ravel().tolist() == [0, 1, 2, 3, 4, 5]


def test_branches_loops_derivatives_and_prints(capsys):
    def grow(x):
        (x,) = ct.while_loop(lambda x: x < 10, lambda x: (x * x,), (x,))
        return x

    program = Program()
    with program_guard(program):
        x = data("x", [], "float64")
        ct.print("at", x)
        ys = [*ct.value_and_grad(grow)(x), ct.cond(x > 5, ct.neg, ct.square, (x,))]
    assert capsys.readouterr().out == ""
    assert [run(program, {"x": x}, ys) for x in (2, 20)] == [[16, 32, 4], [20, 1, -20]]
    assert capsys.readouterr().out.splitlines() == [
        f"at tensor({x}., dtype=cotan.float64)" for x in (2, 20)
    ]


def test_a_compiled_function_brings_its_control_flow():
    @ct.compile
    def double_if_positive(x):
        return x * 2 if x > 0 else x

    with program_guard(Program()):
        y = double_if_positive(data("x", []))
        assert [run(feed={"x": x}, fetch_list=y) for x in (3, -3)] == [[6], [-3]]


def test_runs_follow_the_values_of_parameters_but_not_their_dtypes():
    layer, program = nn.Linear(2, 1), Program()
    with program_guard(program):
        y = layer(data("x", [2]))
    layer.load_state_dict({"weight": ct.ones(1, 2), "bias": ct.ones(1)})
    assert run(program, {"x": [2, 4]}, y) == [7]
    layer.double()
    with pytest.raises(ct.CompileError, match="dtype has changed"):
        run(program, {"x": [2, 4]}, y)


def test_a_program_trains_a_module():
    layer, program = nn.Linear(1, 1, bias=False), Program()
    nn.init.ones_(layer.weight)
    optimizer = ct.optim.SGD(layer.parameters(), lr=0.125, momentum=0.5)
    with program_guard(program):
        optimizer.zero_grad()
        loss = layer(data("x", [1])).square().sum()
        loss.backward()
        optimizer.step()
    # The weight goes 1, 3/4, 7/16, and the momentum 2, 5/2, 17/8.
    assert [run(program, {"x": [1]}, [loss])[0] for _ in range(3)] == [1, 9 / 16, 49 / 256]
    assert layer.weight.item() == 7 / 16 - 17 / 64


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(ct.tensor(3.0))
        self.dropout, self.frozen = nn.Dropout(0.5), nn.Dropout(0.5).eval()

    def forward(self, a, b, x):
        if a != b:
            scale = lambda t: t * self.gain  # noqa: E731
        else:
            scale = lambda t: t + t  # noqa: E731
            return scale(x), ct.compiler.is_compiling()
        return scale(self.frozen(self.dropout(x))), ct.compiler.is_compiling()


@pytest.mark.parametrize("convert", [ct.tensor, np.float32])
def test_predict_runs_a_graph_in_eval_mode_without_gradients(convert):
    net, x = Gated(), np.linspace(1, 2, 50, dtype=np.float32)
    model = ct.Model(net)
    for b, factor in [(1.0, 2), (5.0, 3)]:
        y, was_compiled = model.predict(convert(1.0), convert(b), convert(x))
        assert_close(y, x * factor)
        assert was_compiled and not y.requires_grad
    assert [module.training for module in net.modules()] == [True, True, False]


def test_a_failed_prediction_leaves_the_mode_as_it_was():
    net = nn.Linear(2, 2)
    with pytest.raises(ValueError, match="linear"):
        ct.Model(net).predict(ct.ones(3))
    assert net.training and ct.is_grad_enabled()
    with pytest.raises(TypeError, match="Module"):
        ct.Model(ct.relu)
