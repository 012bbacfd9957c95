"""A run that is stopped and resumed ends with the same bits as one that was not."""

import faulthandler
import functools
import multiprocessing
import os
import random
import signal

import numpy as np
import pytest

import cotan as ct
from cotan import nn
from cotan.optim import lr_scheduler
from cotan.training import Callback, EarlyStopping
from cotan.utils.data import DataLoader, Dataset

RANDOM = np.random.default_rng(0)
X, Y = ct.tensor(RANDOM.normal(size=(22, 4))).float(), ct.tensor(RANDOM.integers(0, 3, 22))
STEPS_IN_EPOCH = 4

forks = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")


class Noisy(Dataset):
    def __len__(self):
        return len(X)

    def __getitem__(self, i):
        return X[i] + 0.1 * (ct.randn(4) + random.random() + np.random.rand()), Y[i]


def loader(**options):
    return {"data": DataLoader(Noisy(), 6, shuffle=True, **options)}


SOURCES = {
    "tensors": lambda: {"data": (X, Y), "batch_size": 6},
    "loader": loader,
    "own generator": lambda: loader(generator=ct.Generator().manual_seed(5)),
    "workers": lambda: loader(num_workers=1),
    "persistent workers": lambda: loader(num_workers=1, persistent_workers=True),
}


class Intruder(Callback):
    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_step_end(self, run, logs):
        if run.step == self.step:
            self.action(run)


def setup(seed=0, width=8):
    for set_seed in ct.manual_seed, random.seed, np.random.seed:
        set_seed(seed)
    net = nn.Sequential(
        nn.Linear(4, width), nn.BatchNorm1d(width), nn.Dropout(), nn.Linear(width, 3)
    )
    return ct.Model(
        net, nn.CrossEntropyLoss(), ct.optim.AdamW(net.parameters()), metrics=["accuracy"]
    )


def train(source="tensors", seed=0, epochs=3, **options):
    """Returns all that the run leaves behind."""
    model = setup(seed)
    scheduler = lr_scheduler.OneCycleLR(model.optimizer, 0.1, total_steps=3 * STEPS_IN_EPOCH)
    options = (
        {"validation": (X, Y), "log_every": 3, "progress": False} | SOURCES[source]() | options
    )
    history = model.fit(epochs=epochs, scheduler=scheduler, **options)
    tensors = model.net.state_dict(), model.optimizer.state_dict()["state"], ct.get_rng_state()
    return ct._nested.map_leaves(ct.Tensor.tolist, tensors), history.epochs, history.steps


unbroken = functools.cache(train)


def sending(number):
    return lambda *_: signal.raise_signal(number)


@forks
@pytest.mark.parametrize(
    ("source", "step"),
    [*(("tensors", step) for step in (1, 4, 12)), *((source, 6) for source in SOURCES)],
)
def test_stopping(tmp_path, source, step):
    path = tmp_path / "run"
    train(source, checkpoint=path, resume=True, callbacks=[Intruder(step, lambda run: run.stop())])
    assert ct.load(path)["position"]["step"] == step
    assert train(source, seed=1, checkpoint=path, resume=True) == unbroken(source)


def test_stopping_twice_in_an_epoch(tmp_path):
    for step in 5, 7:
        stop = Intruder(step, lambda run: run.stop())
        train("loader", seed=step - 5, checkpoint=tmp_path / "run", resume=True, callbacks=[stop])
    assert train("loader", seed=1, resume=tmp_path / "run") == unbroken("loader")


def test_more_epochs_and_a_run_that_is_over(tmp_path):
    train(epochs=1, checkpoint=tmp_path / "run")
    for _ in range(2):
        assert train(seed=1, checkpoint=tmp_path / "run", resume=True) == unbroken()


@pytest.fixture
def usual_ctrl_c():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


def test_ctrl_c_saves_the_step(tmp_path, usual_ctrl_c):
    with pytest.raises(KeyboardInterrupt):
        train(checkpoint=tmp_path / "run", callbacks=[Intruder(6, sending(signal.SIGINT))])
    assert ct.load(tmp_path / "run")["position"]["step"] == 6
    assert train(seed=1, resume=tmp_path / "run") == unbroken()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_handler_that_c_code_installed_stays(tmp_path, usual_ctrl_c, number):
    with (tmp_path / "log").open("wb") as log:
        faulthandler.register(number, log, all_threads=False)
        try:
            train(checkpoint=tmp_path / "run", callbacks=[Intruder(6, sending(number))])
            signal.raise_signal(number)
        finally:
            faulthandler.unregister(number)
    assert (tmp_path / "log").read_bytes().count(b"most recent call first") == 2


