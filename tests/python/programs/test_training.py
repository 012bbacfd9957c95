"""A saved step goes on as the function would have."""

import copy
from functools import partial

import pytest

import cotan as ct
from cotan import nn
from programs.saving import batch, loaded, losses, round_trip, saved, training

OPTIMIZERS = [
    (ct.optim.AdamW, {"amsgrad": True}),
    (ct.optim.SGD, {"momentum": 0.9, "dampening": 0.1}),
    (ct.optim.Adamax, {}),
    (ct.optim.RMSprop, {"centered": True}),
]


@pytest.mark.parametrize("before", [0, 7])
@pytest.mark.parametrize(("kind", "settings"), OPTIMIZERS)
def test_training_goes_on_exactly_and_saving_changes_nothing(kind, settings, before):
    expected = losses(ct.compile(training(kind, **settings)[2]), range(30))
    _, optimizer, step = training(kind, **settings)
    step = ct.compile(step)
    losses(step, range(before))
    program = round_trip(step, *batch(0))
    assert bool(optimizer.state) == bool(before)
    assert losses(program, range(before, 30)) == expected[before:]
    assert losses(step, range(before, 30)) == expected[before:]


def test_it_agrees_with_eager_mode_and_can_be_saved_again(tmp_path):
    model, _, step = training()
    program = round_trip(step, *batch(0))
    first = losses(program, range(5))
    program.save(tmp_path / "again")
    program = ct.load_program(tmp_path / "again")
    assert first + losses(program, range(5, 10)) == pytest.approx(losses(step, range(10)), 1e-4)
    state = program.state_dict()
    assert state.keys() == ct.load(tmp_path / "again").keys()
    for name in ("again.weight", "extra.bias", "norm.running_var", "norm.num_batches_tracked"):
        ct.testing.assert_close(state[name], model.state_dict()[name], atol=1e-4, rtol=1e-3)


def test_state_has_the_names_of_the_module_and_its_optimizer():
    model, _, step = training(ct.optim.Adamax)
    moments = [
        f"optimizer.{name}.{key}"
        for name, _ in model.named_parameters()
        for key in ("step", "exp_avg", "exp_inf")
    ]
    program = round_trip(step, *batch(0))
    expected = {*model.state_dict(), *moments, "optimizer.settings.0", "random_state"}
    assert program.state_dict().keys() == expected
    assert program.inputs == [("x", ct.float32, (6, 4)), ("y", ct.float32, (6, 1))]
    assert program.outputs == [("output", ct.float32, ())]


def test_several_modules_and_loose_tensors_are_named_after_their_variables():
    encoder, decoder, seen = nn.Linear(2, 2), nn.Linear(2, 2, bias=False), {"rows": ct.zeros(())}

    def both(x):
        seen["rows"].add_(len(x))
        return decoder(encoder(x))

    names = ["encoder.weight", "encoder.bias", "decoder.weight", "seen.rows"]
    assert sorted(round_trip(both, ct.ones(3, 2)).state_dict()) == sorted(names)


def test_the_one_model_keeps_its_keys_beside_a_weighted_loss_and_a_copy():
    model, criterion = nn.Linear(2, 2), nn.CrossEntropyLoss(weight=ct.ones(2))

    def loss(x, y):
        return criterion(model(x) + copy.deepcopy(model)(x), y)

    program = round_trip(loss, ct.ones(1, 2), ct.tensor([1]))
    assert program.state_dict().keys() == {"weight", "bias", "criterion.weight"}


class Agent:
    def __init__(self):
        self.first, self.second = nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False)

    def __call__(self, x):
        return self.first(self.second(x))

    decorated = ct.compile(__call__)


def test_names_do_not_depend_on_how_a_method_was_compiled():
    agent = Agent()
    for function in agent, agent.__call__, agent.decorated, partial(Agent.__call__, agent):
        names = round_trip(function, ct.ones(2)).state_dict().keys()
        assert names == {"self.first.weight", "self.second.weight"}


@pytest.mark.parametrize("key", ["lr", "weight_decay"])
def test_a_setting_that_changes_after_the_step_is_refused(key):
    _, optimizer, step = training()

    def then_set(x, y):
        loss = step(x, y)
        optimizer.param_groups[0][key] = 0.5
        return loss

    with pytest.raises(ct.CompileError, match=r"changes optimizer.param_groups\[0\]"):
        saved(then_set, *batch(0))
    then_set(*batch(0))
    assert losses(round_trip(then_set, *batch(0)), range(3)) == losses(ct.compile(step), range(3))


@pytest.mark.parametrize("at_first", [True, False])
def test_a_change_of_requires_grad_is_refused_if_the_next_call_would_see_it(at_first):
    model, _, step = training()
    model.head.requires_grad_(at_first)

    def then_flip(x, y):
        loss = step(x, y)
        model.head.requires_grad_(not at_first)
        return loss

    def both_ways(x, y):
        model.head.requires_grad_(at_first)
        return then_flip(x, y)

    with pytest.raises(ct.CompileError, match="changes requires_grad"):
        saved(then_flip, *batch(0))
    program = round_trip(both_ways, *batch(0))
    assert losses(program, range(3)) == losses(ct.compile(both_ways), range(3))


def test_a_computed_setting_is_named_unless_it_is_the_rate():
    _, optimizer, step = training()

    def computing(key, x, y):
        optimizer.param_groups[0][key] = x.abs().mean().item() / 100
        return step(x, y)

    with pytest.raises(ct.CompileError, match="optimizer's eps is fixed"):
        ct.compile(computing)("eps", *batch(0))
    with pytest.raises(ValueError, match="computes the rate itself"):
        round_trip(computing, "lr", *batch(0)).set_lr(0.1)


