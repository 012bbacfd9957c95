"""Files that are damaged, foreign or hostile, and saves that fail."""

import argparse
import collections
import contextlib
import gzip
import io
import json
import os
import pickle
import random
import resource
import signal
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import cotan as ct
from cotan.serialization import LoadError, safe_globals

SAMPLES = Path(__file__).parent / "files"
OURS, PYTORCHS = SAMPLES / "version_1.safetensors", SAMPLES / "pytorch.pt"
PAIR = {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}


def load(data):
    return ct.load(io.BytesIO(data))


def framed(header, data=bytes(8)):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def described(tree):
    return framed({"__metadata__": {"cotan.object": json.dumps(tree)}, "x": PAIR})


def zipped(members, compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def checkpoint(pickled):
    return zipped({"archive/data.pkl": pickled})


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


class Calls:
    def __init__(self, *recipe):
        self.recipe = recipe

    def __reduce__(self):
        return self.recipe


def test_a_checkpoint_of_pytorchs_as_it_is_and_zipped_again():
    """PyTorch 2.13 wrote it. tests/conformance has many more."""
    again = {f"top/{name}": data for name, data in members_of(PYTORCHS).items()}
    for found in ct.load(PYTORCHS), load(zipped(again, zipfile.ZIP_DEFLATED)):
        assert found["model"](ct.tensor([1.0, -1])).tolist() == [0, 1.5]
        assert found["state"]["0.weight"].data_ptr() == found["model"][0].weight.data_ptr()
        assert (found["column"].tolist(), found["column"].stride()) == ([2, 1], (2,))
        assert (found["half"].dtype, found["half"].item()) == (ct.bfloat16, 3)
        assert repr(found["values"]) == repr({1: (np.float32(0.5), np.arange(2), ct.int8)})


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_plain_values_in_each_protocol_of_pickle(protocol):
    shared = [2**70, -1.5, "é", b"", b"\xff", bytearray(b"a"), {1}, frozenset("a"), 1j, range(3)]
    arrays = np.asfortranarray(np.arange(6.0).reshape(2, 3)), np.array(["ab"]), np.array([{}])
    counts = collections.defaultdict(int, a=1), collections.Counter("aab"), collections.deque([1])
    value = [shared, shared, arrays, counts, np.int8(-3), np.dtype(">u2"), argparse.Namespace(a=1)]
    with safe_globals([argparse.Namespace]):
        found = load(checkpoint(pickle.dumps(value, protocol)))
    assert repr(found) == repr(value)
    assert found[0] is found[1]


FAULTS = {
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 1234\n",
    "HTML page": b"\n<!DOCTYPE html><html><head><title>Not found</title>",
    "JSON text": b'{"error": "Repository not found"}',
    "gzip": gzip.compress(b"weights"),
    "empty": b"",
    "no safetensors file": b"Entry not found",
    "old format": pickle.dumps(0x1950A86A20F9469CFC6C, 2) + pickle.dumps(1001, 2),
    "plain pickle": pickle.dumps({"a": 1}),
    "numpy.load": zipped({"a.npy": b""}),
    "TorchScript": zipped({"m/data.pkl": b"", "m/constants.pkl": b""}),
    "big-endian": zipped({"m/data.pkl": b"", "m/byteorder": b"big"}),
    "it lacks 'data/0'": zipped({k: v for k, v in members_of(PYTORCHS).items() if k[-2:] != "/0"}),
    "limit is 100000000": (10**9).to_bytes(8, "little") + b"{}",
    "newer Cotan": framed({"__metadata__": {"cotan.version": "2"}}, b""),
    "not all text": framed({"__metadata__": {"a": 1}}, b""),
    "appears twice": framed(b'{"x":{},"x":{}}'),
    "its JSON": framed(b'{"x":' + b"[" * 100_000),
    "overlaps": framed({"x": PAIR, "y": PAIR}),
    "needs a dtype": framed({"x": PAIR | {"shape": [True, 2]}}),
    "too many elements": framed({"x": PAIR | {"shape": [2**40, 2**40]}}),
    "'C64', which Cotan lacks": framed({"x": PAIR | {"dtype": "C64", "shape": [1]}}),
    "lacks the tensor 'y'": described({"tensor": "y"}),
    "describes no object": described({"lisp": []}),
    "stride": described({"tensor": "x", "memory": 0, "offset": 5, "strides": [-1]}),
    "150 deep": checkpoint(b"\x80\x02}K\0" + b"\x85" * 100_000 + b"Ns."),
    "made from its items": described({"call": "builtins.bytearray", "args": [10**12]}),
    "pickle is damaged": checkpoint(b"\x80\x02j\xff\xff\xff\x7f."),
    "torch.nn.Unknown, which Cotan lacks": checkpoint(b"ctorch.nn\nUnknown\n)\x81."),
}


@pytest.mark.parametrize("message", FAULTS)
def test_the_error_says_what_is_wrong(message, tmp_path):
    path = tmp_path / "model.bin"
    path.write_bytes(FAULTS[message])
    with pytest.raises(LoadError, match=f"model.bin'.*{message}"):
        ct.load(path)


@pytest.mark.parametrize("path", [OURS, PYTORCHS], ids=lambda path: path.name)
def test_a_truncated_file_says_so(path):
    data = path.read_bytes()
    for size in (*range(4, 40), *range(40, len(data), 29), len(data) - 1):
        with pytest.raises(LoadError, match="truncated"):
            load(data[:size])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # for a bad escape in a pickle's text
@pytest.mark.parametrize("part", ["safetensors", "zip", "pickle"])
def test_random_damage_gives_a_load_error_or_a_value(part):
    members, rng = members_of(PYTORCHS), random.Random(0)
    whole = {"safetensors": OURS.read_bytes(), "zip": PYTORCHS.read_bytes()}
    refused = 0
    for _ in range(300):
        data = bytearray(whole.get(part, members["pytorch/data.pkl"]))
        for _ in range(2):
            data[rng.randrange(len(data))] = rng.choice(data)
        try:
            load(data if part in whole else zipped(members | {"pytorch/data.pkl": data}))
        except LoadError:
            refused += 1
    assert refused > 100


def test_no_file_runs_code_or_imports_a_module(tmp_path):
    trace = str(tmp_path / "trace")
    files = [
        checkpoint(pickle.dumps([Calls(os.mkdir, (trace,))], 2)),
        checkpoint(pickle.dumps(Calls(eval, (f"open({trace!r}, 'w')",)), 4)),
        checkpoint(b"(V" + trace.encode() + b"\nios\nmkdir\n."),
        checkpoint(b"cthis\ns\n."),
        *(
            described({verb: name, "args": [trace, trace]})
            for verb in ("call", "new")
            for name in (
                "os.mkdir",
                "cotan.save",
                "cotan.set_print_file",
                "cotan.serialization._source.open",
                "cotan.nn.modules.module.OrderedDict",
                "cotan.nn.functional.__builtins__",
                "cotan.nn.functional.relu",
                "cotan.utils.tensorboard.SummaryWriter",
            )
        ),
        described({"call": "builtins.getattr", "args": [{"name": "cotan.nn.Linear"}, "forward"]}),
        described({"call": "builtins.getattr", "args": [{"new": "cotan.nn.ReLU"}, "__setattr__"]}),
        described({"call": "cotan.nn.Linear", "args": [1, 1]}),
    ]
    for data in files:
        with pytest.raises(pickle.UnpicklingError, match="not allowed"):
            load(data)
    assert not os.path.exists(trace)
    assert "this" not in sys.modules


def test_a_pickle_cannot_change_a_class():
    with pytest.raises(LoadError, match="stands where an object should"):
        load(checkpoint(b"ctorch.nn\nLinear\nN}Vforward\nNs\x86b."))
    assert callable(ct.nn.Linear.forward)


def test_a_failed_save_leaves_the_old_file(tmp_path):
    path, deep = tmp_path / "file", []
    ct.save("old", path)
    for _ in range(200):
        deep = [deep]
    for value, error, message in [
        ({"a": [lambda: 0]}, TypeError, r"a\.0: .*top level"),
        ({"log": sys.__stderr__}, TypeError, "log: .*TextIOWrapper"),
        (np.zeros(1, "i4,f4"), TypeError, "NumPy"),
        (deep, ValueError, "150 deep"),
    ]:
        with pytest.raises(error, match=message):
            ct.save(value, path)
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, usual[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            ct.save(ct.ones(1000), path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert (ct.load(path), os.listdir(tmp_path)) == ("old", ["file"])


def test_the_deepest_object_that_can_be_saved_can_be_loaded():
    value, file = 1, None
    with contextlib.suppress(ValueError):
        while True:
            ct.save({"a": value}, attempt := io.BytesIO())
            value, file = {"a": value}, attempt
    assert load(file.getvalue()) == value


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_a_killed_save_leaves_the_old_file(tmp_path):
    path = tmp_path / "file"
    ct.save("old", path)
    if (child := os.fork()) == 0:
        try:
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
            ct.save(ct.ones(1000), path)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGXFSZ
    assert ct.load(path) == "old"


def test_bad_arguments(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        ct.load(tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match="absent"):
        ct.save(1, tmp_path / "absent" / "file")
    with pytest.raises(IsADirectoryError):
        ct.save(1, tmp_path)
    with pytest.raises(TypeError, match="'wb'"):
        ct.save(1, io.StringIO())
    with pytest.raises(TypeError, match="a path or an open file, not dict"):
        ct.save("path", {})
    with pytest.raises(NotImplementedError, match="pickle_module"):
        ct.load(OURS, pickle_module=json)
    with pytest.raises(ct.CompileError):
        ct.compile(lambda x: ct.save(x, tmp_path / "file"))(ct.ones(1))


@pytest.mark.parametrize("load", [ct.load, ct.load_program])
def test_a_buffer_that_is_given_wrongly(load):
    file = io.BytesIO()
    ct.save({"a": ct.ones(1)}, file)
    with pytest.raises(ct.serialization.LoadError, match=r"at its end.*seek\(0\)"):
        load(file)
    with pytest.raises(ValueError, match="BytesIO"):
        load(file.getvalue())
