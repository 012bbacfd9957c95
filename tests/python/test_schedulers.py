"""Schedules of learning rates, and averaged weights, against values that are worked out here."""

import io
import math

import pytest

import cotan as ct
from cotan import nn
from cotan.optim import SGD, swa_utils
from cotan.optim import lr_scheduler as S


def half_cosine(share):
    return (1 + math.cos(math.pi * share)) / 2


def warm_up_then_decay(optimizer):
    parts = [S.LinearLR(optimizer, 0.5, total_iters=2), S.ExponentialLR(optimizer, 0.5)]
    return S.SequentialLR(optimizer, parts, [2])


class Harmonic(S.LRScheduler):
    def get_lr(self):
        return [rate / (self.last_epoch + 1) for rate in self.base_lrs]


# Each with its first six rates, from a rate of 1.
SCHEDULES = [
    (lambda o: S.StepLR(o, 2, 0.5), [1, 1, 0.5, 0.5, 0.25, 0.25]),
    (lambda o: S.MultiStepLR(o, [1, 4, 4], 0.5), [1, 0.5, 0.5, 0.5, 0.125, 0.125]),
    (lambda o: S.ExponentialLR(o, 0.5), [0.5**i for i in range(6)]),
    (lambda o: S.ConstantLR(o, 0.25, 4), [0.25, 0.25, 0.25, 0.25, 1, 1]),
    (lambda o: S.LinearLR(o, 0.2, 1, 4), [0.2, 0.4, 0.6, 0.8, 1, 1]),
    (lambda o: S.PolynomialLR(o, 4, 2), [1, 9 / 16, 4 / 16, 1 / 16, 0, 0]),
    (lambda o: S.LambdaLR(o, lambda i: i * i), [0, 1, 4, 9, 16, 25]),
    (lambda o: S.MultiplicativeLR(o, lambda i: i), [1, 1, 2, 6, 24, 120]),
    (lambda o: S.CosineAnnealingLR(o, 4, 0.5), [0.5 + half_cosine(i / 4) / 2 for i in range(6)]),
    (
        lambda o: S.CosineAnnealingWarmRestarts(o, 2, 2),
        [1, 0.5, *(half_cosine(i / 4) for i in range(4))],
    ),
    (lambda o: S.CyclicLR(o, 1, 3, 2, mode="triangular2"), [1, 2, 3, 2, 1, 1.5]),
    (
        lambda o: S.OneCycleLR(
            o, 8, 6, pct_start=0.5, anneal_strategy="linear", div_factor=2, final_div_factor=2
        ),
        [4, 6, 8, 6, 4, 2],
    ),
    (warm_up_then_decay, [0.5, 0.75, 1, 0.5, 0.25, 0.125]),
    (
        lambda o: S.ChainedScheduler([S.ConstantLR(o, 0.5, 2), S.StepLR(o, 4, 3)]),
        [0.5, 0.5, 1, 1, 3, 3],
    ),
    (lambda o: swa_utils.SWALR(o, 0.2, 4, "linear"), [1, 0.8, 0.6, 0.4, 0.2, 0.2]),
    (Harmonic, [1 / (i + 1) for i in range(6)]),
]


def new_optimizer():
    return SGD([ct.zeros(1, dtype=ct.float64, requires_grad=True)], lr=1)


def rates(optimizer, scheduler, count):
    found = []
    for _ in range(count):
        found.append(optimizer.param_groups[0]["lr"])
        assert scheduler.get_last_lr() == found[-1:]
        scheduler.step()
    return found


@pytest.mark.parametrize(("make", "expected"), SCHEDULES)
def test_a_schedule_with_a_checkpoint_in_the_middle(make, expected):
    first, second, file = new_optimizer(), new_optimizer(), io.BytesIO()
    before, after = make(first), make(second)
    found = rates(first, before, 3)
    ct.save([first.state_dict(), before.state_dict()], file)
    file.seek(0)
    for owner, state in zip([second, after], ct.load(file)):
        owner.load_state_dict(state)
    assert found + rates(second, after, 3) == pytest.approx(expected)


