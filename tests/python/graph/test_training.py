"""Compiled modules, optimizers and custom gradients."""

import copy
import pickle

import pytest
from comparing import agrees, assert_same, tensor

import cotan as ct
from cotan import nn, optim


class SignDescent(optim.Optimizer):
    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})

    @ct.no_grad()
    def step(self):
        for group in self.param_groups:
            for param in group["params"]:
                state = self.state[param]
                if not state:
                    state["average"] = ct.zeros_like(param)
                state["average"].mul_(0.5).add_(param.grad.sign())
                param.data -= group["lr"] * state["average"]


OPTIMIZERS = {
    "sgd": lambda params: optim.SGD(params, 0.1, momentum=0.9, dampening=0.1),
    "adam": lambda params: optim.Adam(params, 0.1, amsgrad=True),
    "adamw": lambda params: optim.AdamW(params, 0.1),
    "adamax": lambda params: optim.Adamax(params, 0.1),
    "nadam": lambda params: optim.NAdam(params, 0.1),
    "radam": lambda params: optim.RAdam(params, 0.1),
    "rmsprop": lambda params: optim.RMSprop(params, 0.1, momentum=0.5, centered=True),
    "adadelta": optim.Adadelta,
    "adagrad": lambda params: optim.Adagrad(params, 0.1, lr_decay=0.5),
}


def training(make_optimizer):
    ct.manual_seed(3)
    net = nn.Sequential(nn.Linear(3, 4), nn.Dropout(0.3), nn.Tanh(), nn.Linear(4, 1)).double()
    optimizer = make_optimizer(net.parameters())

    def step(x):
        optimizer.zero_grad()
        loss = net(x).square().mean()
        loss.backward()
        nn.utils.clip_grad_norm_(net.parameters(), 0.5, error_if_nonfinite=True)
        optimizer.step()
        return loss.item(), ct.grad_norm(net)

    return net, optimizer, step


def run_training(make_optimizer, prepare, between):
    net, optimizer, step = training(make_optimizer)
    step, results = prepare(step), []
    for number in range(5):
        results.append(step(ct.randn(6, 3, dtype=ct.float64)))
        between(optimizer, number)
    return step, (results, dict(net.state_dict()), optimizer.state_dict())


def schedule(optimizer, number):
    optimizer.param_groups[0]["lr"] *= 0.5
    if number == 2:
        optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_step_is_traced_once_under_a_scheduler_and_a_reload(name):
    step, compiled = run_training(OPTIMIZERS[name], ct.compile, schedule)
    assert_same(compiled, run_training(OPTIMIZERS[name], lambda f: f, schedule)[1])
    assert step.trace_count == 1


def test_settings_that_change_the_structure_trace_again():
    def add_momentum(optimizer, number):
        optimizer.param_groups[0]["momentum"] = 0.9 if number > 1 else 0

    def make(params):
        return optim.SGD(params, 0.1)

    step, compiled = run_training(make, ct.compile, add_momentum)
    assert_same(compiled, run_training(make, lambda f: f, add_momentum)[1])
    assert step.trace_count == 2


def test_an_optimizer_that_is_written_in_python():
    def run(prepare):
        return run_training(lambda params: SignDescent(params, 0.1), prepare, lambda *args: None)

    step, compiled = run(ct.compile)
    assert_same(compiled, run(lambda f: f)[1])
    assert step.trace_count == 2  # before and after the state exists


def test_a_step_alone_follows_which_parameters_have_gradients():
    first, second = tensor(0.0, grad=True), tensor(0.0, grad=True)
    optimizer = optim.SGD([first, second], 1.0)
    step = ct.compile(optimizer.step)
    for used in [], [first], [first, second], [second], []:
        optimizer.zero_grad()
        for param in used:
            param.grad = tensor(len(used) + 0.0)
        step()
    assert (first.item(), second.item()) == (-3, -3)


def test_a_rate_that_is_set_inside():
    weight = tensor(1.0, grad=True)
    optimizer = optim.SGD([weight], 0.5)

    @ct.compile
    def step(rate):
        optimizer.param_groups[0]["lr"] = rate.item()
        optimizer.zero_grad()
        (weight * 2).backward()
        optimizer.step()

    step(tensor(0.25))
    step(tensor(1.0))
    assert (weight.item(), optimizer.param_groups[0]["lr"], step.trace_count) == (-1.5, 1, 1)


def test_a_rate_that_decays_inside():
    weight = tensor(0.0, grad=True)
    optimizer = optim.SGD([weight], 1.0)

    @ct.compile
    def step():
        optimizer.zero_grad()
        (weight * 1).backward()
        optimizer.step()
        optimizer.param_groups[0]["lr"] *= 0.5

    for _ in range(3):
        step()
    assert (weight.item(), step.trace_count) == (-1.75, 1)


@agrees(1.0, -2.0)
def test_an_optimizer_that_is_made_inside(x):
    guess = x.detach().clone().requires_grad_()
    optimizer = optim.Adam([guess], 0.1)
    while guess.abs() > 0.5:
        optimizer.zero_grad()
        guess.square().backward()
        optimizer.step()
    return guess.detach()


@pytest.mark.cpu_only
def test_graph_and_refusals_leave_no_state():
    net, optimizer, step = training(OPTIMIZERS["adamax"])
    before, x = copy.deepcopy(dict(net.state_dict())), ct.ones(6, 3, dtype=ct.float64)
    graph = ct.compile(step).graph(x)
    assert "adamax_update" in graph.ops
    assert "adamax_update" in str(graph)
    assert graph.to_dot().startswith("digraph")
    with pytest.raises(ct.CompileError):
        ct.compile(lambda x: (step(x), x.nonzero()))(x)
    assert not optimizer.state
    assert all(param.grad is None for param in net.parameters())
    assert_same(dict(net.state_dict()), before)


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(2, 2), nn.Linear(2, 2)])
        self.register_buffer("mean", ct.zeros(2))

    def forward(self, x):
        if self.training:
            self.mean = 0.5 * self.mean + x.detach()
        for layer in self.layers:
            if x.sum() < 0:
                break
            x = layer(x)
        return x - self.mean


