"""Files and memory exchanged with the safetensors package, PyTorch and JAX."""

import argparse
import collections
import io
import warnings

import jax
import numpy as np
import pytest
import safetensors.torch
import torch

import cotan as ct
from cotan.serialization import LoadError, safe_globals

DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64"]
DTYPES += ["float16", "bfloat16", "float32", "float64"]


def sample(dtype):
    return (torch.arange(24).view(4, 6) * 1.7 % 5).to(getattr(torch, dtype))


def assert_same(ours, theirs):
    assert (f"torch.{ours.dtype.name}", ours.shape) == (str(theirs.dtype), theirs.shape)
    assert ours.tolist() == theirs.tolist()


def from_pytorch(value, **options):
    file = io.BytesIO()
    torch.save(value, file, **options)
    file.seek(0)
    return ct.load(file)


@pytest.mark.parametrize("dtype", DTYPES)
def test_safetensors_both_ways(dtype, tmp_path):
    x, path = sample(dtype), tmp_path / "file"
    theirs = {"matrix": x, "é.0": x[0, 1].clone(), "none": x[:0].clone(), "odd": torch.ones(3) > 0}
    safetensors.torch.save_file(theirs, path, {"note": "text"})
    ours = ct.load(path)
    assert ours.keys() == theirs.keys()
    for name in theirs:
        assert_same(ours[name], theirs[name])
    ours |= {"tied": ours["matrix"], "transposed": ours["matrix"].t()}
    ct.save(ours, path)
    again = safetensors.torch.load_file(path)
    assert again.keys() == ours.keys()
    for name in ours:
        assert_same(ours[name], again[name])


def test_safetensors_reads_the_tensors_of_a_nested_checkpoint(tmp_path):
    model = ct.nn.Linear(2, 3)
    ct.save({"model": model.state_dict(), "epoch": 3}, tmp_path / "file")
    assert_same(model.weight, safetensors.torch.load_file(tmp_path / "file")["model.weight"])


def test_pytorch_loads_a_flat_dict(tmp_path):
    state, path = ct.nn.Linear(2, 3).state_dict(), str(tmp_path / "file.safetensors")
    ct.save(state, path)
    assert_same(state["bias"], torch.load(path)["bias"])


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("dtype", DTYPES)
def test_pytorchs_tensors_and_views(dtype, protocol):
    x = sample(dtype)
    theirs = [
        x,
        x.t(),
        x[1:, ::2],
        x[2, 3],
        x[:0],
        x[:1].expand(3, 6),
        torch.empty(0, dtype=x.dtype),
    ]
    ours = from_pytorch(theirs, pickle_protocol=protocol)
    for tensors in ours, theirs:
        tensors[2].zero_()
    for found, expected in zip(ours, theirs, strict=True):
        assert_same(found, expected)
        assert found.stride() == expected.stride()


def test_pytorchs_plain_values_and_kinds_of_tensor():
    noted, param = torch.ones(1, requires_grad=True), torch.nn.Parameter(torch.ones(1), False)
    noted.note = param.note = "kept"
    value = {
        "tensors": (noted, param, torch.nn.Parameter(torch.ones(1))),
        "own": (torch.Size([2]), torch.half, torch.device("cuda:1"), torch.strided),
        "version": torch.__version__,
        "numpy": np.random.RandomState(0).get_state(),
        "args": argparse.Namespace(sizes=collections.OrderedDict({1: float("inf")})),
    }
    with pytest.raises(LoadError, match="argparse.Namespace"):
        from_pytorch(value)
    with safe_globals([argparse.Namespace]):
        found = from_pytorch(value)
    assert [(type(t), t.requires_grad, vars(t)) for t in found["tensors"]] == [
        (ct.Tensor, True, {"note": "kept"}),
        (ct.nn.Parameter, False, {"note": "kept"}),
        (ct.nn.Parameter, True, {}),
    ]
    assert found["own"] == (ct.Size([2]), ct.half, ct.device("cuda:1"), ct.strided)
    assert (found["version"], found["args"]) == (str(torch.__version__), value["args"])
    np.testing.assert_equal(found["numpy"], value["numpy"])


