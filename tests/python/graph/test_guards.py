"""Every Python value that a function read is guarded, and its changes to objects are repeated."""

import collections
import contextlib
import dataclasses
import functools
import math
import os
import random
import threading
import time
import types

import numpy as np
import pytest
from comparing import assert_same, refused, tensor

import cotan as ct
from cotan import nn

SCALE = 2
X = tensor(1.0, -2.0)


@dataclasses.dataclass
class Batch:
    x: ct.Tensor
    scale: float = 1.0


class Settings:
    shared = 2

    def __init__(self):
        self.own = 3

    @property
    def doubled(self):
        return self.own * 2

    def __getattr__(self, name):
        if name != "fallback":
            raise AttributeError(name)
        return SCALE

    def __mul__(self, other):
        return other * self.own

    def __iter__(self):
        yield SCALE


def scaled(x, factor=2):
    return x * factor * SCALE


def set_scale(monkeypatch):
    monkeypatch.setitem(globals(), "SCALE", 5)


class Dotted(dict):
    def __getattr__(self, name):
        return self[name]


def through_a_class_body(held):
    class Holder:
        value = held[0]

    return Holder.value


def imported_scale(held):
    from math import tau

    return tau


dispatched = functools.singledispatch(lambda value: 0)
dispatched.register(int, scaled)


def applied_scale(module):
    found = []
    module.apply(lambda _: found.append(SCALE))
    return found[0]


class OwnCall(nn.Module):
    def __call__(self, x):
        return x * SCALE


@contextlib.contextmanager
def surrounding():
    yield


decorated = surrounding()(scaled)


# What is read, how, and a change to it.
READS = {
    "global": (None, lambda o: SCALE, lambda o, m: set_scale(m)),
    "callee": (None, lambda o: scaled(1), lambda o, m: set_scale(m)),
    "default": (None, lambda o: scaled(1), lambda o, m: m.setattr(scaled, "__defaults__", (7,))),
    "callback": (None, lambda o: sum(map(scaled, [1])), lambda o, m: set_scale(m)),
    "partial": (lambda: functools.partial(scaled, 1), lambda o: o(), lambda o, m: set_scale(m)),
    "attribute": (Settings, lambda o: o.own, lambda o, m: setattr(o, "own", 4)),
    "float for int": (Settings, lambda o: type(o.own) is int, lambda o, m: setattr(o, "own", 3.0)),
    "class": (Settings, lambda o: o.shared, lambda o, m: m.setattr(Settings, "shared", 4)),
    "property": (Settings, lambda o: o.doubled, lambda o, m: setattr(o, "own", 4)),
    "fallback": (Settings, lambda o: o.fallback, lambda o, m: set_scale(m)),
    "absence": (Settings, lambda o: getattr(o, "new", 1), lambda o, m: setattr(o, "new", 4)),
    "operator": (Settings, lambda o: o * 2, lambda o, m: setattr(o, "own", 4)),
    "iteration": (Settings, sum, lambda o, m: set_scale(m)),
    "vars": (Settings, lambda o: vars(o)["own"], lambda o, m: setattr(o, "own", 4)),
    "item": (lambda: [1, [2]], lambda o: o[-1][0], lambda o, m: o[1].insert(0, 5)),
    "length": (lambda: [1], len, lambda o, m: o.append(1)),
    "truth": (list, lambda o: 2 if o else 3, lambda o, m: o.append(1)),
    "sum": (lambda: [1, 2], sum, lambda o, m: o.__setitem__(0, 4)),
    "unpacked": (
        lambda: [[1, 2]],
        lambda o: sum(a * b for a, b in o),
        lambda o, m: o[0].__setitem__(0, 4),
    ),
    "key": (lambda: {"a": 1}, lambda o: o.get("b", 2), lambda o, m: o.update(b=5)),
    "values": (lambda: {"a": 1}, lambda o: max(o.values()), lambda o, m: o.update(b=5)),
    "dotted": (lambda: Dotted(a=1), lambda o: o.a, lambda o, m: o.update(a=5)),
    "class body": (lambda: [1], through_a_class_body, lambda o, m: o.insert(0, 5)),
    "import": (None, imported_scale, lambda o, m: m.setattr(math, "tau", 6)),
    "environment": (
        None,
        lambda o: len(os.getenv("COTAN_UNSET", "a")),
        lambda o, m: m.setenv("COTAN_UNSET", "ab"),
    ),
    "dispatch": (None, lambda o: dispatched(2), lambda o, m: set_scale(m)),
    "mapping": (
        lambda: collections.UserDict(a=[1]),
        lambda o: o["a"][0],
        lambda o, m: o["a"].insert(0, 5),
    ),
    "view": (
        lambda: dict.values({"a": [1]}),
        lambda o: sum(v[0] for v in o),
        lambda o, m: next(iter(o)).insert(0, 5),
    ),
    "apply": (nn.ReLU, applied_scale, lambda o, m: set_scale(m)),
    "own call": (lambda: nn.Sequential(OwnCall()), lambda o: o(X), lambda o, m: set_scale(m)),
    "decorated": (None, lambda o: decorated(1), lambda o, m: set_scale(m)),
    "event": (threading.Event, lambda o: o.is_set(), lambda o, m: o.set()),
    "member": (set, lambda o: 1 in o, lambda o, m: o.add(1)),
    "array": (lambda: np.ones(2), ct.tensor, lambda o, m: o.fill(3)),
    "array item": (lambda: np.ones(2), lambda o: float(o[1]), lambda o, m: o.fill(3)),
    "layer": (
        lambda: nn.Softmax(0),
        lambda o: o(X.expand(2, 2)),
        lambda o, m: setattr(o, "dim", 1),
    ),
    "training": (lambda: nn.Sequential(nn.Dropout(1.0)), lambda o: o(X), lambda o, m: o.eval()),
    "submodule": (
        lambda: nn.Sequential(nn.ReLU()),
        lambda o: o(X),
        lambda o, m: o.append(nn.Tanh()),
    ),
    "tensor's shape": (
        lambda: [ct.ones(2)],
        lambda o: len(o[0]),
        lambda o, m: o.insert(0, ct.ones(3)),
    ),
}


