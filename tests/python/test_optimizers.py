"""The optimizers against NumPy references: options, groups, state and half precision."""

import copy
import pickle

import numpy as np
import pytest

import cotan as ct
from cotan import nn
from cotan.optim import (
    SGD,
    Adadelta,
    Adagrad,
    Adam,
    Adamax,
    AdamW,
    NAdam,
    Optimizer,
    RAdam,
    RMSprop,
)
from cotan.testing import assert_close


def sgd(p, g, state, lr, momentum=0, dampening=0, weight_decay=0, nesterov=False):
    g = g + weight_decay * p
    if dampening:
        state["step"] = state.get("step", 0) + 1
    if momentum:
        old = state.get("momentum_buffer")
        new = state["momentum_buffer"] = g if old is None else momentum * old + (1 - dampening) * g
        g = g + momentum * new if nesterov else new
    return p - lr * g


def unbiased_mean(g, state, beta):
    state["step"] = state.get("step", 0) + 1
    state["exp_avg"] = beta * state.get("exp_avg", 0) + (1 - beta) * g
    return state["exp_avg"] / (1 - beta ** state["step"])


def adam(p, g, state, lr, betas=(0.9, 0.999), eps=1e-8, weight_decay=0, amsgrad=False, **more):
    if more.get("decoupled_weight_decay"):
        p = p * (1 - lr * weight_decay)
    else:
        g = g + weight_decay * p
    mean = unbiased_mean(g, state, betas[0])
    square = state["exp_avg_sq"] = betas[1] * state.get("exp_avg_sq", 0) + (1 - betas[1]) * g * g
    if amsgrad:
        square = state["max_exp_avg_sq"] = np.maximum(state.get("max_exp_avg_sq", 0), square)
    return p - lr * mean / (np.sqrt(square / (1 - betas[1] ** state["step"])) + eps)


def adamw(p, g, state, weight_decay=0.01, **options):
    return adam(p, g, state, weight_decay=weight_decay, decoupled_weight_decay=True, **options)


def adamax(p, g, state, lr, betas=(0.9, 0.999), eps=1e-8, weight_decay=0):
    g = g + weight_decay * p
    state["exp_inf"] = np.maximum(betas[1] * state.get("exp_inf", 0), abs(g) + eps)
    return p - lr * unbiased_mean(g, state, betas[0]) / state["exp_inf"]


def running(state, name, value, keep):
    state[name] = keep * state.get(name, 0) + (1 - keep) * value
    return state[name]


def nadam(p, g, state, lr, betas=(0.9, 0.999), eps=1e-8, weight_decay=0, momentum_decay=0.004):
    g, t = g + weight_decay * p, state.get("step", 0) + 1
    mu, next_mu = (betas[0] * (1 - 0.96 ** (k * momentum_decay) / 2) for k in (t, t + 1))
    product = state.get("mu_product", 1) * mu
    state.update(step=t, mu_product=product)
    ahead = next_mu * running(state, "exp_avg", g, betas[0]) / (1 - product * next_mu)
    square = running(state, "exp_avg_sq", g * g, betas[1]) / (1 - betas[1] ** t)
    return p - lr * (ahead + (1 - mu) * g / (1 - product)) / (np.sqrt(square) + eps)


def radam(p, g, state, lr, betas=(0.9, 0.999), eps=1e-8, weight_decay=0):
    g = g + weight_decay * p
    move, square = unbiased_mean(g, state, betas[0]), running(state, "exp_avg_sq", g * g, betas[1])
    faded, limit = betas[1] ** state["step"], 2 / (1 - betas[1]) - 1
    rho = limit - 2 * state["step"] * faded / (1 - faded)
    if rho > 5:
        rectifier = (rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho)
        move = move * np.sqrt(rectifier * (1 - faded)) / (np.sqrt(square) + eps)
    return p - lr * move


