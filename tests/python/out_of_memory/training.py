"""Steps, compiling, saving and loading, with each allocation failing in turn."""

import copy
import io

import pytest
from out_of_memory.sweep import fail_each_allocation

import cotan as ct
from cotan import nn

# ---- Training ----


def network():
    return nn.Sequential(nn.Linear(2, 2), nn.Tanh(), nn.Linear(2, 1))


def with_groups(kind, model):
    groups = [{"params": model[0].parameters()}, {"params": model[2].parameters(), "lr": 0.5}]
    return kind(groups, **({"momentum": 0.9} if kind is ct.optim.SGD else {}))


def differentiate(model):
    loss = model(ct.ones(1, 2)).square().sum()
    model.zero_grad()
    loss.backward()
    return loss.detach()


def snapshot(model, optimizer):
    return lambda: [dict(model.state_dict()), optimizer.state_dict()["state"]]


@pytest.mark.parametrize("earlier_steps", [0, 1])
@pytest.mark.parametrize("kind", [ct.optim.SGD, ct.optim.NAdam])
def test_a_step_updates_all_groups_or_none(kind, earlier_steps):
    def prepare():
        optimizer = with_groups(kind, model := network())
        differentiate(model)
        for _ in range(earlier_steps):
            optimizer.step()
        return optimizer.step, snapshot(model, optimizer)

    assert fail_each_allocation(prepare) > 0


def test_a_step_is_whole_when_the_interpreter_runs_out():
    testcapi = pytest.importorskip("_testcapi")

    def step_and_state(position=None):
        ct.manual_seed(0)
        optimizer = with_groups(ct.optim.Adam, model := network())
        differentiate(model)
        has_failed = False
        try:
            if position is not None:
                testcapi.set_nomemory(position, position + 1)
            optimizer.step()
        except MemoryError:
            has_failed = True
        finally:
            testcapi.remove_mem_hooks()
        if has_failed:
            assert not optimizer.state
            optimizer.step()
        return has_failed, snapshot(model, optimizer)()

    outcomes = [step_and_state(position) for position in range(60)]
    assert sum(has_failed for has_failed, _ in outcomes) > 10
    assert not outcomes[-1][0]
    for _, state in outcomes:
        ct.testing.assert_close(state, step_and_state()[1], rtol=0, atol=0)


def test_an_iteration_of_lbfgs_is_whole_or_absent():
    def prepare():
        optimizer = ct.optim.LBFGS((model := network()).parameters(), max_iter=1)
        return lambda: optimizer.step(lambda: differentiate(model)), lambda: [*model.parameters()]

    assert fail_each_allocation(prepare, most=40) > 0


def test_all_gradients_are_unscaled_or_none():
    def prepare():
        optimizer = with_groups(ct.optim.SGD, model := network())
        differentiate(model)
        scaler = ct.amp.GradScaler("cpu")
        return lambda: scaler.unscale_(optimizer), lambda: [p.grad for p in model.parameters()]

    assert fail_each_allocation(prepare) > 0


@pytest.mark.parametrize("runner_is_active", [False, True])
def test_a_compiled_step_with_a_branch(monkeypatch, runner_is_active):
    """Lack of memory is no reason to refuse a graph, nor for `python -m cotan` to give up."""
    monkeypatch.setattr("cotan._runner.is_active", runner_is_active)

    def prepare():
        weight = nn.Parameter(ct.ones(2))
        optimizer, x = ct.optim.Adam([weight]), ct.ones(2)

        @ct.compile
        def step():
            optimizer.zero_grad()
            loss = (weight * x).sum()
            if loss > 0:
                loss = loss.exp()
            loss.backward()
            optimizer.step()
            return loss.detach()

        return step, lambda: [weight]

    assert fail_each_allocation(prepare, most=25) > 0


# ---- State ----


def trained():
    optimizer = with_groups(ct.optim.Adam, model := network())
    differentiate(model)
    optimizer.step()
    return model, optimizer


@pytest.mark.parametrize("has_hook", [False, True])
def test_a_module_loads_all_or_nothing(has_hook):
    def prepare():
        model, saved = network(), network().double().state_dict()
        if has_hook:
            model.register_load_state_dict_post_hook(lambda module, keys: None)
        return lambda: repr(model.load_state_dict(saved)), lambda: [*model.parameters()]

    assert fail_each_allocation(prepare) > 0


def test_an_optimizer_loads_all_or_nothing():
    saved = copy.deepcopy(trained()[1].state_dict())

    def prepare():
        optimizer = with_groups(ct.optim.Adam, model := network())
        return lambda: optimizer.load_state_dict(saved), snapshot(model, optimizer)

    assert fail_each_allocation(prepare) > 0


def test_converting_a_module_again_finishes_it():
    def prepare():
        model = trained()[0]
        return lambda: [(p, p.grad) for p in model.double().parameters()], tuple

    assert fail_each_allocation(prepare) > 0


def test_saving_and_loading(tmp_path):
    path, saved = tmp_path / "file", {"a": ct.eye(2, 3).T, "b": [ct.ones(2).half(), 3]}

    def prepare_to_save():
        path.write_bytes(b"old")
        return lambda: ct.save(saved, path), lambda: [
            file.read_bytes() for file in tmp_path.iterdir()
        ]

    assert fail_each_allocation(prepare_to_save) > 0
    assert fail_each_allocation(lambda: (lambda: ct.load(io.BytesIO(path.read_bytes())), tuple)) > 0


def test_saving_loading_and_running_a_program(tmp_path):
    def prepare():
        step, x = ct.compile(nn.Linear(2, 2)), ct.ones(1, 2)

        def run():
            step.save(tmp_path / "program", x)
            return ct.load_program(tmp_path / "program")(x)

        return run, tuple

    assert fail_each_allocation(prepare, most=25) > 0