@pytest.mark.parametrize("is_argument", [False, True])
@pytest.mark.parametrize("name", READS)
def test_a_change_to_what_was_read_traces_again(name, is_argument, monkeypatch):
    make, read, change = READS[name]
    held = make and make()
    if is_argument:
        compiled = functools.partial(counted := ct.compile(lambda o, x: x * read(o)), held)
    else:
        compiled = counted = ct.compile(lambda x: x * read(held))
    before = X * read(held)
    for _ in range(2):
        assert_same(compiled(X), before)
    assert counted.trace_count == 1
    change(held, monkeypatch)
    assert not ct.equal(X * read(held), before)
    assert_same(compiled(X), X * read(held))


def test_arguments_select_among_graphs():
    compiled = ct.compile(lambda x, k=1, *, shift=0: x / k + shift)
    calls = [((X,), {}), ((X, 0.0), {}), ((X, -0.0), {}), ((X,), {"shift": 1}), ((X.float(),), {})]
    for args, kwargs in calls * 2:
        assert_same(compiled(*args, **kwargs), compiled.__wrapped__(*args, **kwargs))
    assert compiled.trace_count == len(calls)


def test_fresh_containers_of_new_tensors_use_one_graph():
    compiled = ct.compile(lambda d, b, f: f(d["a"][0] - d["a"][1] * b.x) * b.scale)
    first, second = tensor(1.0), tensor(5.0)
    for pair, other in [
        ((first, second), 2.0),
        ((second, first), 3.0),
        ((tensor(7.0), first), 4.0),
    ]:
        shift = tensor(other * 10)
        result = compiled({"a": list(pair)}, Batch(tensor(other), 2.0), lambda v: v + shift)  # noqa: B023
        assert result == (pair[0] - pair[1] * other + shift) * 2
    assert compiled.trace_count == 1
    assert compiled({"a": [first, first]}, Batch(second, 2.0), lambda v: v) == -8