def test_a_checkpoint_from_a_gpu_and_one_without_checksums(monkeypatch):
    monkeypatch.setattr(torch.serialization, "location_tag", lambda _: "cuda:0")
    torch.serialization.set_crc32_options(False)
    try:
        assert from_pytorch(torch.arange(3)).tolist() == [0, 1, 2]
    finally:
        torch.serialization.set_crc32_options(True)


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: torch.ones(1), {"_use_new_zipfile_serialization": False}, "old format"),
        (lambda: torch.ones(1, dtype=torch.complex64), {}, "complex64"),
        (lambda: torch.ones(1).to(torch.uint16), {}, "uint16"),
        (lambda: torch.eye(2).to_sparse(), {}, "sparse"),
        (lambda: torch.ones(1, device="meta"), {}, "meta"),
        (lambda: torch._neg_view(torch.ones(1)), {}, "negated"),
    ],
)
def test_what_cotan_lacks_is_refused_by_name(make, options, message):
    with pytest.raises(LoadError, match=message):
        from_pytorch(make(), **options)


def train(library, model, optimizer, scheduler):
    x = library.linspace(-1, 1, 12, dtype=library.float64).view(4, 3)
    for _ in range(3):
        optimizer.zero_grad()
        (model(x) - x).square().sum().backward()
        optimizer.step()
        scheduler.step()


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "RMSprop"])
def test_a_run_of_pytorchs_goes_on(name, whole):
    def start(library):
        nn, optim = library.nn, library.optim
        model = nn.Sequential(nn.Linear(3, 3, bias=False), nn.BatchNorm1d(3), nn.Linear(3, 3))
        model[2].weight = model[0].weight
        settings = {"momentum": 0.9} if name == "SGD" else {}
        optimizer = getattr(optim, name)(model.double().parameters(), lr=0.01, **settings)
        return model, optimizer, optim.lr_scheduler.MultiStepLR(optimizer, [2, 4])

    theirs = start(torch)
    train(torch, *theirs)
    if whole:
        ours = from_pytorch(theirs)
    else:
        ours = start(ct)
        for part, state in zip(ours, from_pytorch([part.state_dict() for part in theirs])):
            part.load_state_dict(state)
    train(torch, *theirs)
    train(ct, *ours)
    for key, expected in theirs[0].state_dict().items():
        np.testing.assert_allclose(ours[0].state_dict()[key].numpy(), expected, rtol=1e-9)


IMAGES, SEQUENCES = (2, 4, 6, 6), (3, 2, 4)
LAYERS = [
    ("Conv2d(4, 6, 3, padding='same', groups=2, padding_mode='reflect')", IMAGES),
    ("Sequential(nn.Conv1d(2, 3, 2, stride=2), nn.AvgPool1d(2))", SEQUENCES),
    ("ConvTranspose2d(4, 2, 3, stride=2, output_padding=1)", IMAGES),
    ("Sequential(nn.BatchNorm2d(4), nn.GroupNorm(2, 4), nn.InstanceNorm2d(4))", IMAGES),
    ("Sequential(nn.MaxPool2d(2), nn.AvgPool2d(2, 1), nn.AdaptiveAvgPool2d(1))", IMAGES),
    ("Sequential(nn.Upsample(scale_factor=2), nn.ZeroPad2d(1), nn.Flatten())", IMAGES),
    ("Sequential(nn.LayerNorm(4), nn.RMSNorm(4), nn.Dropout(), nn.Identity())", SEQUENCES),
    ("Sequential(nn.GELU('tanh'), nn.PReLU(), nn.LeakyReLU(), nn.Softmax(1))", SEQUENCES),
    ("LSTM(4, 3, 2, bidirectional=True)", SEQUENCES),
    ("GRU(4, 3, batch_first=True)", SEQUENCES),
    ("RNN(4, 3, nonlinearity='relu')", SEQUENCES),
    ("LSTMCell(4, 3)", (2, 4)),
    ("TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, activation='gelu'), 2)", SEQUENCES),
]


