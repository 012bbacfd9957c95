"""Getting tensors to a device and back. The default device is the CPU here."""

import copy
import io
import pickle
import threading

import numpy as np
import pytest

import cotan as ct
from cotan import nn

FACTORIES = {
    "zeros": lambda **where: ct.zeros(2, 3, **where),
    "full": lambda **where: ct.full((2,), 7.0, **where),
    "arange": lambda **where: ct.arange(1, 7, 2, **where),
    "eye": lambda **where: ct.eye(2, **where),
    "linspace": lambda **where: ct.linspace(0, 1, 5, **where),
    "tensor": lambda **where: ct.tensor([[1, 2]], **where),
    "as_tensor": lambda **where: ct.as_tensor(np.arange(3), **where),
    "scalar_tensor": lambda **where: ct.scalar_tensor(2, **where),
    "randint": lambda **where: ct.randint(9, (4,), generator=ct.Generator(), **where),
    "Tensor": lambda **where: ct.Tensor([1, 2], **where),
}
FOLLOWERS = {
    "ones_like": ct.ones_like,
    "full_like": lambda x, **where: ct.full_like(x, 2, **where),
    "rand_like": lambda x, **where: ct.rand_like(x, generator=ct.Generator(), **where),
    "randint_like": lambda x, **where: ct.randint_like(x, 9, generator=ct.Generator(), **where),
    "tensor": ct.tensor,
    "new_zeros": lambda x, **where: x.new_zeros(2, **where),
    "new_tensor": lambda x, **where: x.new_tensor([4, 5], **where),
    "new": lambda x, **where: x.new([4, 5], **where),
}

on_the_plugin = pytest.mark.usual_devices("toy")


def placed(x):
    return x.device, x.dtype, x.tolist()


@on_the_plugin
@pytest.mark.parametrize("name", FACTORIES)
def test_a_factory_takes_a_device_or_the_default(device, name):
    make = FACTORIES[name]
    on_cpu = placed(make())
    assert placed(make(device=device)) == (device, *on_cpu[1:])
    with device:
        assert placed(make()) == (device, *on_cpu[1:])
        assert placed(make(device="cpu")) == on_cpu
    assert make().is_cpu


@on_the_plugin
@pytest.mark.parametrize("name", FOLLOWERS)
def test_a_tensor_like_another_goes_beside_it_unless_told(device, name):
    make, x = FOLLOWERS[name], ct.arange(6.0).view(2, 3).T
    on_cpu = placed(make(x))
    assert placed(make(x.to(device))) == placed(make(x, device=device)) == (device, *on_cpu[1:])
    assert placed(make(x.to(device), device="cpu")) == on_cpu


@on_the_plugin
def test_a_tensor_that_stands_for_a_number_does_not_choose_the_device(device):
    assert placed(ct.full((1,), ct.tensor(7), device=device)) == (device, ct.int64, [7])
    assert ct.full((1,), ct.tensor(7, device=device), device="cpu").is_cpu


@on_the_plugin
def test_a_factory_fills_out_where_it_is(device):
    out = ct.zeros(3, device=device)
    assert placed(ct.arange(3, out=out)) == (device, ct.float32, [0, 1, 2])
    with pytest.raises(ct.DeviceError, match=f"'out' is on {device}"):
        ct.ones(3, out=out, device="cpu")
    with device:
        assert ct.ones(3, out=ct.zeros(3, device="cpu")).tolist() == [1, 1, 1]


def test_the_default_device_nests_and_belongs_to_the_thread(device):
    seen = []
    with pytest.raises(KeyError), device:
        with ct.device("cpu"):
            seen.append(ct.get_default_device())
        seen.append(ct.get_default_device())
        thread = threading.Thread(target=lambda: seen.append(ct.empty(1).device))
        thread.start()
        thread.join()
        assert ct.from_numpy(np.ones(2)).is_cpu and ct.get_rng_state().is_cpu
        raise KeyError
    assert [*map(str, seen), str(ct.get_default_device())] == ["cpu", str(device), "cpu", "cpu"]


def test_every_form_of_to(device):
    x = ct.tensor([1.5, -2.0])
    there = x.to(device)
    assert there.to(device) is there.to(device.type) is there.to(there) is there
    assert there.to(device, copy=True).data_ptr() != there.data_ptr()
    assert placed(there.cpu()) == placed(there.to("cpu")) == placed(there.type_as(x)) == placed(x)
    wanted = device, ct.int64, [1, -2]
    for converted in x.to(device, ct.int64), x.to(there.long()), there.to(ct.int64, True):
        assert placed(converted) == wanted
    assert (there.is_cpu, there.is_cuda) == (False, device.type == "cuda")
    assert (there.get_device(), there.type()) == (device.index, f"cotan.{device.type}.FloatTensor")
    assert not isinstance(there, ct.FloatTensor) and there.type("torch.FloatTensor").is_cpu


def test_gradients_come_back_across_devices(device):
    x = ct.tensor([1.0, 2.0], requires_grad=True)
    (x.to(device) * 3).cpu().sum().backward()
    assert placed(x.grad) == (x.device, ct.float32, [3, 3])


