"""What `save` writes and `load` gives back. test_file_faults.py has the files that are refused."""

import argparse
import collections
import copy
import dataclasses
import enum
import gzip
import io
import json
import math
import os
import pickle
import random
import stat
import threading
from pathlib import Path

import numpy as np
import pytest
from stored_objects import VALUES, Hooked

import cotan as ct
from cotan import nn
from cotan.__main__ import main
from cotan._runner import version
from cotan.serialization import LoadError, safe_globals

SAMPLES = Path(__file__).parent / "files"
DTYPES = sorted({value for value in vars(ct).values() if type(value) is ct.dtype}, key=str)

Pair = collections.namedtuple("Pair", "first second")


class Mode(enum.Enum):
    FAST = "fast"


@dataclasses.dataclass(frozen=True, slots=True)
class Config:
    width: int
    mode: Mode


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm = nn.Embedding(5, 4), nn.BatchNorm1d(4)
        self.head = nn.Linear(4, 5, bias=False)
        self.head.weight = self.embed.weight
        self.activation = nn.functional.gelu
        self.register_buffer("scratch", ct.ones(4), persistent=False)

    def forward(self, tokens):
        return self.head(self.activation(self.norm(self.embed(tokens)) * self.scratch))


def saved(value):
    file = io.BytesIO()
    ct.save(value, file)
    return file.getvalue()


def through_file(value):
    with safe_globals([Tied]):
        return ct.load(io.BytesIO(saved(value)))


def through_pickle(value):
    return pickle.loads(pickle.dumps(value))


def parts(data):
    """The header and the data, read by the safetensors specification alone."""
    end = 8 + int.from_bytes(data[:8], "little")
    return json.loads(data[8:end]), data[end:]


def assert_same(found, expected):
    ct.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


each_route = pytest.mark.parametrize("route", [through_file, through_pickle, copy.deepcopy])


@each_route
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_tensors_in_every_layout(route, dtype):
    x = (ct.randn(4, 6) * 9).abs().to(dtype)
    for tensor in x, x.t(), x[1:, ::2], x[0, 0], x[:0], x[:1].expand(3, 6), x.view(2, 3, 4).mT:
        assert_same(route(tensor), tensor)
    assert route(x.t()).stride() == (1, 6)


def test_a_flat_dict_is_an_ordinary_safetensors_file():
    header, data = parts(saved({"b": ct.tensor([1], dtype=ct.int8), "a": ct.tensor([[1.5, 2]])}))
    assert header == {
        "__metadata__": {"format": "pt", "cotan.version": "1"},
        "b": {"dtype": "I8", "shape": [1], "data_offsets": [8, 9]},
        "a": {"dtype": "F32", "shape": [1, 2], "data_offsets": [0, 8]},
    }
    assert data == np.array([1.5, 2], "<f4").tobytes() + b"\1"


def test_other_readers_find_each_key_of_a_flat_dict_with_its_own_values():
    x = ct.arange(4, dtype=ct.uint8).view(2, 2)
    header, data = parts(saved({"x": x, "again": x, "t": x.t(), "p": nn.Parameter(x[1], False)}))
    del header["__metadata__"]
    found = {name: list(data[slice(*entry["data_offsets"])]) for name, entry in header.items()}
    assert found == {"x": [0, 1, 2, 3], "again": [0, 1, 2, 3], "t": [0, 2, 1, 3], "p": [2, 3]}


@pytest.mark.parametrize("padding", range(0, 9, 3))
def test_a_header_that_starts_with_spaces_and_leaves_the_data_unaligned(padding):
    text = b" " * padding + b'{"x":{"dtype":"F64","shape":[1],"data_offsets":[0,8]}}'
    data = len(text).to_bytes(8, "little") + text + np.float64(2.5).tobytes()
    assert ct.load(io.BytesIO(data))["x"].tolist() == [2.5]


def test_a_header_whose_length_looks_like_a_pickle():
    text = b"{}".ljust(0x0280)
    assert ct.load(io.BytesIO(len(text).to_bytes(8, "little") + text)) == {}


@pytest.mark.parametrize("value", VALUES, ids=ascii)
def test_plain_values_keep_their_types(value):
    for found in through_file(value), through_file({"in": [value]})["in"][0]:
        assert (type(found), repr(found)) == (type(value), repr(value))


def test_the_version_that_a_pytorch_program_sees_is_saved_as_text():
    assert through_file(version.following("2.13.0")) == f"2.13.0+cotan.{ct._C.version}"


