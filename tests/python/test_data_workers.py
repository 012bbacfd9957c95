"""Loaders with worker processes: the same batches, and no way to hang or to be left behind."""

import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import cotan as ct
from cotan.utils import data
from cotan.utils.data import DataLoader

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")


class Computed(data.Dataset):
    def __init__(self, function, count=6):
        self.function, self.count = function, count

    def __getitem__(self, index):
        return self.function(index)

    def __len__(self):
        return self.count


class Shards(data.IterableDataset):
    def __iter__(self):
        number = data.get_worker_info().id
        return iter(range(10 * number, 10 * number + (5 if number else 2)))


class Picky(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def listed(loader):
    return [batch.tolist() for batch in loader]


def run(tmp_path, source):
    script = tmp_path / "script.py"
    script.write_text(
        f"import os, time\nimport cotan as ct\nfrom cotan.utils.data import *\n{source}"
    )
    environment = os.environ | {"PYTHONPATH": str(Path(ct.__file__).parents[1])}
    # The pipes close only once every worker has ended too.
    return subprocess.run(
        [sys.executable, script],
        env=environment,
        capture_output=True,
        text=True,
        timeout=100,
        check=False,
    )


@pytest.fixture(autouse=True)
def no_worker_is_left():
    yield
    assert multiprocessing.active_children() == []


def test_workers_give_the_same_batches():
    parts = ct.randn(23, 40_000), ct.arange(23).bfloat16(), ct.zeros(23, 0), ct.arange(23) > 4
    epochs = []
    for workers in 0, 3:
        ct.manual_seed(1)
        loader = DataLoader(data.TensorDataset(*parts), 5, shuffle=True, num_workers=workers)
        epochs.append([*loader, *loader])
    ct.testing.assert_close(*epochs, rtol=0, atol=0)


def test_a_sample_of_any_kind_arrives_as_it_was_when_made():
    reused = ct.zeros(2, 3)
    dataset = Computed(lambda i: (reused.fill_(i).t(), ct.nn.Parameter(ct.ones(1)), {i: None}), 3)
    for i, sample in enumerate(list(DataLoader(dataset, None, num_workers=1))):
        assert sample[0].tolist() == [[i, i]] * 3
        assert (type(sample[1]), sample[2]) == (ct.nn.Parameter, {i: None})


def test_streams_take_turns_until_each_has_ended():
    assert listed(DataLoader(Shards(), 2, num_workers=2)) == [[0, 1], [10, 11], [12, 13], [14]]
    loader = DataLoader(Shards(), 3, num_workers=2, drop_last=True, persistent_workers=True)
    assert listed(loader) == listed(loader) == [[10, 11, 12]]


@pytest.mark.parametrize("persistent", [False, True])
def test_each_worker_and_epoch_has_its_own_reproducible_numbers(persistent):
    dataset = Computed(
        lambda _: np.array([ct.rand(()).item(), random.random(), np.random.rand()]), 2
    )
    generator = ct.Generator()
    loader = DataLoader(dataset, num_workers=2, generator=generator, persistent_workers=persistent)
    first, state, second = listed(loader), generator.get_state(), listed(loader)
    assert len(np.unique([first, second])) == 12
    assert (
        listed(DataLoader(dataset, num_workers=2, generator=generator.set_state(state))) == second
    )


def test_worker_info_and_worker_init_fn():
    def prepare(number):
        info = data.get_worker_info()
        info.dataset.function = lambda _: [number, info.num_workers, info.seed == ct.initial_seed()]

    loader = DataLoader(Computed(None, 3), None, num_workers=2, worker_init_fn=prepare)
    assert list(loader) == [[0, 2, True], [1, 2, True], [0, 2, True]]
    assert data.get_worker_info() is None


def test_persistent_workers_outlast_an_epoch_that_was_left():
    dataset = Computed(lambda index: (index, os.getpid()))
    loader = DataLoader(dataset, None, num_workers=2, persistent_workers=True)
    _, first_pid = next(iter(loader))
    indices, pids = zip(*loader)
    assert (indices, pids[0], len(set(pids))) == (tuple(range(6)), first_pid, 2)
    assert [a[0] + b[0] for a, b in zip(loader, loader)] == [0, 2, 4, 6, 8, 10]


def test_workers_read_only_so_far_ahead():
    requests = iter(range(100))
    epoch = iter(DataLoader(range(100), sampler=requests, num_workers=2, prefetch_factor=3))
    next(epoch)
    assert next(requests) == 7


def test_an_exception_reaches_the_caller_and_the_epoch_goes_on():
    epoch = iter(DataLoader(Computed(lambda index: 6 // (index - 1), 4), None, num_workers=2))
    assert next(epoch) == -6
    with pytest.raises(ZeroDivisionError, match=r"(?s)worker 1.*index - 1"):
        next(epoch)
    assert list(epoch) == [6, 3]


def fail_pickily(_):
    raise Picky(1, 2)


@pytest.mark.parametrize(
    ("function", "options", "error", "message"),
    [
        (fail_pickily, {}, RuntimeError, "Picky: 1 and 2"),
        (lambda _: Picky(1, 2), {}, TypeError, "second"),
        (lambda _: (i for i in ()), {}, TypeError, "pickle"),
        (int, {"worker_init_fn": lambda _: {}["absent"]}, KeyError, "absent"),
        (lambda _: os._exit(3), {}, RuntimeError, "exited with status 3"),
        (lambda _: os.kill(os.getpid(), signal.SIGKILL), {}, RuntimeError, "killed by signal 9"),
        (lambda i: os._exit(4) if i else time.sleep(60), {}, RuntimeError, "worker 1.*status 4"),
        (lambda _: time.sleep(60), {"timeout": 0.2}, RuntimeError, "timed out after 0.2"),
    ],
)
def test_a_failure_never_hangs_the_caller(function, options, error, message):
    with pytest.raises(error, match=message):
        list(DataLoader(Computed(function), None, num_workers=2, **options))


def test_a_death_is_not_mistaken_for_the_end_and_new_workers_take_over():
    requests = [0, 1]
    dataset = Computed(lambda index: index and os._exit(1))
    loader = DataLoader(dataset, None, sampler=requests, num_workers=1, persistent_workers=True)
    epoch = iter(loader)
    for message in "unexpectedly", "have ended":
        with pytest.raises(RuntimeError, match=message):
            list(epoch)
    del epoch, requests[1]
    assert list(loader) == [0]


def test_busy_workers_end_when_their_parent_is_killed(tmp_path):
    source = """
loader = DataLoader([0, 600, 600], None, num_workers=2, collate_fn=time.sleep)
for _ in loader:
    os.kill(os.getpid(), 9)
"""
    assert run(tmp_path, source).returncode == -signal.SIGKILL


def test_spawned_workers(tmp_path):
    source = """
import multiprocessing
class Counted(Dataset):
    def __init__(self):
        self.rows, self.reads = ct.arange(50_000), multiprocessing.get_context("spawn").Value("i")
    def __getitem__(self, index):
        self.reads.value += 1
        return self.rows[index]
if __name__ == "__main__":
    dataset = Counted()
    options = {"num_workers": 1, "multiprocessing_context": "spawn", "persistent_workers": True}
    loader = DataLoader(dataset, 2, sampler=[7, 8, 49_999], **options)
    print([batch.tolist() for batch in loader], dataset.reads.value)
"""
    result = run(tmp_path, source)
    assert (result.stdout, result.stderr) == ("[[7, 8], [49999]] 3\n", "")


def test_a_spawned_worker_that_dies_before_it_has_its_dataset(tmp_path):
    source = """
if __name__ != "__main__":
    os._exit(5)
list(DataLoader(ct.ones(1_000_000), num_workers=1, multiprocessing_context="spawn"))
"""
    assert "exited with status 5" in run(tmp_path, source).stderr