def test_a_compiled_module_is_still_that_module():
    net = Gate()
    twin, compiled = copy.deepcopy(net), ct.compile(net)
    assert isinstance(compiled, Gate)
    assert list(map(id, compiled.parameters())) == list(map(id, net.parameters()))
    outer = ct.compile(nn.Sequential(compiled))
    for function, values in (compiled, [1.0, 2.0]), (compiled, [-1.0, 0.5]), (outer, [3.0, 1.0]):
        assert_same(function(ct.tensor(values)), twin(ct.tensor(values)))
    assert compiled.trace_count == 1
    compiled.eval()
    x = ct.ones(2)
    for function in compiled, copy.deepcopy(compiled), pickle.loads(pickle.dumps(compiled)):
        assert_same(function(x), twin.eval()(x))
        assert_same(dict(function.state_dict()), dict(twin.state_dict()))
    assert "if" in compiled.graph(x).ops


class Base:
    def scale(self, x):
        return x * 2 if x > 0 else x


class Derived(Base):
    def __init__(self, shift):
        self.__shift = shift

    @ct.compile(fuse=False)
    def scale(self, x):
        if x < 5:
            return super().scale(x) + (lambda: self.__shift)()
        return x


def test_a_decorated_method():
    one, two = Derived(1), Derived(2)
    assert [o.scale(tensor(v)).item() for o in (one, two) for v in (3.0, -1.0, 7.0)] == [
        7,
        0,
        7,
        8,
        1,
        7,
    ]
    assert one.scale.trace_count == 2
    assert "if" in two.scale.graph(tensor(1.0)).ops


def test_eager_mode():
    compiled = ct.compile(lambda x: x[x > 0])
    ct.set_mode("eager")
    try:
        assert compiled(tensor(1.0, -1.0)).tolist() == [1]
    finally:
        ct.set_mode("graph")
    assert compiled.trace_count == 0
    with pytest.raises(ValueError, match="'graph' or 'eager'"):
        ct.set_mode("fast")


class Clipped(ct.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.size, ctx.parts = x.item(), [x * 3]
        return x * 2 if x > 0 else x

    @staticmethod
    def backward(ctx, grad):
        if ctx.size > 1:
            return grad * ctx.parts[0]
        return grad * ctx.size


@agrees(2.0, 0.5, -1.0)
def test_function_from_outside(x):
    return Clipped.apply(x) * x


@agrees(2.0, 0.5, -1.0)
def test_function_inside(x):
    return ct.grad(lambda v: Clipped.apply(v) if v < 1.5 else v**3)(x).detach()


class Steered(nn.Module):
    factor = 5

    def forward(self, x):
        return x.relu()

    def bprop(self, x, out, dout):
        if x > 1:
            return (self.factor * x * dout,)
        return (dout,)


def test_what_bprop_reads_is_guarded():
    net = Steered()
    slope = ct.grad(ct.compile(net))
    assert [slope(tensor(value)).item() for value in (2.0, -1.0)] == [10, 1]
    net.factor = 7
    assert slope(tensor(2.0)) == 14
    assert ct.grad(slope)(tensor(2.0)) == 7


def test_a_step_copies_one_module_into_another_on_some_paths():
    online, target = nn.Linear(2, 1), nn.Linear(2, 1)
    before = target.weight.tolist()

    @ct.compile
    def synchronize(step):
        if step % 2 == 0:
            target.load_state_dict(online.state_dict())

    synchronize(ct.tensor(1))
    assert target.weight.tolist() == before
    nn.init.constant_(online.weight, 3)
    synchronize(ct.tensor(2))
    assert (target.weight.tolist(), synchronize.trace_count) == ([[3, 3]], 1)


def test_a_run_that_meets_a_missing_gradient_names_the_line():
    weight = tensor(1.0, grad=True)

    @ct.compile
    def doubled_gradient(x):
        weight.grad = None
        if x > 0:
            (weight * x).backward()
        return weight.grad * 2

    assert doubled_gradient(tensor(3.0)).item() == 6
    with pytest.raises(ct.CompileError, match=r"(?s)test_training.py:\d+.*return weight.grad \* 2"):
        doubled_gradient(tensor(-3.0))


@pytest.mark.parametrize(
    "change",
    [
        lambda y: y.detach_(),
        lambda y: y.unsqueeze_(0),
        lambda y: setattr(y, "data", y.data + 1),
        lambda y: setattr(y, "grad", None),
    ],
)
def test_a_tensor_that_may_be_either_of_two_cannot_change(change):
    def function(a, b):
        change(a if a > b else b)
        return a * b

    with pytest.raises(ct.CompileError, match="some paths|depends on a tensor condition"):
        ct.compile(function)(tensor(2.0, grad=True), tensor(1.0, grad=True))


@pytest.mark.parametrize("prefix", ["", "_orig_mod."])
def test_a_compiled_module_loads_its_keys_with_or_without_pytorchs_prefix(prefix):
    compiled = ct.compile(nn.Linear(1, 1))
    compiled(ct.ones(1))
    compiled.load_state_dict({f"{prefix}weight": ct.full((1, 1), 2.0), f"{prefix}bias": ct.ones(1)})
    assert compiled(ct.ones(1)).item() == 3
    with pytest.raises(RuntimeError, match='Missing.*"bias"'):
        compiled.load_state_dict({f"{prefix}weight": ct.ones(1, 1)})