@pytest.mark.parametrize(("source", "shape"), LAYERS)
def test_pytorchs_whole_modules(source, shape):
    with warnings.catch_warnings(action="ignore"):
        theirs = eval(f"nn.{source}", {"nn": torch.nn}).double().eval()
    ours, x = from_pytorch(theirs), torch.randn(shape, dtype=torch.float64)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    found, expected = ours(ct.from_dlpack(x)), theirs(x)
    if isinstance(expected, tuple):
        found, expected = found[0], expected[0]
    np.testing.assert_allclose(found.numpy(), expected.detach(), rtol=1e-9, atol=1e-12)


class TheirNet(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleDict({"a": torch.nn.ModuleList([torch.nn.Embedding(3, 2)])})
        self.scales = torch.nn.ParameterList([torch.full((2,), 3.0)])
        self.squash = torch.tanh

    def forward(self, tokens):
        return self.squash(self.layers["a"][0](tokens)) * self.scales[0]


class OurNet(ct.nn.Module):
    forward = TheirNet.forward


def test_a_users_module_of_pytorchs():
    theirs = TheirNet()
    with safe_globals([(OurNet, f"{__name__}.TheirNet")]):
        found = from_pytorch(theirs)(ct.tensor([2, 0]))
        theirs.register_forward_pre_hook(print)
        with pytest.raises(LoadError, match="_forward_pre_hooks"):
            from_pytorch(theirs)
    expected = theirs.forward(torch.tensor([2, 0])).detach()
    np.testing.assert_allclose(found.numpy(), expected, rtol=1e-6)


@pytest.mark.parametrize("dtype", DTYPES)
def test_dlpack_with_pytorch(dtype):
    x = sample(dtype)
    for theirs in x, x.t()[1:, ::2], x[1, 1], x[:0], x[:1].expand(2, 6):
        for ours in ct.from_dlpack(theirs), ct.from_dlpack(torch.to_dlpack(theirs)):
            assert_same(ours, theirs)
        for back in torch.from_dlpack(ours), torch.from_dlpack(ct.to_dlpack(ours)):
            assert_same(ours, back)
            assert not back.numel() or back.data_ptr() == ours.data_ptr() == theirs.data_ptr()


@pytest.mark.parametrize("dtype", DTYPES)
def test_dlpack_with_jax(dtype):
    ours = ct.tensor(sample(dtype).tolist(), getattr(ct, dtype))
    with jax.enable_x64():
        for tensor in ours, ours.t(), ours[1], ours[1, 1]:
            theirs = jax.numpy.from_dlpack(tensor)
            assert (theirs.dtype.name, theirs.tolist()) == (dtype, tensor.tolist())
            back = ct.from_dlpack(theirs)
            assert (back.dtype, back.tolist()) == (tensor.dtype, tensor.tolist())
            assert back.data_ptr() == theirs.unsafe_buffer_pointer()


Record = collections.namedtuple("Record", "values name")


def described(value):
    if isinstance(value, ct.Tensor | torch.Tensor):
        return str(value.dtype).partition(".")[2], value.tolist()
    if isinstance(value, dict):
        return type(value), {key: described(item) for key, item in value.items()}
    return (type(value), list(map(described, value))) if isinstance(value, list | tuple) else value


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("size", [None, 2])
@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
def test_loaders_give_pytorchs_batches(size, workers):
    dataset = [
        {
            "a": (i, i / 3, i > 2, np.float32(i)),
            "b": Record(np.full((2, 1), i, "i2"), [str(i), b"x"]),
        }
        for i in range(5)
    ]
    ours, theirs = (
        list(library.utils.data.DataLoader(dataset, size, num_workers=workers))
        for library in (ct, torch)
    )
    assert described(ours) == described(theirs)
