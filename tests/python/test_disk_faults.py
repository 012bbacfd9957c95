"""Every writer of files on a disk that is full or read-only, and killed in the middle.

tests/c/test_disk_faults.c spoils each system call of the code that they share.
"""

import errno
import io
import os
import resource
import signal
import traceback
import warnings
from pathlib import Path

import pytest

import cotan as ct
from cotan import _download, nn
from cotan.serialization import LoadError
from cotan.training import Callback, SaveBest

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")

X, PATH, OLD, NOBODY = ct.ones(4, 2), Path("file"), b"the old file", 65534


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fit(epochs=1, **options):
    ct.manual_seed(0)
    net = nn.Linear(2, 2)
    model = ct.Model(net, nn.MSELoss(), ct.optim.Adam(net.parameters()), compile=False)
    return model.fit((X, X), epochs, batch_size=4, progress=False, **options)


def save_step(path=PATH):
    ct.compile(nn.Linear(2, 2)).save(path, X)


def save_program():
    save_step(file := io.BytesIO())
    ct.load_program(io.BytesIO(file.getvalue())).save(PATH)


def save_trace():
    with ct.profiler.profile() as profile:
        X + X
    profile.export_chrome_trace(PATH)


WRITERS = {
    "save": lambda: ct.save({"x": X, "step": 1}, PATH),
    "compiled function": save_step,
    "program": save_program,
    "checkpoint of fit": lambda: fit(checkpoint=PATH),
    "SaveBest": lambda: fit(callbacks=[SaveBest(PATH, "loss")]),
    "trace": save_trace,
    "download": lambda: _download.store(io.BytesIO(bytes(1000)), PATH),
}


def in_child(function, *args):
    """The exit code: 0, the errno of an OSError, or minus a signal."""
    if (child := os.fork()) == 0:
        code = 255
        try:
            function(*args)
            code = 0
        except OSError as error:
            code = error.errno or errno.EACCES * isinstance(error, PermissionError) or 255
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(code)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def limit_files(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))


def on_full_disk(size, write, on_signal=signal.SIG_IGN):
    signal.signal(signal.SIGXFSZ, on_signal)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    limit_files(size)
    write()


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_a_full_disk_or_a_kill_leaves_the_old_file(write):
    write()
    sizes = 0, 9, PATH.stat().st_size * 9 // 10  # a file with timings varies in length
    PATH.write_bytes(OLD)
    for size in sizes:
        assert in_child(on_full_disk, size, write) == errno.EFBIG
    assert os.listdir() == [PATH.name]
    assert in_child(on_full_disk, sizes[-1], write, signal.SIG_DFL) == -signal.SIGXFSZ
    assert PATH.read_bytes() == OLD


def as_a_user(write):
    if os.getuid() == 0:
        os.setuid(NOBODY)
    write()


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_a_folder_or_a_file_that_is_read_only(write):
    write()  # the child may be unable to import
    PATH.write_bytes(OLD)
    for folder_mode, file_mode in (0o555, 0o666), (0o777, 0o444):
        os.chmod(".", folder_mode)
        PATH.chmod(file_mode)
        assert in_child(as_a_user, write) == errno.EACCES
        assert (PATH.read_bytes(), os.listdir()) == (OLD, [PATH.name])
    PATH.chmod(0o666)
    assert in_child(as_a_user, write) == 0


class FillsTheDisk(Callback):
    def on_epoch_start(self, run):
        if run.epoch == 1:
            limit_files(100)


def test_fit_goes_on_from_the_last_checkpoint_that_had_room():
    assert in_child(lambda: fit(3, checkpoint=PATH, callbacks=[FillsTheDisk()])) == errno.EFBIG
    assert ct.load(PATH)["position"]["epoch"] == 1
    assert fit(3, checkpoint=PATH, resume=True)["loss"] == fit(3)["loss"]


def test_a_full_disk_ends_the_logs_of_fit_but_not_the_run():
    pytest.importorskip("tensorboardX")

    def run():
        with warnings.catch_warnings(record=True, action="always") as caught:
            history = fit(3, log_dir="logs", callbacks=[FillsTheDisk()])
        assert len(history["loss"]) == 3
        assert sum("the logs in logs end here" in str(each.message) for each in caught) == 1

    assert in_child(run) == 0


def test_a_print_to_a_full_disk_raises_and_the_next_one_works():
    def run():
        ct.set_print_file(PATH)
        limit_files(0)
        with pytest.raises(OSError, match="too large"):
            ct.print("lost")
        limit_files(100)
        ct.print("kept")

    assert in_child(run) == 0
    assert PATH.read_text().endswith("kept\n")


def test_what_was_loaded_outlasts_its_file():
    ct.save({"x": ct.ones(10_000)}, "tensors")
    save_step()

    def run():
        loaded, program = ct.load("tensors", mmap=True), ct.load_program(PATH)
        storage, before = ct.UntypedStorage.from_file("tensors", False, 40_000), program(X).tolist()
        last = Path("tensors").read_bytes()[39_999]
        for path in "tensors", PATH:
            os.truncate(path, 0)
        assert (loaded["x"].sum(), program(X).tolist(), storage[39_999]) == (10_000, before, last)

    assert in_child(run) == 0


@pytest.mark.parametrize("change", ["cut", "rewritten", "replaced"])
def test_a_file_that_changes_between_two_tensors(change):
    ct.save([ct.ones(3), ct.ones(3)], PATH)
    os.utime(PATH, (1, 1))
    ct.save([ct.zeros(3), ct.zeros(3)], "other")
    actions = [
        {
            "cut": lambda: os.truncate(PATH, 50),
            "rewritten": lambda: PATH.write_bytes(Path("other").read_bytes()),
            "replaced": lambda: os.replace("other", PATH),
        }[change]
    ]

    def after_a_tensor(tensor, location):
        while actions:
            actions.pop()()

    if change == "replaced":
        assert ct.stack(ct.load(PATH, after_a_tensor)).tolist() == [[1] * 3] * 2
    else:
        with pytest.raises(LoadError, match="(truncated|changed) while it was being read"):
            ct.load(PATH, after_a_tensor)
