"""Graph mode on devices. The reference is eager mode on the CPU, or a value worked out by hand."""

import collections
import copy
import importlib
from pathlib import Path

import numpy as np
import pytest

import cotan as ct
from cotan import nn

# OpenCL compiles a kernel for each fused group, which is slow, so it needs --device.
on_plugin = pytest.mark.usual_devices("toy")


def assert_close(found, expected, tolerance=1e-5):
    np.testing.assert_allclose(found.detach().cpu(), expected.detach().cpu(), tolerance, tolerance)


def test_effects_follow_the_path_taken(device, capsys):
    p = nn.Parameter(ct.tensor(3.0, device=device))

    def f(x, y):
        ct.assign(p, x)
        if p > y:
            x = x * x
            ct.assign(p, x)
            if p > y:
                ct.print("inner", p.detach())
                x = x + p
                ct.assign(p, x)
        return x

    compiled = ct.compile(f)
    x, y = (ct.tensor(value, device=device, requires_grad=True) for value in (9.0, 6.0))
    result = compiled(x, y)
    assert (result.item(), p.item(), result.device) == (162, 162, device)
    result.backward(ct.tensor(18.0, device=device))
    assert (x.grad.item(), y.grad, p.grad.item(), p.grad.device) == (324, None, 18, device)
    assert compiled(x, (y + 10).detach().requires_grad_()).item() == p.item() == 9
    assert capsys.readouterr().out == f"inner tensor(81., device='{device}')\n"
    assert compiled.trace_count == 1


@on_plugin
@pytest.mark.parametrize("inside", [True, False])
def test_higher_derivatives_through_a_loop(device, inside):
    def grow(x):
        while x < 10:
            x = x * x
        return x

    def third(f):
        return ct.grad(ct.grad(ct.grad(f)))

    derivative = ct.compile(third(grow)) if inside else third(ct.compile(grow))
    for x, expected in (2.0, 24 * 2), (1.5, 8 * 7 * 6 * 1.5**5), (20.0, 0):
        found = derivative(ct.tensor(x, device=device))
        assert (found.item(), found.device) == (pytest.approx(expected), device)


def dense_step():
    net = nn.Sequential(nn.Linear(5, 8), nn.ReLU(), nn.Dropout(0.3), nn.Linear(8, 3))
    return net, (6, 5), lambda params: ct.optim.AdamW(params, 0.05, eps=1e-4)


def convolutional_step():
    layers = nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
    net = nn.Sequential(*layers, nn.Linear(8, 3))
    return net, (6, 1, 6, 6), lambda params: ct.optim.SGD(params, 0.05, momentum=0.9)


def attending_step():
    block = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    net = nn.Sequential(block, nn.Flatten(), nn.Linear(12, 3))
    return net, (6, 3, 4), lambda params: ct.optim.Adamax(params, 0.02, eps=1e-3)


def train(net, shape, make_optimizer, place, prepare):
    net = copy.deepcopy(net).to(place)
    optimizer = make_optimizer(net.parameters())
    scheduler = ct.optim.lr_scheduler.ExponentialLR(optimizer, 0.7)

    @prepare
    def step(x, y):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(net(x), y)
        loss.backward()
        nn.utils.clip_grad_norm_(net.parameters(), 0.8)
        optimizer.step()
        return loss

    ct.manual_seed(2)
    losses = []
    for _ in range(6):
        losses.append(step(ct.randn(shape).to(place), ct.randint(3, shape[:1]).to(place)))
        scheduler.step()
    assert getattr(step, "trace_count", 1) == 1
    return [*losses, *net.state_dict().values(), *(p.grad for p in net.parameters())]


@on_plugin
@pytest.mark.parametrize("make", [dense_step, convolutional_step, attending_step])
def test_training_steps_follow_the_cpu(device, make):
    ct.manual_seed(1)
    setting = make()
    found = train(*setting, device, ct.compile)
    for ours, theirs in zip(found, train(*setting, "cpu", lambda step: step), strict=True):
        assert ours.device == device
        assert_close(ours, theirs, 1e-4)


