"""Optimizers and schedulers against PyTorch's, over many steps and across their checkpoints."""

import copy
import inspect

import numpy as np
import pytest
import torch

import cotan as ct
from cotan._nested import map_leaves

pytestmark = pytest.mark.filterwarnings("ignore:.*scheduler.step")  # PyTorch's advice

DECAY = {"weight_decay": 0.1, "maximize": True}
MOMENTS = {"betas": (0.7, 0.9), "eps": 1e-3, **DECAY}
OPTIMIZERS = [
    *(
        (name, {})
        for name in ct.optim.__all__
        if name[0].isupper() and name not in ("LBFGS", "Optimizer")
    ),
    ("SGD", {"momentum": 0.8, "dampening": 0.3, **DECAY}),
    ("SGD", {"momentum": 0.8, "nesterov": True}),
    ("Adam", {"amsgrad": True, **MOMENTS}),
    ("AdamW", {"amsgrad": True, **MOMENTS}),
    ("Adamax", MOMENTS),
    ("NAdam", {"momentum_decay": 0.1, **MOMENTS}),
    ("NAdam", {"decoupled_weight_decay": True, **MOMENTS}),
    ("RAdam", MOMENTS),
    ("RAdam", {"decoupled_weight_decay": True, **MOMENTS}),
    ("RMSprop", {"momentum": 0.7, "alpha": 0.8, **DECAY}),
    ("RMSprop", {"centered": True}),
    ("RMSprop", {"centered": True, "momentum": 0.5, "eps": 1e-3}),
    ("Adadelta", {"rho": 0.5, "eps": 1e-2, **DECAY}),
    ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.5, **DECAY}),
]