def test_keys_that_cannot_be_the_names_of_tensors():
    keys = ["__metadata__", "", "a\0", "a?", "\udc80", "a.b", "tensor", "_modules", 1, "1"]
    for count in 8, 10:
        checkpoint = {key: ct.tensor(i) for i, key in enumerate(keys[:count])}
        assert_same(through_file(checkpoint), checkpoint)
    nested = {"a.b": ct.tensor(1), "a": {"b": ct.tensor(2)}}
    assert_same(through_file(nested), nested)


@each_route
def test_shared_objects_and_cycles(route):
    x = ct.ones(2, requires_grad=True)
    x.note = {"owner": x}
    value = [x, {x: x}]
    value.append(value)
    tensor, table, itself = found = route(value)
    assert itself is found
    assert table[tensor] is tensor is tensor.note["owner"]
    assert tensor.requires_grad
    assert tensor.is_leaf


@pytest.mark.parametrize("route", [through_file, copy.deepcopy])
def test_views_still_share_memory(route):
    base = ct.arange(12.0).view(3, 4)
    column, rows, whole, apart = route([base[:, 1], base[1:], base.t(), base.clone()])
    rows.add_(100)
    assert column.tolist() == whole[1].tolist() == [1, 105, 109]
    assert_same(apart, base)


@pytest.mark.parametrize("dump", [saved, pickle.dumps])
def test_a_slice_takes_only_its_own_elements_along(dump):
    base = ct.zeros(1000, 1000)
    assert len(dump([base[5, :3], base[::500, 7]])) < 1000


def test_the_same_object_gives_the_same_bytes():
    def checkpoint():
        return {str(i): ct.ones(2, 3).t() for i in range(20)}

    assert saved(checkpoint()) == saved(copy.deepcopy(checkpoint()))


@each_route
def test_a_state_dicts_tied_weights_stay_tied(route):
    state = route(Tied().state_dict())
    assert type(state) is collections.OrderedDict
    assert state["head.weight"].data_ptr() == state["embed.weight"].data_ptr()


@each_route
def test_a_whole_run_goes_on_with_the_same_bits(route):
    def train(model, optimizer, scheduler, generator):
        for _ in range(3):
            tokens = ct.randint(5, (6,), generator=generator)
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(tokens), tokens).backward()
            optimizer.step()
            scheduler.step()

    model = Tied()
    optimizer = ct.optim.AdamW(model.parameters(), 0.1)
    run = model, optimizer, ct.optim.lr_scheduler.MultiStepLR(optimizer, [4]), ct.Generator()
    train(*run)
    twin = route(run)
    train(*run)
    train(*twin)
    assert twin[0].head.weight is twin[0].embed.weight
    assert twin[0].head.bias is None
    assert_same(twin[0].state_dict(), model.state_dict())


def test_a_whole_module_has_the_names_of_its_state_dict():
    model = nn.Sequential(nn.Linear(1, 2), nn.Sequential(nn.LayerNorm(2))).eval()
    header, _ = parts(saved(model))
    assert '"cotan.nn.Linear"' in header.pop("__metadata__")["cotan.object"]
    assert list(header) == list(model.state_dict())
    for found in through_file(model), through_file(ct.compile(model)):
        assert (repr(found), found.training) == (repr(model), False)


def test_modules_with_hooks_and_parametrizations():
    hooked, x = Hooked(), ct.randn(2, 3)
    hooked.register_forward_hook(hooked.double)
    normed = nn.utils.parametrizations.weight_norm(nn.Linear(3, 3))
    model = nn.Sequential(normed, nn.utils.spectral_norm(nn.Linear(3, 3)), hooked).eval()
    with safe_globals([Hooked]):
        assert_same(through_file(model)(x), model(x))
    assert through_file(nn.LazyLinear(5))(x).shape == (2, 5)


def test_other_classes_must_be_allowed():
    value = [argparse.Namespace(lr=0.1), Config(3, Mode.FAST), Pair(1, 2), Path("a")]
    classes = [type(item) for item in value] + [Mode]
    data = saved(value)
    for weights_only in True, False:
        with pytest.raises(LoadError, match=r"safe_globals\(\[argparse.Namespace, .*Config"):
            ct.load(io.BytesIO(data), weights_only=weights_only)
    with safe_globals(classes):
        assert ct.load(io.BytesIO(data)) == value
    assert len(ct.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(data))) == 5
    ct.serialization.add_safe_globals([(dict, "argparse.Namespace"), *classes[1:]])
    assert len(ct.serialization.get_safe_globals()) == 5
    assert ct.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(data)) == []
    ct.serialization.clear_safe_globals()
    assert ct.serialization.get_safe_globals() == []