@on_plugin
def test_an_unused_parameter_keeps_no_gradient(device):
    a, b = (nn.Parameter(ct.ones(2, device=device)) for _ in range(2))
    optimizer = ct.optim.SGD([a, b], 0.5, weight_decay=1)

    @ct.compile
    def step(x):
        optimizer.zero_grad()
        ((a * x).sum() if x.sum() > 0 else (b * x).sum()).backward()
        optimizer.step()

    step(ct.full((2,), 3.0, device=device))
    assert (a.tolist(), b.tolist(), b.grad) == ([-1, -1], [1, 1], None)
    step(ct.full((2,), -3.0, device=device))
    assert (a.tolist(), b.tolist(), a.grad) == ([-1, -1], [2, 2], None)


@on_plugin
def test_each_device_gets_a_graph(device):
    layer = nn.Linear(1, 1)
    double = ct.compile(lambda x: x * 2)
    ones = ct.compile(lambda: ct.ones(2) + ct.tensor([1.0, 2.0]))
    beside = ct.compile(lambda: ct.zeros(2, device=layer.weight.device))
    for place in [ct.device("cpu"), device] * 2:
        layer.to(place)
        with place:
            made = ones()
        results = double(ct.ones(2, device=place)), made, beside()
        assert [result.tolist() for result in results] == [[2, 2], [2, 3], [0, 0]]
        assert {result.device for result in results} == {place}
    assert double.trace_count == ones.trace_count == beside.trace_count == 2


@on_plugin
@pytest.mark.parametrize("inside", [True, False])
def test_one_graph_spans_devices(device, inside):
    other = ct.device("toy:1") if device.type == "toy" else device
    weight = ct.tensor([1.0, -2.0, 3.0], requires_grad=True)
    scale = ct.tensor(0.5, requires_grad=True)

    def loss(x, far):
        y = (x * weight.to(x.device) * scale).sin().to(far)
        while y.abs().sum() < 9:
            y = (y * 2).cpu().to(far) + y.mean().item()
        return (y.cpu() * weight).sum() + x.sum()

    def gradients(f):
        return ct.grad(f, 0, [weight, scale])

    x = ct.tensor([0.3, 0.6, 0.9])
    dx, expected = gradients(loss)(x, "cpu")
    compiled = ct.compile(gradients(loss)) if inside else gradients(ct.compile(loss))
    found_dx, found = compiled(x.to(device), other)
    assert [each.device for each in (found_dx, *found)] == [device, *[ct.device("cpu")] * 2]
    for ours, theirs in zip((found_dx, *found), (dx, *expected), strict=True):
        assert_close(ours, theirs)


@on_plugin
def test_a_number_goes_with_any_device(device):
    @ct.compile
    def f(x, y):
        total = ct.zeros(())
        while total < 5:
            total = total + x.sum()
        return total, y * x.max().item(), x.sum().item()

    total, scaled, number = f(ct.tensor([1.0, 2.0], device=device), ct.ones(2))
    assert (total.item(), scaled.tolist(), number) == (6, [2, 2], 3)
    assert (total.device, scaled.device.type) == (device, "cpu")


@on_plugin
def test_constants_stay_on_their_device(device, capsys):
    @ct.compile
    def f():
        ramp = ct.arange(3, device=device) + 1
        print(ramp)
        return ramp, ramp.cpu(), ct.zeros(0, device=device), ct.zeros(99, device=device)

    assert [(x.device == device, x.sum().item()) for x in f()] == [(1, 6), (0, 6), (1, 0), (1, 0)]
    assert capsys.readouterr().out == f"tensor([1, 2, 3], device='{device}')\n"


@on_plugin
def test_graphs_keep_no_large_arena_between_calls(device):
    f = ct.compile(lambda x: (x + 1).sum(), fuse=False)
    rows = [ct.ones((), device=device).expand(size) for size in (4_300_000, 4_400_000)]
    ct.accelerator.reset_peak_memory_stats(device)
    before = ct.accelerator.memory_allocated(device)
    assert [f(x).item() for x in rows] == [8_600_000, 8_800_000]
    assert ct.accelerator.memory_allocated(device) - before < 1 << 20
    assert 16 << 20 < ct.accelerator.max_memory_allocated(device) - before < 32 << 20