def test_batches_may_be_any_slices_of_the_data():
    data, boxes = ct.arange(12.0), []
    compiled = ct.compile(lambda pair, rest: (pair, pair[0] * pair[1] + rest["batch"].x))
    for start in range(6):
        pair = data[start : start + 2], data[6 + start // 2 : 8 + start // 2]
        boxes.append({"batch": Batch(pair[0])})
        same, result = compiled(pair, boxes[-1])
        assert same is pair
        assert boxes[-1]["batch"].x is pair[0]
        assert_same(result, pair[0] * pair[1] + pair[0])
    assert compiled.trace_count == 1


def test_a_count_on_a_class():
    class Counter:
        calls = 0

    counter = Counter()

    @ct.compile
    def function(x):
        Counter.calls += 1
        return x * counter.calls

    assert [function(tensor(1.0)).item() for _ in range(3)] == [1, 2, 3]


def test_seeding_happens_at_every_call():
    def function(x):
        ct.manual_seed(5)
        return x + ct.rand(2) + ct.rand(2, generator=ct.Generator().manual_seed(6))

    compiled = ct.compile(function)
    assert_same([compiled(X), compiled(X)], [function(X)] * 2)


def test_a_replaced_parameter_is_read_without_tracing():
    layer = nn.Linear(2, 1, bias=False, dtype=ct.float64)
    compiled = ct.compile(layer)
    compiled(X)
    layer.weight = nn.Parameter(tensor([[3.0, 1.0]]))
    compiled(X).backward()
    assert (compiled(X).item(), layer.weight.grad.tolist()) == (1, [[1, -2]])
    assert compiled.trace_count == 1


def test_tensors_are_stored_at_every_call():
    state = types.SimpleNamespace(hidden=(tensor(0.0), tensor(1.0)), total=0.0, log=[], last={})
    by_name = collections.defaultdict(list, loss=[])
    latest = None

    @ct.compile
    def step(x):
        nonlocal latest
        a, b = state.hidden
        state.hidden = b, a + b * x
        state.total += x.item()
        state.log.append(x * 2)
        state.last["x"] = latest = x + 1
        by_name["loss"].append(x.item())

    for value in 1.0, 2.0, 3.0:
        step(tensor(value))
    assert [t.item() for t in (*state.hidden, *state.log, latest)] == [3, 10, 2, 4, 6, 4]
    assert (state.total, by_name["loss"], step.trace_count) == (6, [1, 2, 3], 1)
    assert state.last["x"] is latest


def test_python_work_without_tensors_happens_when_tracing():
    seen, counts = [], {"calls": 0}

    @ct.compile
    def function(x):
        seen.append(ct.compiler.is_compiling())
        counts["calls"] += 1
        return x + 1

    for _ in range(3):
        function(X)
    assert (seen, counts, function.trace_count) == ([True], {"calls": 1}, 1)


def test_a_count_stays_in_step_with_a_sum_of_tensors():
    meter = types.SimpleNamespace(total=0.0, count=0)

    @ct.compile
    def record(x):
        meter.total += x.item()
        meter.count += 1

    for value in 1.0, 2.0, 6.0:
        record(tensor(value))
    assert (meter.total, meter.count, record.trace_count) == (9, 3, 1)


def test_a_count_that_is_read_goes_on_counting():
    state = types.SimpleNamespace(step=0)

    @ct.compile
    def function(x):
        state.step += 1
        return x * state.step

    results = [function(tensor(1.0)).item() for _ in range(3)]
    state.step = 1
    assert [*results, function(tensor(1.0)).item(), state.step] == [1, 2, 3, 2, 2]


def test_objects_that_turn_out_to_be_one():
    def function(a, b):
        a["x"] = a["x"] + 1
        return b["x"] * 1

    compiled, shared = ct.compile(function), {"x": tensor(1.0)}
    assert compiled({"x": tensor(1.0)}, {"x": tensor(5.0)}) == 5
    assert compiled(shared, shared) == 2


def test_a_refusal_leaves_objects_as_they_were():
    layer, log, table = nn.Linear(2, 2), [1], {"a": 1}

    def function(x):
        layer.last = x
        layer.eval()
        log.append(x)
        log[0] = table.pop("a")
        table["b"] = x
        return x[x > 0]

    with pytest.raises(ct.CompileError):
        ct.compile(function)(X)
    assert (log, table, layer.training, hasattr(layer, "last")) == ([1], {"a": 1}, True, False)


def test_results_are_built_afresh():
    compiled = ct.compile(lambda x: [x, [], Batch(x + 1)])
    first, second = compiled(X), compiled(X)
    assert first[0] is X
    assert first[1] is not second[1]
    assert_same(second[2], Batch(tensor(2.0, -1.0)))


def test_repeated_tracing_warns_with_the_cause_and_the_cache_is_bounded():
    compiled = ct.compile(lambda x, rate: x * rate)
    with pytest.warns(UserWarning, match="the value of rate") as warned:
        for rate in range(70):
            assert compiled(tensor(1.0), rate) == rate
    assert (len(warned), warned[0].filename) == (1, __file__)
    compiled(tensor(1.0), 69)
    assert compiled.trace_count == 70
    compiled(tensor(1.0), 0)
    assert compiled.trace_count == 71
    compiled = ct.compile(lambda x: x + 1)
    with pytest.warns(UserWarning, match="the shape of x"):
        for size in range(2, 12):
            compiled(ct.ones(size))


@refused("new result at each call")
def test_random(x):
    return x * random.random()  # here


@refused("new result at each call")
def test_numpy_random(x):
    return x * np.random.rand()  # here


GENERATOR = np.random.default_rng(0)


@refused("new result at each call")
def test_numpy_generator(x):
    return x * GENERATOR.normal()  # here


@refused("new result at each call")
def test_time(x):
    return x * time.perf_counter()  # here


LIBRARY_LIST = collections.UserList()


@refused("UserList from outside")
def test_a_container_that_cannot_be_followed(x):
    LIBRARY_LIST.append(x)  # here


def test_a_cached_function_keeps_real_tensors():
    ramp = functools.cache(lambda count: ct.arange(count) + 1)
    assert ct.compile(lambda x: x * ramp(2))(X).tolist() == [1, -4]
    assert ramp(2).tolist() == [1, 2]


BATCHES = iter([X, X])


@refused("iterator from outside")
def test_iterator(x):
    return x * next(BATCHES)  # here


def test_a_closure_over_a_traced_tensor_cannot_leave():
    with pytest.raises(ct.CompileError, match="function that holds a tensor"):
        ct.compile(lambda x: lambda: x)(X)


def sorting(x, outer):
    items = [1, 2]
    items.sort(key=lambda item: item * outer.sign)
    return x * items[0]


def removing(x, outer):
    items = [[1, 2], [2, 1]]
    items.remove(outer.pair)
    return x * items[0][0]


def filling(x, outer):
    array = np.zeros(2)
    array[:] = outer.pair
    return x * float(array[0])


def putting(x, outer):
    array = np.zeros(2)
    array.put([0, 1], outer.pair)
    return x * float(array[0])


def matching(x, outer):
    match 1:
        case outer.sign:
            return x
    return -x


@pytest.mark.parametrize("function", [sorting, removing, filling, putting, matching])
def test_what_a_builtin_method_or_a_pattern_reads(function):
    compiled, outer = ct.compile(function), types.SimpleNamespace(sign=1, pair=[1, 2])
    first = compiled(X, outer)
    assert_same(first, function(X, outer))
    outer.sign = -1
    outer.pair.reverse()
    assert not ct.equal(function(X, outer), first)
    assert_same(compiled(X, outer), function(X, outer))