def test_learning_rates_by_name():
    def make(rates):
        ct.manual_seed(0)
        model = nn.Linear(4, 1)
        groups = [{"params": [p], "lr": lr} for p, lr in zip(model.parameters(), rates)]
        optimizer = ct.optim.Adam(groups)

        def step(x, y):
            loss = (model(x) - y).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            return loss

        return ct.compile(step)

    program = round_trip(make([0.1, ct.tensor(0.25)]), *batch(0))
    assert program.learning_rates() == {"optimizer.lr.0": 0.1, "optimizer.lr.1": 0.25}
    program.set_lr(0.5)
    program.set_lr(0.125, "optimizer.lr.0")
    assert losses(program, range(5)) == losses(make([0.125, ct.tensor(0.5)]), range(5))
    with pytest.raises(ValueError, match="no learning rate named 'lr'"):
        program.set_lr(0.1, "lr")
    with pytest.raises(ValueError, match="finite and at least 0"):
        program.set_lr(-1)


def test_loading_state_rewinds_training_or_changes_nothing():
    program = round_trip(training()[2], *batch(0))
    start = program.state_dict()
    first = losses(program, range(4))
    now = program.state_dict()
    with pytest.raises(ct.ShapeError, match=r"'random_state' is \[2\], but the value is \[3\]"):
        program.load_state_dict(start | {"random_state": ct.zeros(3)})
    with pytest.raises(ValueError, match=r"unexpected keys \['other'\]"):
        program.load_state_dict(start | {"other": ct.zeros(3)})
    ct.testing.assert_close(program.state_dict(), now, rtol=0, atol=0)
    program.load_state_dict(start)
    assert losses(program, range(4)) == first
    assert "head.bias" in program.load_state_dict({}, strict=False).missing_keys


def accumulating(style):
    ct.manual_seed(0)
    model, unused = nn.Linear(4, 1), nn.Parameter(ct.ones(1))
    optimizer = ct.optim.AdamW([*model.parameters(), unused], lr=0.1, weight_decay=0.5)
    calls = ct.zeros((), dtype=ct.int64)

    def step(x, y):
        if style == "zeros":
            optimizer.zero_grad(set_to_none=False)
        loss = (model(x) * (unused if x[0, 0] > 0.7 else ct.ones(1)) - y).square().mean()
        loss.backward()
        if style == "every third":
            if calls.add_(1) % 3 == 0:
                optimizer.step()
                optimizer.zero_grad()
        else:
            optimizer.step()
        return loss + unused.detach().sum()

    return step


@pytest.mark.parametrize("before", [0, 1, 3, 4])
@pytest.mark.parametrize("style", ["every third", "zeros", "never cleared"])
def test_gradients_carry_over_and_so_does_their_absence(style, before):
    step = accumulating(style)
    losses(step, range(before))
    program = round_trip(step, *batch(0))
    assert "weight.grad" in program.state_dict()
    later = range(before, 20)
    assert losses(program, later) == pytest.approx(losses(step, later), 1e-5)


def test_tied_weights_stay_tied_and_permuted_ones_keep_their_values():
    model = nn.Sequential(nn.Conv2d(2, 2, 3), nn.Flatten(), nn.Linear(2, 2), nn.Linear(2, 2))
    model[3].weight = model[2].weight
    model.to(memory_format=ct.channels_last)
    x = ct.randn(1, 2, 3, 3)
    program = round_trip(ct.compile(model), x)
    ct.testing.assert_close(program.state_dict(), dict(model.state_dict()), rtol=0, atol=0)
    program.load_state_dict({"3.weight": ct.eye(2)}, strict=False)
    model[2].weight.data.copy_(ct.eye(2))
    ct.testing.assert_close(program(x), model(x).detach())


def test_second_derivatives_through_nested_loops():
    weight = nn.Parameter(ct.tensor([0.9, 1.1], dtype=ct.float64))

    def curvature(x, count):
        y = x * weight
        for i in range(count):
            while y.sum() < 3 + i:
                y = y * weight + y.sin().abs()
        (slope,) = ct.autograd.grad(y.sum(), weight, create_graph=True)
        return ct.autograd.grad(slope.square().sum(), weight)[0]

    x = ct.tensor([0.5, 0.25], dtype=ct.float64)
    program = round_trip(curvature, x, ct.tensor(1))
    for count in map(ct.tensor, (1, 2, 4)):
        ct.testing.assert_close(program(x, count), curvature(x, count))


@pytest.mark.usual_devices("toy")
def test_a_step_from_the_cpu_goes_on_on_a_device_and_back(device, tmp_path):
    step = training(ct.optim.SGD, momentum=0.5)[2]
    program = loaded(saved(step, *batch(0)), device)
    assert program.device == device == program.state_dict()["head.bias"].device
    assert program(*batch(0)).device == device
    first = losses(program, range(1, 6))
    program.save(tmp_path / "back")
    later = losses(ct.load_program(tmp_path / "back"), range(6, 10))
    assert first + later == pytest.approx(losses(step, range(10))[1:], 1e-4)


@pytest.mark.usual_devices("toy")
def test_a_step_from_a_device_goes_on_on_the_cpu(device):
    expected = losses(training(ct.optim.SGD)[2], range(6))
    step = training(ct.optim.SGD, device)[2]
    program = round_trip(step, *(tensor.to(device) for tensor in batch(0)))
    assert losses(program, range(6)) == pytest.approx(expected, 1e-4)