def rmsprop(p, g, state, lr, alpha=0.99, eps=1e-8, weight_decay=0, momentum=0, centered=False):
    g, state["step"] = g + weight_decay * p, state.get("step", 0) + 1
    square = running(state, "square_avg", g * g, alpha)
    move = g / (
        np.sqrt(square - (running(state, "grad_avg", g, alpha) ** 2 if centered else 0)) + eps
    )
    if momentum:
        move = state["momentum_buffer"] = momentum * state.get("momentum_buffer", 0) + move
    return p - lr * move


def adadelta(p, g, state, lr, rho=0.9, eps=1e-6, weight_decay=0):
    g, state["step"] = g + weight_decay * p, state.get("step", 0) + 1
    square = running(state, "square_avg", g * g, rho)
    move = g * np.sqrt((state.get("acc_delta", 0) + eps) / (square + eps))
    running(state, "acc_delta", move * move, rho)
    return p - lr * move


def adagrad(p, g, state, lr, lr_decay=0, weight_decay=0, initial_accumulator_value=0, eps=1e-10):
    g, steps = g + weight_decay * p, state.get("step", 0)
    state.update(step=steps + 1, sum=state.get("sum", initial_accumulator_value) + g * g)
    return p - lr / (1 + steps * lr_decay) * g / (np.sqrt(state["sum"]) + eps)


RULES = {SGD: sgd, Adam: adam, AdamW: adamw, Adamax: adamax, NAdam: nadam, RAdam: radam}
RULES |= {RMSprop: rmsprop, Adadelta: adadelta, Adagrad: adagrad}
TUNED = {"betas": (0.6, 0.7), "eps": 0.1, "weight_decay": 0.3}
STATEFUL = [(SGD, {"momentum": 0.8}), (Adam, {"amsgrad": True}), (AdamW, {}), (Adamax, {})]
STATEFUL += [(kind, {}) for kind in (NAdam, RAdam, RMSprop, Adadelta, Adagrad)]
SETTINGS = [
    *STATEFUL,
    (SGD, {}),
    (SGD, {"momentum": 0.8, "dampening": 0.4, "weight_decay": 0.3, "maximize": True}),
    (SGD, {"momentum": 0.8, "nesterov": True, "weight_decay": 0.3}),
    (Adam, {}),
    (Adam, {**TUNED, "amsgrad": True, "maximize": True}),
    (Adam, {**TUNED, "decoupled_weight_decay": True}),
    (AdamW, {**TUNED, "amsgrad": True, "maximize": True}),
    (Adamax, {**TUNED, "maximize": True}),
    (Adamax, {"betas": (0.0, 0.0)}),
    (NAdam, {**TUNED, "momentum_decay": 0.5, "maximize": True}),
    (RAdam, {**TUNED, "betas": (0.6, 0.9), "maximize": True}),
    (RMSprop, {"alpha": 0.6, "eps": 0.1, "weight_decay": 0.3, "momentum": 0.5, "centered": True}),
    (Adadelta, {"rho": 0.6, "eps": 0.1, "weight_decay": 0.3, "maximize": True}),
    (Adagrad, {"lr_decay": 0.5, "weight_decay": 0.3, "initial_accumulator_value": 2, "eps": 0.1}),
]


def array(tensor):
    return tensor.detach().double().numpy().copy()


def parameters(dtype=ct.float32):
    shapes = [(), (0,), (37,), (3, 5)]
    dense = [ct.randn(shape) for shape in shapes]
    strided = [ct.randn(4, 3).to(dtype).T, ct.randn(5, 6).to(dtype)[1:, ::2]]
    return [nn.Parameter(data.to(dtype)) for data in dense + strided]


def set_gradients(params, seed):
    random = np.random.default_rng(seed)
    for param in params:
        param.grad = ct.tensor(random.normal(size=param.shape), dtype=param.dtype)


