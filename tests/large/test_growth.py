"""Work that must take time and memory in step with its size.

Each case takes a size, and yields the name of each stage when that is done. `ARGS=-s` shows the
figures.
"""

import copy
import gc
import io
import re
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pytest

import cotan as ct
from cotan import nn

CASES = {}


def usually(size):
    def add(case):
        CASES[case.__name__] = case, size
        return case

    return add


def through_file(value):
    ct.save(value, file := io.BytesIO())
    yield "save"
    ct.load(io.BytesIO(file.getvalue()))
    yield "load"


def compiled(function, *args):
    function = ct.compile(function)
    function(*args)
    yield "compile"
    for _ in range(3):
        function(*args)
    yield "call"
    function.save(file := io.BytesIO(), *args)
    yield "save program"
    program = ct.load_program(io.BytesIO(file.getvalue()))
    yield "load program"
    program(*args)
    program.load_state_dict(program.state_dict())
    yield "run program"


@usually(1000)
def many_tensors(n):
    tensors = {f"layer.{i}": ct.ones(2) for i in range(n)}
    yield "make"
    yield from through_file(tensors)


@usually(1000)
def many_views_and_clashing_names(n):
    views = ct.ones(n + 1).unfold(0, 2, 1).unbind()
    yield from through_file([views, {ct.ones(1): 0 for _ in range(n)}])


@usually(200)
def many_layers(n):
    net = nn.Sequential()
    for _ in range(n):
        net.append(nn.Linear(2, 2))
    yield "make"
    net.load_state_dict(net.state_dict())
    yield "state_dict"
    copy.deepcopy(net).double()
    repr(net)
    yield "copy"
    yield from through_file(net)
    net(ct.ones(2)).sum().backward()
    yield "backward"
    optimizer = ct.optim.Adam({"params": layer.parameters()} for layer in net)
    yield "groups"
    nn.utils.clip_grad_norm_(net.parameters(), 1.0)
    ct.grad_norm(net)
    optimizer.step()
    yield "step"
    optimizer.load_state_dict(optimizer.state_dict())
    yield "optimizer's state_dict"


def training(n):
    net = nn.Sequential(*(nn.Sequential(nn.Linear(2, 2), nn.Tanh()) for _ in range(n)))
    return net, ct.optim.Adam(net.parameters())


@usually(100)
def training_step(n):
    net, optimizer = training(n)

    def step(x):
        optimizer.zero_grad()
        net(x).sum().backward()
        nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        optimizer.step()

    yield "make"
    yield from compiled(step, ct.ones(3, 2))


@usually(100)
def gradients_that_add_up(n):
    net, _ = training(n)
    yield "make"
    yield from compiled(lambda x: net(x).sum().backward(), ct.ones(3, 2))


@usually(100)
def backward_from_outside(n):
    net = ct.compile(training(n)[0])
    yield "make"
    loss = net(ct.ones(3, 2)).sum()
    yield "compile"
    loss.backward()
    yield "backward"


def chain(x, n):
    for _ in range(n):
        x = (x * 1.01).sin()
    return x


@usually(2000)
def long_tape(n):
    x = ct.ones(2, requires_grad=True)
    y = chain(x, n).sum()
    yield "forward"
    (slope,) = ct.autograd.grad(y, x, create_graph=True)
    yield "backward"
    slope.sum().backward()
    yield "second derivative"


@usually(1000)
def writes_and_views_on_the_tape(n):
    x, out = ct.ones(n, requires_grad=True), ct.zeros(n)
    view = x
    for part in x.unbind():
        out[0] += part
        view = view[:]
    yield "forward"
    (out.sum() + view.sum() + ct.stack(x.unbind()).sum()).backward()
    yield "backward"


@usually(400)
def long_graph(n):
    yield from compiled(ct.grad(lambda x: chain(x, n).sum()), ct.ones(2))


@usually(400)
def wide_graph(n):
    def f(x):
        parts = [(x + i).softmax(0) for i in range(n)]
        return parts, ct.stack(parts), sum(parts)

    yield from compiled(f, ct.ones(2))


@usually(100)
def unrolled_recurrence(n):
    cell = nn.GRUCell(2, 2)

    def f(x):
        state, out = x[0], ct.zeros(n, 2)
        for i in range(n):
            out[i] = state = cell(x[i], state)
        return ct.autograd.grad(out.sum(), cell.weight_hh)

    yield from compiled(f, ct.ones(n, 2))


@usually(50)
def many_branches(n):
    def f(x):
        for _ in range(n):
            x = x.sin() if x.sum() > 0 else x.cos()
        return x.sum()

    yield from compiled(ct.grad(f), ct.ones(2))


@usually(30)
def many_loops(n):
    def f(x):
        for _ in range(n):
            while x.sum() > 1:
                x = x.sin() / 2
            x = x + 1
        return x.sum()

    yield from compiled(ct.grad(f), ct.ones(2))


@usually(500)
def many_trips(n):
    def f(x, trips):
        while trips > 0:
            x, trips = x.sin(), trips - 1
        return x.sum()

    second = ct.compile(ct.grad(lambda x, trips: ct.grad(f)(x, trips).sum()))
    second(ct.ones(2), ct.tensor(1))
    yield "compile"
    second(ct.ones(2), ct.tensor(n))
    yield "call"


def measure(name, factor):
    """The CPU time of each stage, and the peak of memory. It runs in a process of its own."""
    case, size = CASES[name]
    ct.set_num_threads(1)
    gc.disable()  # Python's collector would add its own growth
    list(case(2))  # imports, and whatever else happens once
    before = peak_bytes()
    times, start = {}, time.process_time()
    for stage in case(size * factor):
        times[stage], start = time.process_time() - start, time.process_time()
    return times, peak_bytes() - before


def peak_bytes():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


@pytest.mark.parametrize("name", CASES)
def test_ten_times_the_size(name):
    """A square would give 100 times the cost. Caches that no longer hold the work give up to 20."""
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        (usual, usual_peak), (large, large_peak) = pool.map(measure, [name] * 2, [1, 10])
    print(f"\n{name}: {usual_peak / 1e6:.1f} and {large_peak / 1e6:.1f} MB")
    for stage, taken in large.items():
        print(f"  {stage:24} {usual[stage]:7.4f} and {taken:6.3f} s")
    assert [stage for stage in large if large[stage] > 25 * usual[stage] + 0.2] == []
    assert large_peak <= 20 * usual_peak + 20e6