@pytest.fixture(autouse=True)
def double_counters():
    """PyTorch keeps NAdam's mu_product in its default dtype."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def converted(nest, library):
    def convert(leaf):
        is_tensor = isinstance(leaf, ct.Tensor | torch.Tensor)
        return library.tensor(leaf.detach().numpy()) if is_tensor else leaf

    return map_leaves(convert, nest)


def assert_same(found, expected, rtol):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        for key in expected:
            assert_same(found[key], expected[key], rtol)
    elif isinstance(expected, list | tuple):
        assert len(found) == len(expected)
        for pair in zip(found, expected):
            assert_same(*pair, rtol)
    elif isinstance(expected, torch.Tensor | float):
        found, expected = (
            np.asarray(x.detach().numpy() if hasattr(x, "detach") else x) for x in (found, expected)
        )
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1e-6)
        np.testing.assert_allclose(found, expected, rtol=0, atol=rtol * scale)
    else:
        assert found == expected


def parameters(library, dtype="float64"):
    random = np.random.default_rng(0)
    arrays = [random.normal(size=shape).astype(dtype) for shape in [(), (37,), (3, 5)]]
    return [library.nn.Parameter(library.tensor(array)) for array in arrays]


def train(library, optimizer, steps, prepare=lambda step: step):
    params, update = optimizer.param_groups[0]["params"], prepare(optimizer.step)
    for step in steps:
        random = np.random.default_rng(step)
        for param in params:
            param.grad = library.tensor(random.normal(size=param.shape), dtype=param.dtype)
        if step % 7 == 3:
            params[1].grad = None
        update()
    return params


@pytest.mark.parametrize("name", [name for name in ct.optim.__all__ if name[0].isupper()])
def test_optimizers_have_the_same_signatures(name):
    assert signature(getattr(ct.optim, name)) == signature(getattr(torch.optim, name))


def signature(cls):
    return [(p.name, p.kind, p.default) for p in inspect.signature(cls).parameters.values()]


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
@pytest.mark.parametrize(("dtype", "rtol"), [("float64", 1e-12), ("float32", 2e-5)])
@pytest.mark.parametrize("mode", ["eager", "compiled", "decomposed"])
def test_200_steps(name, options, dtype, rtol, mode):
    ours, theirs = (
        getattr(lib.optim, name)(parameters(lib, dtype), **options) for lib in (ct, torch)
    )
    prepare = (lambda f: f) if mode == "eager" else ct.compile(decompose=mode == "decomposed")
    assert_same(train(ct, ours, range(200), prepare), train(torch, theirs, range(200)), rtol)
    found = ours.state_dict()
    if options.get("dampening"):
        for state in found["state"].values():
            del state["step"]
    assert_same(found, theirs.state_dict(), rtol)


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
@pytest.mark.parametrize(("source", "target"), [(torch, ct), (ct, torch)])
def test_a_checkpoint_goes_on_in_the_other_library(name, options, source, target):
    first = getattr(source.optim, name)(parameters(source), **options)
    params = converted(train(source, first, range(4)), target)
    second = getattr(target.optim, name)([target.nn.Parameter(param) for param in params], lr=9)
    second.load_state_dict(converted(first.state_dict(), target))
    ends = {source: train(source, first, range(4, 30)), target: train(target, second, range(4, 30))}
    assert_same(ends[ct], ends[torch], 1e-12)


# ---- LBFGS ----


def valley(x, y):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum() + (y**4).sum()


def ripples(x, y):
    return ((3 * x).sin() + 0.05 * x * x).sum() + (y @ y.T).tanh().sum()


def plain(x, y):
    return 3e-2 * ((x - 50) ** 2 + 900).sqrt().sum()


def descend(optimizer, function, steps):
    _, x, y = optimizer.param_groups[0]["params"]
    losses = []

    def closure():
        optimizer.zero_grad()
        (loss := function(x, y)).backward()
        losses.append(loss.item())
        return loss

    returned = [optimizer.step(closure).item() for _ in range(steps)]
    return losses, returned, x, y


WOLFE = {"line_search_fn": "strong_wolfe"}


@pytest.mark.parametrize("function", [valley, ripples, plain])
@pytest.mark.parametrize(
    "options",
    [
        {"lr": 0.05, "max_iter": 8},
        {"lr": 0.05, "max_iter": 8, "max_eval": 3, "history_size": 2},
        {"max_iter": 8, **WOLFE},
        {"max_iter": 1, **WOLFE},
        {"lr": 30, "max_iter": 8, "max_eval": 50, "history_size": 3, **WOLFE},
        # With shorter steps on the plain, rounding decides whether a cubic has a minimum, and a
        # change of 1e-14 in the start sends PyTorch itself another way.
        {"lr": 0.05, "max_iter": 8, "max_eval": 50, **WOLFE},
    ],
)
def test_lbfgs_evaluates_the_same_points(function, options):
    ours, theirs = (lib.optim.LBFGS(parameters(lib), **options) for lib in (ct, torch))
    assert_same(descend(ours, function, 2), descend(theirs, function, 2), 1e-6)
    expected = theirs.state_dict()
    expected["state"][0].pop("al", None)
    assert ours.state_dict()["state"][0].keys() == expected["state"][0].keys()
    for count in "n_iter", "func_evals":
        assert ours.state_dict()["state"][0][count] == expected["state"][0][count]


@pytest.mark.parametrize(("source", "target"), [(torch, ct), (ct, torch)])
def test_an_lbfgs_checkpoint_goes_on_in_the_other_library(source, target):
    first = source.optim.LBFGS(parameters(source), max_iter=6, **WOLFE)
    descend(first, valley, 2)
    params = converted(first.param_groups[0]["params"], target)
    second = target.optim.LBFGS([target.nn.Parameter(param) for param in params])
    second.load_state_dict(converted(first.state_dict(), target))
    ends = {source: descend(first, valley, 2), target: descend(second, valley, 2)}
    assert_same(ends[ct], ends[torch], 1e-9)


# ---- Schedulers ----

SCHEDULES = [
    lambda s, o: s.LambdaLR(o, [lambda i: 1 / (i + 2), lambda i: 0.9**i]),
    lambda s, o: s.MultiplicativeLR(o, lambda i: 1 - 1 / (i + 5)),
    lambda s, o: s.StepLR(o, 7, 0.5),
    lambda s, o: s.MultiStepLR(o, [0, 30, 9, 9], 0.5),
    lambda s, o: s.ConstantLR(o, 0.25, 12),
    lambda s, o: s.LinearLR(o, 0.1, 0.8, 25),
    lambda s, o: s.LinearLR(o, 1.0, 0.0, 25),
    lambda s, o: s.ExponentialLR(o, 0.95),
    lambda s, o: s.PolynomialLR(o, 40, 1.5),
    lambda s, o: s.CosineAnnealingLR(o, 13, 0.01),
    lambda s, o: s.CosineAnnealingWarmRestarts(o, 5, 2, 0.01),
    lambda s, o: s.CosineAnnealingWarmRestarts(o, 7),
    lambda s, o: s.OneCycleLR(o, [1.0, 0.5], 80),
    lambda s, o: s.OneCycleLR(o, 1.0, None, 8, 10, 0.2, "linear", three_phase=True),
    lambda s, o: s.OneCycleLR(o, 1.0, 80, cycle_momentum=False),
    lambda s, o: s.CyclicLR(o, 0.01, [1.0, 0.5], 4, 7),
    lambda s, o: s.CyclicLR(o, 0.01, 1.0, 5, mode="triangular2"),
    lambda s, o: s.CyclicLR(o, 0.01, 1.0, 5, mode="exp_range", gamma=0.97, cycle_momentum=False),
    lambda s, o: s.CyclicLR(o, 0.01, 1.0, 5, scale_fn=lambda x: 1 / x),
    lambda s, o: s.SequentialLR(
        o, [s.LinearLR(o, 0.1), s.CosineAnnealingLR(o, 20), s.StepLR(o, 3)], [5, 20]
    ),
    lambda s, o: s.SequentialLR(o, [s.ConstantLR(o), s.CosineAnnealingWarmRestarts(o, 6)], [4]),
    lambda s, o: s.SequentialLR(o, [s.LinearLR(o), s.LambdaLR(o, lambda i: 0.9**i)], [0]),
    lambda s, o: s.ChainedScheduler(
        [s.ConstantLR(o), s.ExponentialLR(o, 0.9), s.CosineAnnealingLR(o, 9)]
    ),
    lambda s, o: s.ReduceLROnPlateau(o, patience=2, factor=0.5, cooldown=3, min_lr=[0.02, 0]),
    lambda s, o: s.ReduceLROnPlateau(o, "max", 0.1, 1, 0.3, "abs"),
]


def scheduled(library, make, kind="SGD"):
    groups = [{"params": [param], "lr": lr} for param, lr in zip(parameters(library), (0.1, 0.5))]
    optimizer = getattr(library.optim, kind)(groups)
    return optimizer, make(library.optim.lr_scheduler, optimizer)


def follow(optimizer, scheduler, steps):
    seen = []
    for step in steps:
        seen.append(copy.deepcopy((optimizer.state_dict(), scheduler.get_last_lr())))
        optimizer.step()
        needs_metric = type(scheduler).__name__ == "ReduceLROnPlateau"
        scheduler.step(*[2 + np.sin(step) - step / 100] * needs_metric)
    return seen


@pytest.mark.parametrize("name", ct.optim.lr_scheduler.__all__)
def test_schedulers_have_the_same_signatures(name):
    ours, theirs = (getattr(lib.optim.lr_scheduler, name) for lib in (ct, torch))
    assert signature(ours) == signature(theirs)


@pytest.mark.parametrize("make", SCHEDULES)
@pytest.mark.parametrize("kind", ["SGD", "Adam"])
def test_a_schedule_and_its_state(make, kind):
    ours, theirs = scheduled(ct, make, kind), scheduled(torch, make, kind)
    assert_same(follow(*ours, range(79)), follow(*theirs, range(79)), 1e-9)
    assert_same(ours[1].state_dict(), theirs[1].state_dict(), 1e-9)


@pytest.mark.parametrize("make", SCHEDULES)
@pytest.mark.parametrize(("source", "target"), [(torch, ct), (ct, torch)])
def test_a_schedule_goes_on_in_the_other_library(make, source, target):
    runs = {source: scheduled(source, make), target: scheduled(target, make)}
    follow(*runs[source], range(11))
    for saved, loaded in zip(runs[source], runs[target]):
        loaded.load_state_dict(copy.deepcopy(saved.state_dict()))
    assert_same(follow(*runs[ct], range(11, 60)), follow(*runs[torch], range(11, 60)), 1e-9)


@pytest.mark.parametrize("make", SCHEDULES[:19])
def test_jumps_to_an_epoch(make):
    rates = {}
    for library in ct, torch:
        optimizer, scheduler = scheduled(library, make)
        optimizer.step()
        rates[library] = []
        for epoch in 3, 0, 35, 9, 12.5, None, 60:
            scheduler.step(epoch)
            rates[library].append(scheduler.get_last_lr())
    assert_same(rates[ct], rates[torch], 1e-9)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("StepLR", [4]),
        ("MultiStepLR", [[8, 12]]),
        ("ConstantLR", [0.5, 8]),
        ("LinearLR", [0.5, 1, 20]),
        ("ExponentialLR", [0.9]),
        ("PolynomialLR", [20]),
        ("CosineAnnealingLR", [20]),
        ("CosineAnnealingWarmRestarts", [5]),
        ("OneCycleLR", [1.0, 40]),
        ("CyclicLR", [0.1, 1.0, 5]),
    ],
)
def test_resuming_by_last_epoch(name, args):
    seen = {}
    for library in ct, torch:
        optimizer, scheduler = scheduled(library, lambda s, o: getattr(s, name)(o, *args))
        follow(optimizer, scheduler, range(7))
        seen[library] = follow(
            optimizer, type(scheduler)(optimizer, *args, last_epoch=7), range(20)
        )
    assert_same(seen[ct], seen[torch], 1e-9)


# ---- Averages ----


@pytest.mark.parametrize("options", [(5, "cos"), (5, "linear"), (0, "cos")])
def test_swalr(options):
    runs = [
        scheduled(lib, lambda s, o, lib=lib: lib.optim.swa_utils.SWALR(o, 0.05, *options))
        for lib in (ct, torch)
    ]
    assert_same(follow(*runs[0], range(9)), follow(*runs[1], range(9)), 1e-9)
    assert_same(runs[0][1].state_dict(), runs[1][1].state_dict(), 1e-9)


@pytest.mark.parametrize("average", ["swa", "ema"])
@pytest.mark.parametrize("form", ["avg_fn", "multi_avg_fn"])
def test_averaged_models(average, form):
    states = {}
    for library in ct, torch:
        swa, net = library.optim.swa_utils, library.nn.BatchNorm1d(3).double()
        function = getattr(swa, f"get_{average}_{form}")(*[0.7] * (average == "ema"))
        model, optimizer = (
            swa.AveragedModel(net, **{form: function}),
            library.optim.SGD(net.parameters(), 0.1),
        )
        batches = library.tensor(np.random.default_rng(0).normal(size=(4, 5, 3)))
        for step, batch in enumerate(batches):
            net(batch)
            train(library, optimizer, [step])
            model.update_parameters(net)
        states[library] = [copy.deepcopy(dict(model.state_dict()))]
        swa.update_bn(batches, model)
        states[library].append(dict(model.state_dict()))
    assert_same(states[ct], states[torch], 1e-9)