def test_a_handler_that_a_callback_installs_stays(tmp_path, usual_ctrl_c):
    install = Intruder(6, lambda *_: signal.signal(signal.SIGTERM, print))
    train(checkpoint=tmp_path / "run", callbacks=[install])
    assert signal.signal(signal.SIGTERM, signal.SIG_DFL) is print


def test_ctrl_c_in_validation(tmp_path, usual_ctrl_c):
    class Interrupting:
        def __iter__(self):
            yield X, Y
            signal.raise_signal(signal.SIGINT)
            yield X + ct.rand(1), Y
            pytest.fail("validation went on")

    with pytest.raises(KeyboardInterrupt):
        train("loader", checkpoint=tmp_path / "run", validation=Interrupting())
    assert train("loader", seed=1, resume=tmp_path / "run") == unbroken("loader")


@pytest.mark.parametrize("calls", [25, 31])  # in the second epoch's first batch, and its second
def test_a_signal_that_comes_twice_and_ends_the_loader_too(tmp_path, usual_ctrl_c, calls):
    class Doomed(Dataset):
        left = -1

        def __len__(self):
            return len(X)

        def __getitem__(self, i):
            self.left -= 1
            if self.left == 0:
                signal.raise_signal(signal.SIGINT)
                signal.raise_signal(signal.SIGINT)
                raise OSError("a worker has died")
            return X[i], Y[i]

    doomed = Doomed()
    doomed.left = calls
    with pytest.raises(KeyboardInterrupt):
        train(data=doomed, checkpoint=tmp_path / "run")
    assert ct.load(tmp_path / "run")["position"]["step"] == 4 + (calls > 28)
    assert train(data=doomed, seed=1, resume=tmp_path / "run") == train(data=doomed)


@forks
@pytest.mark.parametrize(("number", "saved_step"), [(signal.SIGTERM, 7), (signal.SIGKILL, 6)])
def test_being_killed(tmp_path, number, saved_step):
    path, killer = tmp_path / "run", Intruder(7, lambda _: os.kill(os.getpid(), number))
    options = {"checkpoint": path, "checkpoint_every": 3, "callbacks": [killer]}
    process = multiprocessing.get_context("fork").Process(target=train, kwargs=options)
    process.start()
    process.join()
    assert (process.exitcode, ct.load(path)["position"]["step"]) == (-number, saved_step)
    assert train(seed=1, resume=path) == unbroken()


def test_early_stopping_remembers(tmp_path):
    def run(**options):
        stopper = EarlyStopping("loss", 1, min_delta=100, restore_best=True)
        return train(callbacks=[stopper], **options)

    whole = run()
    assert list(whole[1]["loss"]) == [1, 2]
    run(epochs=1, checkpoint=tmp_path / "run")
    for _ in range(2):
        assert run(seed=1, checkpoint=tmp_path / "run", resume=True) == whole


def test_a_checkpoint_that_does_not_fit_changes_nothing(tmp_path):
    path, stop = tmp_path / "run", Intruder(2, lambda run: run.stop())
    setup().fit((X, Y), batch_size=6, checkpoint=path, callbacks=[stop], progress=False)
    ct.save(setup().net.state_dict(), tmp_path / "weights")
    grouped, scheduled = setup(1), setup(1)
    grouped.optimizer = ct.optim.AdamW(grouped.net[0].parameters())
    scheduler = lr_scheduler.StepLR(scheduled.optimizer, 1)
    for model, options, error, message in [
        (setup(1, width=5), {}, RuntimeError, "0.weight"),
        (grouped, {}, ValueError, "parameters"),
        (scheduled, {"scheduler": scheduler}, ValueError, "lacks a scheduler"),
        (setup(1), {"batch_size": 11}, ValueError, "an epoch of 4 batches"),
        (setup(1), {"resume": tmp_path / "weights"}, ValueError, "not a checkpoint of fit"),
        (setup(1), {"resume": tmp_path / "none"}, FileNotFoundError, "none"),
    ]:
        before = model.net[0].weight.tolist()
        with pytest.raises(error, match=message):
            model.fit((X, Y), **{"batch_size": 6, "resume": path} | options)
        assert model.net[0].weight.tolist() == before