@pytest.mark.parametrize(("kind", "options"), SETTINGS)
@pytest.mark.parametrize(
    ("dtype", "rtol"),
    [(ct.float64, 1e-13), (ct.float32, 2e-6), (ct.float16, 2**-11), (ct.bfloat16, 2**-8)],
)
@pytest.mark.parametrize("gaps", [False, True])
def test_each_rule(kind, options, dtype, rtol, gaps):
    params = parameters(dtype)[: None if gaps else -1]  # gaps rule out the one-pass kernel
    optimizer, states = kind(params, lr=0.1, **options), [{} for _ in params]
    settings = {name: value for name, value in options.items() if name != "maximize"}
    sign, atol = -1 if options.get("maximize") else 1, min(rtol, 2e-6)
    for step in range(7):  # RAdam changes its rule at the sixth
        set_gradients(params, step)
        if step in (0, 3):  # a parameter without a gradient keeps its value and its step count
            params[2].grad = None
        expected = [
            array(p)
            if p.grad is None
            else RULES[kind](array(p), sign * array(p.grad), state, lr=0.1, **settings)
            for p, state in zip(params, states)
        ]
        optimizer.step()
        assert_close(params, expected, rtol=rtol, atol=atol, check_dtype=False)
    found = [optimizer.state[param] for param in params]
    assert_close(found, states, rtol=atol, atol=atol, check_dtype=False)


@pytest.mark.parametrize(("kind", "options"), STATEFUL)
def test_a_step_leaves_the_gradient_alone_and_owns_its_state(kind, options):
    param = nn.Parameter(ct.ones(3))
    optimizer, param.grad = kind([param], weight_decay=0.5, **options), ct.ones(3)
    optimizer.step()
    optimizer.step()
    assert param.grad.tolist() == [1, 1, 1]
    before = copy.deepcopy(optimizer.state[param])
    optimizer.zero_grad(set_to_none=False)
    assert_close((optimizer.state[param], param.grad), (before, ct.zeros(3)), rtol=0, atol=0)


def test_a_step_is_a_write_that_the_tape_notices():
    param = nn.Parameter(ct.ones(1))
    square, param.grad = param * param, ct.ones(1)
    SGD([param]).step()
    with pytest.raises(RuntimeError, match="inplace"):
        square.backward()


def test_groups_have_their_own_settings_which_may_change():
    a, b, c = (nn.Parameter(ct.zeros(1)) for _ in range(3))
    optimizer = SGD([{"params": a, "lr": 2, "note": "mine"}, {"params": [b]}], lr=ct.tensor(0.5))
    optimizer.add_param_group({"params": iter([c]), "maximize": True})
    for param in (a, b, c):
        param.grad = ct.ones(1)
    optimizer.step()
    optimizer.param_groups[0]["lr"] = 8
    optimizer.step()
    assert [param.item() for param in (a, b, c)] == [-10, -1, 1]
    assert optimizer.param_groups[0]["note"] == "mine"
    optimizer.zero_grad()
    assert (a.grad, b.grad, c.grad) == (None, None, None)


def test_a_closure_runs_with_gradients_on():
    param = nn.Parameter(ct.tensor(3.0))

    def closure():
        (loss := param * param).backward()
        return loss

    with ct.no_grad():
        assert SGD([param], lr=0.25).step(closure).item() == 9
    assert param.item() == 1.5