def test_a_plateau_with_patience_cooldown_and_a_floor():
    optimizer, found = new_optimizer(), []
    scheduler = S.ReduceLROnPlateau(optimizer, factor=0.5, patience=1, cooldown=1, min_lr=0.3)
    for loss in 5, 4, 4, ct.tensor(4.0), 4, math.nan, 4, 3:
        scheduler.step(loss)
        found += scheduler.get_last_lr()
    assert found == [1, 1, 1, 0.5, 0.5, 0.5, 0.3, 0.3]


def test_a_compiled_step_follows_the_schedule():
    optimizer = new_optimizer()
    scheduler, (x,) = S.ExponentialLR(optimizer, 0.5), optimizer.param_groups[0]["params"]
    step, x.grad = ct.compile(optimizer.step), ct.ones_like(x)
    for _ in range(3):
        step()
        scheduler.step()
    assert (x.item(), step.trace_count) == (-1.75, 1)
    ct.compile(scheduler.step)()
    assert scheduler.get_last_lr() == [0.0625]


@pytest.mark.parametrize(
    "make",
    [
        lambda each: S.OneCycleLR(each, 0.1, 9),
        lambda each: S.LambdaLR(each, lambda step: 0.1 / (1 + step)),
        lambda each: S.SequentialLR(each, [S.LinearLR(each), S.ExponentialLR(each, 0.5)], [2]),
        lambda each: S.ReduceLROnPlateau(each, "max", patience=1),
    ],
)
def test_a_compiled_step_may_end_with_the_schedulers(make):
    def trained(prepare):
        x = ct.ones((), dtype=ct.float64, requires_grad=True)
        optimizer = ct.optim.Adam([x], 0.1)
        scheduler = make(optimizer)

        @prepare
        def step():
            (loss := x * x).backward()
            optimizer.step()
            scheduler.step(*[loss.detach()] if isinstance(scheduler, S.ReduceLROnPlateau) else [])
            optimizer.zero_grad()

        for _ in range(6):
            step()
        assert getattr(step, "trace_count", 1) == 1
        return x.item(), *scheduler.get_last_lr()

    assert trained(ct.compile) == pytest.approx(trained(lambda step: step), rel=1e-12)


@pytest.mark.parametrize(
    "read",
    [
        lambda scheduler, optimizer: optimizer.step(),
        lambda scheduler, optimizer: optimizer.state_dict(),
        lambda scheduler, optimizer: optimizer.param_groups[0]["lr"],
        lambda scheduler, optimizer: dict(optimizer.param_groups[0]),
        lambda scheduler, optimizer: scheduler.last_epoch,
        lambda scheduler, optimizer: scheduler.state_dict(),
        lambda scheduler, optimizer: scheduler.get_last_lr(),
    ],
)
def test_a_compiled_function_cannot_read_what_its_scheduler_changes(read):
    optimizer = new_optimizer()
    scheduler = S.ExponentialLR(optimizer, 0.5)
    with pytest.raises(ct.CompileError, match=r"test_schedulers\.py"):
        ct.compile(lambda: (scheduler.step(), read(scheduler, optimizer)))()
    assert scheduler.get_last_lr() == [1]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 3),
        ({"avg_fn": swa_utils.get_ema_avg_fn(0.5)}, 3.75),
        ({"multi_avg_fn": swa_utils.get_ema_multi_avg_fn(0.5)}, 3.75),
    ],
)
def test_averaged_weights(options, expected):
    net = nn.Linear(1, 1, bias=False)
    average = swa_utils.AveragedModel(net, **options)
    for value in 1, 2, 6:
        nn.init.constant_(net.weight, value)
        average.update_parameters(net)
    assert average(ct.ones(1)).item() == pytest.approx(expected)


def test_update_bn_measures_the_whole_loader():
    net = nn.BatchNorm1d(1).eval()
    swa_utils.update_bn([(ct.tensor([[0.0], [2]]), None), (ct.tensor([[3.0], [7]]), None)], net)
    assert (net.running_mean.item(), net.running_var.item()) == (3, 5)
    assert (net.momentum, net.training) == (0.1, False)