@on_plugin
def test_refusals(device):
    x, layer = ct.ones(2, device=device), nn.Linear(2, 2).to(device)
    with pytest.raises(ct.DeviceError, match="same device"):
        ct.compile(lambda x, y: x + y)(x, ct.ones(2))

    def wander(x):
        return x.cpu() if x.sum() > 0 else x

    with pytest.raises(ct.CompileError, match=f"on cpu on one path and on {device} on another"):
        ct.compile(wander)(x)
    with pytest.raises(ct.CompileError, match="cannot convert a module"):
        ct.compile(lambda x: layer.cpu()(x.cpu()))(x)
    assert_close(ct.compile(lambda x: layer.to(x.device)(x))(x), layer(x))


def test_a_failure_leaves_what_came_before_it(device):
    before, after = ct.zeros(2, device=device), ct.zeros(2, device=device)

    @ct.compile
    def f(index):
        before.add_(1)
        assert index.sum() >= 0, "negative"
        picked = before.gather(0, index)
        after.add_(1)
        return picked

    for call in range(1, 6):
        assert f(ct.tensor([1], device=device)).tolist() == [call]
    with pytest.raises(IndexError, match="index 4 is out of bounds"):
        f(ct.tensor([4], device=device)).tolist()
    with pytest.raises(AssertionError, match="negative"):
        f(ct.tensor([-1], device=device))
    assert f(ct.tensor([0], device=device)).tolist() == [8]
    assert after.tolist() == [6, 6]


@on_plugin
def test_an_op_without_a_kernel_runs_on_the_cpu(device):
    matrix = ct.tensor([[2.0, 1.0], [1.0, 2.0]], device=device)
    found = ct.compile(lambda a: ct.linalg.eigvalsh(a * 2) + 1)(matrix)
    assert (found.tolist(), found.device) == (pytest.approx([3, 7]), device)


@on_plugin
@pytest.mark.parametrize("built_there", [True, False])
def test_a_static_program_runs_on_its_executors_device(device, built_there):
    ct.manual_seed(3)
    layer, program = nn.Conv1d(1, 2, 2), ct.static.Program()
    feed = np.arange(8, dtype=np.float32).reshape(2, 1, 4)
    reference = copy.deepcopy(layer)

    def step(layer, x):
        loss = nn.functional.dropout(layer(x)).log_softmax(2).logsumexp(1).square().sum()
        loss.backward()
        return loss

    place = device if built_there else ct.device("cpu")
    optimizers = [ct.optim.SGD(each.parameters(), 0.1) for each in (layer.to(place), reference)]
    with place, ct.static.program_guard(program):
        optimizers[0].zero_grad()
        loss = step(layer, ct.static.data("x", feed.shape))
        optimizers[0].step()
    for seed, where in enumerate([device, "cpu", device]):
        ct.manual_seed(seed)
        optimizers[1].zero_grad()
        expected = step(reference, ct.tensor(feed))
        optimizers[1].step()
        ct.manual_seed(seed)
        ct.accelerator.reset_peak_memory_stats(device)
        idle = ct.accelerator.memory_allocated(device)
        (found,) = ct.static.Executor(where).run(program, {"x": feed}, [loss])
        assert where == "cpu" or ct.accelerator.max_memory_allocated(device) > idle
        assert found == pytest.approx(expected.item(), 1e-5)
        assert_close(layer.weight, reference.weight)


@on_plugin
def test_random_functions(device, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "graph")
    compare, grammar = (importlib.import_module(f"fuzz.{name}") for name in ("compare", "grammar"))
    verdicts = collections.defaultdict(list)
    for seed in range(12):
        plan = compare.plan_for(seed, str(device))
        outcome = compare.check(grammar.random_tree(seed), plan, tmp_path)
        verdicts[outcome.verdict].append(f"{plan}: {outcome.detail}")
    assert verdicts.keys() == {"same"}, verdicts