@pytest.mark.parametrize(
    ("kind", "defaults"),
    [
        (SGD, {"lr": 1e-3, "momentum": 0, "weight_decay": 0}),
        (Adam, {"lr": 1e-3, "betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0}),
        (AdamW, {"lr": 1e-3, "betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0.01}),
        (Adamax, {"lr": 2e-3, "betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0}),
    ],
)
def test_defaults_and_named_parameters(kind, defaults):
    optimizer = kind(nn.Linear(1, 1).named_parameters(), foreach=True)
    (group,) = optimizer.state_dict()["param_groups"]
    assert group.items() >= defaults.items()
    assert (group["params"], group["param_names"]) == ([0, 1], ["weight", "bias"])
    assert f"Parameter Group 0\n    {min(group)}: " in repr(optimizer)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (SGD, TypeError, "one tensor"),
        (lambda p: SGD({p}), TypeError, "set"),
        (lambda p: SGD([]), ValueError, "empty"),
        (lambda p: SGD([1.0]), TypeError, "float"),
        (lambda p: SGD([p * 2]), ValueError, "leaf"),
        (lambda p: SGD([{"params": p}, {"params": p}]), ValueError, "twice"),
        (lambda p: SGD([p], lr=-1), ValueError, "learning rate"),
        (lambda p: SGD([p], lr="fast"), TypeError, "lr"),
        (lambda p: SGD([p], momentum=-1), ValueError, "momentum"),
        (lambda p: SGD([p], nesterov=True), ValueError, "(?i)nesterov"),
        (lambda p: Adam([p], betas=(1.0, 0.5)), ValueError, "beta"),
        (lambda p: Adam([p], betas=(0.5,)), ValueError, "betas"),
        (lambda p: Adam([p], differentiable=True), NotImplementedError, "differentiable"),
        (lambda p: AdamW([p], weight_decay=-1), ValueError, "weight_decay"),
        (lambda p: Adamax([p], epsilon=-1), ValueError, "eps"),
        (lambda p: Adamax([{"params": p, "lr": float("nan")}]), ValueError, "learning rate"),
    ],
)
def test_bad_arguments(make, error, message):
    with pytest.raises(error, match=message):
        make(nn.Parameter(ct.ones(1)))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda optimizer, param: optimizer.param_groups[1].update(lr=-1),
        lambda optimizer, param: optimizer.state[param].update(exp_avg=ct.ones(9)),
    ],
)
def test_a_failed_step_moves_nothing(spoil):
    a, b = nn.Parameter(ct.ones(2)), nn.Parameter(ct.ones(2))
    optimizer = Adam([{"params": a}, {"params": b}])
    set_gradients([a, b], 0)
    spoil(optimizer, b)
    with pytest.raises(ValueError, match=r"learning rate|state must have the shape"):
        optimizer.step()
    assert a.tolist() == b.tolist() == [1, 1]


# ---- Saved state ----


@pytest.mark.parametrize(("kind", "options"), STATEFUL)
@pytest.mark.parametrize("dtype", [ct.float64, ct.float32, ct.float16])
@pytest.mark.parametrize("route", ["state_dict", "deepcopy", "pickle"])
def test_training_resumes_exactly_and_apart(kind, options, dtype, route):
    params = parameters(dtype)[:-1]  # pickling closes the last one's gaps, which changes roundings
    original = kind(params, lr=0.05, **options)
    set_gradients(params, 0)
    original.step()
    if route == "state_dict":
        resumed = kind(copy.deepcopy(params))
        resumed.load_state_dict(original.state_dict())
    else:
        resumed = (
            copy.deepcopy(original) if route == "deepcopy" else pickle.loads(pickle.dumps(original))
        )
    twins = resumed.param_groups[0]["params"]
    for optimizer, own in ((resumed, twins), (original, params)):
        set_gradients(own, 1)
        optimizer.step()
    assert_close(twins, params, rtol=0, atol=0)
    assert_close(resumed.state_dict()["state"], original.state_dict()["state"], rtol=0, atol=0)


@pytest.mark.parametrize("kind", [Adam, Adamax])
def test_half_parameters_have_float32_state(kind):
    param = nn.Parameter(ct.ones(2, dtype=ct.float16))
    optimizer, param.grad = kind([param], lr=0.25), ct.tensor([0, 1], dtype=ct.float16)
    optimizer.step()
    assert param.tolist() == [1, 0.75]
    optimizer.load_state_dict(optimizer.state_dict())
    assert {value.dtype for value in optimizer.state[param].values()} == {ct.float32}


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda saved: saved.pop("state"), "'state'"),
        (lambda saved: saved["param_groups"][0]["params"].pop(), r"\[2\] parameters, not \[1\]"),
        (lambda saved: saved["param_groups"][0].update(eps=-1), "eps"),
        (lambda saved: saved["state"][1].update(exp_avg=ct.ones(9)), "exp_avg"),
        (lambda saved: saved["state"][1].update(exp_inf=ct.ones(1)), "exp_inf"),
        (lambda saved: saved["state"][1].pop("exp_avg_sq"), "exp_avg_sq"),
        (lambda saved: saved["state"].update({5: {}}), "parameter 5"),
    ],
)
def test_a_failed_load_changes_nothing(spoil, message):
    params = list(nn.Linear(2, 1).parameters())
    source, target = Adam(params, lr=0.5), Adam(params)
    set_gradients(params, 0)
    source.step()
    spoil(saved := source.state_dict())
    with pytest.raises(ValueError, match=message):
        target.load_state_dict(saved)
    assert (target.state, target.param_groups[0]["lr"]) == ({}, 1e-3)