def test_the_states_of_pythons_and_numpys_generators():
    python, legacy, modern = random.Random(1), np.random.RandomState(2), np.random.default_rng(3)
    states = through_file([python.getstate(), legacy.get_state(), modern.bit_generator.state])
    expected = python.random(), legacy.rand(), modern.random()
    python.setstate(states[0])
    legacy.set_state(states[1])
    modern.bit_generator.state = states[2]
    assert (python.random(), legacy.rand(), modern.random()) == expected


def test_map_location():
    data, seen = saved(ct.ones(1)), []
    for place in "cpu", ct.device("cpu"), {"cuda:0": "cpu"}, lambda _, origin: seen.append(origin):
        assert ct.load(io.BytesIO(data), place).tolist() == [1]
    assert seen == ["cpu"]
    with pytest.raises(NotImplementedError, match="mps"):
        ct.load(io.BytesIO(data), map_location="mps")


def test_saving_over_the_file_just_loaded(tmp_path):
    path, link = tmp_path / "é 1.pt", tmp_path / "latest"
    ct.save({"x": ct.arange(3)}, path)
    path.chmod(0o640)
    link.symlink_to(path.name)
    loaded = ct.load(link, mmap=True)
    ct.save({"y": loaded["x"].flip(0)}, os.fsencode(link))
    assert (loaded["x"].tolist(), ct.load(str(path))["y"].tolist()) == ([0, 1, 2], [2, 1, 0])
    assert (link.is_symlink(), stat.S_IMODE(path.stat().st_mode)) == (True, 0o640)
    assert len(list(tmp_path.iterdir())) == 2


def test_open_files_of_any_kind(tmp_path):
    x, path = ct.randn(100_000), tmp_path / "file"
    with gzip.open(path, "wb", compresslevel=0) as file:
        ct.save(x, file)
    with gzip.open(path) as file:
        assert_same(ct.load(file), x)
    with open(path, "w+b", buffering=0) as file:
        file.write(b"prefix")
        ct.save(x, file)
        file.seek(6)
        assert_same(ct.load(file), x)
    os.mkfifo(tmp_path / "pipe")
    writer = threading.Thread(target=ct.save, args=(x, tmp_path / "pipe"))
    writer.start()
    assert_same(ct.load(tmp_path / "pipe"), x)
    writer.join()


def test_a_file_of_version_1_loads():
    """That file stands for those that users have. Never write it again."""
    found = ct.load(SAMPLES / "version_1.safetensors")
    model, optimizer = found["model"], found["optimizer"]
    assert model(ct.tensor([1.0, -1])).tolist() == [0, 1.5]
    assert optimizer.param_groups[0]["params"][0] is model[0].weight
    assert found["column"].tolist() == [2, 1]
    assert found["column"].data_ptr() == model[0].weight[0, 1].data_ptr()
    assert repr(found["values"]) == repr(
        collections.OrderedDict({1: (-math.inf, b"\0", {ct.int8}), "a": np.arange(2, dtype="u2")})
    )
    assert found["generator"].initial_seed() == 7
    model(ct.ones(2)).sum().backward()
    optimizer.step()
    assert model[0].bias.tolist() == [-0.5, 0]


def test_a_pickle_from_an_earlier_release_loads():
    old = b"ccotan._copying\nrebuild\n(ccotan\nTensor\nC\x02\x07\x09ccotan\nint8\n(K\x02t\x89tR."
    assert pickle.loads(old).tolist() == [7, 9]


def test_inspect(tmp_path, capsys):
    path = str(tmp_path / "file")
    ct.save({"net": nn.Linear(3, 1000), "args": argparse.Namespace(), "\33": ct.tensor(1)}, path)
    assert main(["inspect", path]) == 0
    assert capsys.readouterr().out.splitlines() == [
        "safetensors, version 1 of Cotan's format: 3 tensors, 4,001 elements",
        "metadata format: pt",
        "not allowed without safe_globals: argparse.Namespace",
        "net.weight  float32   [1000, 3]",
        "net.bias    float32   [1000]",
        "'\\x1b'      int64     []",
    ]
    os.truncate(path, 100)
    assert main(["inspect", path]) == 1
    assert "truncated" in capsys.readouterr().err