def test_the_host_reads_values(device):
    values = ct.arange(6).view(2, 3)
    x = values.to(device)
    assert (x.T.tolist(), x[1, 2].item()) == (values.T.tolist(), 5)
    assert (bool(x[0, 0]), bool(x[0, 1]), float(x[1, 0]), f"{x[0, 2]:03}") == (
        False,
        True,
        3,
        "002",
    )
    assert ("abcdef"[x[1, 1]], x[x[0, 1]].tolist()) == ("e", [3, 4, 5])
    assert repr(x[0]) == f"tensor([0, 1, 2], device='{device}')"
    assert placed(ct.tensor([x[0, 1], x[1, 1]])) == placed(ct.tensor([1, 4]))


@on_the_plugin
def test_indices_and_values_may_be_pythons(device):
    x = ct.zeros(2, 3, device=device)
    x[0] = [1, 2, 3]
    x[[1], [2]] = 9
    x[1, :2] = np.array([4, 5])
    assert x[[1, 0]].tolist() == x[ct.tensor([1, 0])].tolist() == [[4, 5, 9], [1, 2, 3]]
    assert x[x > 4].tolist() == [5, 9]


def test_no_memory_is_shared_with_the_host(device):
    x = ct.tensor([1.0, 2.0], device=device)
    for convert in (ct.Tensor.numpy, np.asarray):
        with pytest.raises(TypeError, match=rf"{device} device type tensor to numpy.*cpu\(\)"):
            convert(x)
    for export in (ct.to_dlpack, ct.from_dlpack, ct.Tensor.__dlpack__):
        with pytest.raises(BufferError, match=str(device)):
            export(x)
    with pytest.raises(ct.DeviceError, match="share_memory_"):
        x.share_memory_()
    assert x.numpy(force=True).tolist() == ct.from_dlpack(x, device="cpu").tolist() == [1, 2]
    assert placed(ct.from_dlpack(np.float32([1, 2]), device=device)) == placed(x)


def through_a_file(value, **options):
    file = io.BytesIO()
    ct.save(value, file)
    return ct.load(io.BytesIO(file.getvalue()), **options)


@on_the_plugin
@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), through_a_file]
)
def test_a_copy_keeps_devices_and_ties(device, duplicate):
    weight = nn.Parameter(ct.arange(6.0, device=device).view(2, 3))
    given = {"weight": weight, "tied": weight.data.T, "count": ct.tensor([7])}
    twin = duplicate(given)
    assert [*map(placed, twin.values())] == [*map(placed, given.values())]
    twin["tied"].zero_()
    assert (twin["weight"].tolist(), weight[1, 2].item()) == ([[0] * 3] * 2, 5)


@on_the_plugin
def test_map_location_chooses_the_device(device):
    cpu, x = ct.device("cpu"), ct.arange(4.0)
    given = {"here": x, "there": x.to(device), "array": np.arange(2.0)}
    for choice, wanted in [
        ("cpu", [cpu, cpu]),
        (device, [device, device]),
        ({"cpu": str(device), str(device): "cpu"}, [device, cpu]),
        (lambda tensor, origin: tensor, [cpu, cpu]),
        (lambda tensor, origin: None, [cpu, device]),
    ]:
        loaded = through_a_file(given, map_location=choice)
        assert [loaded[key].device for key in ("here", "there")] == wanted
        assert (loaded["there"].tolist(), loaded["array"].tolist()) == ([0, 1, 2, 3], [0, 1])


def test_a_file_from_a_device_that_is_missing_loads_on_the_cpu(device):
    file = io.BytesIO()
    ct.save({"x": ct.tensor([1.0], device=device)}, file)
    name = str(device).encode()
    assert name in file.getvalue()
    loaded = ct.load(io.BytesIO(file.getvalue().replace(name, b"z" * (len(name) - 2) + b":0")))
    assert placed(loaded["x"]) == placed(ct.ones(1))


@on_the_plugin
def test_a_module_moves_with_its_gradients_and_keeps_its_parameters(device):
    net = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3))
    net(ct.randn(4, 2)).square().sum().backward()
    params, before = list(net.parameters()), copy.deepcopy(net.state_dict())
    net.to(device).double()
    assert all(new is old for new, old in zip(net.parameters(), params))
    tensors = [*params, *(param.grad for param in params), *net.buffers()]
    assert {x.device for x in tensors} == {device}
    assert net[1].num_batches_tracked.dtype is ct.int64
    ct.testing.assert_close(net.float().cpu().state_dict(), before, rtol=0, atol=0)


@on_the_plugin
def test_check_op_notices_a_result_on_another_device(device):
    ct.testing.check_op(ct.neg, np.negative, [np.ones(2)], devices=["cpu", device], modes="eager")
    with pytest.raises(AssertionError, match=f"is on cpu, expected {device}"):
        ct.testing.check_op(ct.Tensor.cpu, np.copy, [np.ones(2)], devices=device, modes="eager")