def test_a_subclass_with_its_own_rule_saves_and_loads():
    class Summing(Optimizer):
        @ct.no_grad()
        def step(self):
            for group in self.param_groups:
                for param in group["params"]:
                    total = self.state[param].setdefault("total", ct.zeros_like(param))
                    param.sub_(total.add_(param.grad), alpha=group["rate"])

    param = nn.Parameter(ct.zeros(1))
    first, second, param.grad = Summing([param], {"rate": 2}), Summing([param], {}), ct.ones(1)
    first.step()
    second.load_state_dict(first.state_dict())
    second.step()
    assert (param.item(), first.state[param]["total"].item()) == (-6, 1)


# ---- Known values. The starting weights and the figures are MindSpore's. ----

FIRST_WEIGHT = np.float32(
    [
        [0.03909272, 0.08893055, -0.259909, -0.459185],
        [-0.0195536, 0.12977135, -0.62942827, -0.53132117],
        [0.1542052, 0.6513571, -0.06453168, 0.44788414],
        [-0.3775454, 0.6520292, 0.444174, -0.59306043],
        [0.2712369, 0.20890862, 0.6859066, 0.6629662],
        [0.4724893, -0.34384444, -0.16007674, 0.21797538],
        [-0.3865972, 0.26727962, 0.23178828, -0.24629539],
        [-0.68038213, -0.31262863, 0.10493469, -0.28973007],
    ]
).reshape(4, 8)
SECOND_WEIGHT = np.float32([[-0.6079024, -1.005364, 0.59004724, 0.7289244]])


@pytest.mark.parametrize(
    ("options", "rates", "weight", "bias"),
    [
        ({"lr": 0.001, "eps": 1e-7}, None, (11.184156, -6.708555), (0.863494, -0.516336)),
        (
            {"lr": 0.01, "betas": (0.9, 0.98), "eps": 1e-6},
            None,
            (-4.028914, 3.108592),
            (-0.048095, 0.062057),
        ),
        ({}, (0.0018, 0.0022), (11.072789, -6.816749), (0.856145, -0.523488)),
    ],
)
def test_the_known_moments_of_adamax(mode, options, rates, weight, bias):
    first, second = nn.Linear(8, 4), nn.Linear(4, 1)
    first.load_state_dict({"weight": ct.tensor(FIRST_WEIGHT), "bias": ct.zeros(4)})
    second.load_state_dict({"weight": ct.tensor(SECOND_WEIGHT), "bias": ct.zeros(1)})
    net, loss = nn.Sequential(first, nn.ReLU(), second), nn.L1Loss()
    params = net.parameters()
    if rates:
        params = [{"params": m.parameters(), "lr": lr} for m, lr in zip((first, second), rates)]
    optimizer = Adamax(params, **options)

    @mode
    def step(x, label):
        optimizer.zero_grad()
        loss(net(x), label).backward()
        optimizer.step()

    for i in range(20):
        step(ct.full((2, 8), float(i)), ct.full((2, 1), i + 1.0))
    moments = [optimizer.state[param]["exp_avg"] for param in first.parameters()]
    expected = [np.float32([[value] * 8 for value in (0, *weight, 0)]), np.float32([0, *bias, 0])]
    assert_close(moments, expected, rtol=0, atol=1e-4)
    assert not any(moment[[0, 3]].any() for moment in moments)
