"""Memory shared with NumPy."""

import gc
import weakref

import numpy as np
import pytest

import cotan as ct

NAMES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("shape", [(), (0, 2), (3,), (2, 3)])
def test_round_trip(name, shape):
    array = (np.arange(np.prod(shape)).reshape(shape) % 3).astype(name)
    array = np.asarray(array)
    tensor = ct.from_numpy(array)
    assert (tensor.dtype, tensor.tolist()) == (getattr(ct, name), array.tolist())
    np.testing.assert_array_equal(tensor.numpy(), array, strict=True)
    assert array.size == 0 or np.shares_memory(tensor.numpy(), array)


def test_writes_show_on_both_sides_of_a_strided_view():
    array = np.zeros((4, 6))
    tensor = ct.from_numpy(array[1::2, ::3].T)
    assert tensor.stride() == (3, 12)
    tensor[1, 0] = 7
    array[3, 0] = 9
    assert array[1, 3] == 7
    assert tensor.tolist() == tensor.numpy().tolist() == [[0, 9], [7, 0]]
    assert ct.as_tensor(array).data_ptr() == array.ctypes.data != ct.tensor(array).data_ptr()


def unaligned(values):
    array = np.zeros(8 * len(values) + 1, np.uint8)[1:].view(np.float64)
    array[:] = values
    return array


def field_of_records(values):
    records = np.zeros(len(values), [("value", "f4"), ("tag", "u1")])
    records["value"] = values
    return records["value"]


@pytest.mark.parametrize(
    "array",
    [
        np.arange(4.0)[::-1],
        np.arange(24).reshape(2, 3, 4)[::-1, :, ::-2],
        np.arange(4).astype(np.dtype("f4").newbyteorder()),
        np.arange(4).astype(np.dtype("i2").newbyteorder())[::-1],
        unaligned([1.5, 2.5]),
        field_of_records([1, 2, 3]),
    ],
)
def test_layouts_that_allow_no_view_give_the_right_values(array):
    for convert in (ct.from_numpy, ct.as_tensor, ct.tensor):
        assert convert(array).tolist() == array.tolist()


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    "write",
    [
        lambda x: x.add_(1),
        lambda x: x.zero_(),
        lambda x: x.__setitem__(0, 5),
        lambda x: x.__setitem__([0], 5),
        lambda x: x[1:].data.normal_(),
        lambda x: ct.neg(x, out=x),
        lambda x: ct.assign(x, x + 1),
    ],
)
def test_a_read_only_array_refuses_writes(write, step):
    array = np.arange(4.0)
    array.flags.writeable = False
    tensor = ct.from_numpy(array[::step])
    with pytest.raises(RuntimeError, match="read-only"):
        write(tensor)
    assert array.tolist() == [0, 1, 2, 3]
    assert not tensor.numpy().flags.writeable


def test_overlapping_tensors_over_one_array():
    array = np.arange(5.0)
    ct.from_numpy(array[1:]).copy_(ct.from_numpy(array[:-1]))
    assert array.tolist() == [0, 0, 1, 2, 3]


def test_a_tensor_keeps_its_array_alive_and_no_longer():
    array = np.arange(3.0)
    alive = weakref.ref(array)
    view = ct.from_numpy(array)[1:]
    del array
    gc.collect()
    assert alive() is not None
    assert view.tolist() == [1, 2]
    del view
    assert alive() is None


def test_an_array_outlives_the_rebinding_of_its_tensor():
    tensor = ct.full((4096,), 3.0)
    array = tensor.numpy()
    tensor.data = ct.zeros(1)
    others = [ct.zeros(4096) for _ in range(4)]
    assert array.sum() == 3 * 4096
    assert all(other.data_ptr() != array.ctypes.data for other in others)


def test_the_array_of_a_tensor_that_requires_grad_is_read_only():
    tensor = ct.ones(2, requires_grad=True)
    with pytest.raises(ValueError, match="read-only"):
        tensor.numpy()[0] = 2
    tensor.detach().numpy()[0] = 2
    assert (tensor * 2).numpy().tolist() == [4, 2]


def test_dtypes_that_one_side_lacks_are_refused():
    with pytest.raises(TypeError, match="bfloat16"):
        ct.ones(2, dtype=ct.bfloat16).numpy()
    for name in ("uint32", "complex64", "object", "U1"):
        with pytest.raises(TypeError, match="no dtype"):
            ct.from_numpy(np.zeros(2, name))
    with pytest.raises(TypeError, match="NumPy array"):
        ct.from_numpy([1.0])


def test_wide_unsigned_arrays_are_converted_by_a_copy():
    assert ct.as_tensor(np.array([2**32 - 1, 7], np.uint32)).tolist() == [2**32 - 1, 7]
    with pytest.raises(ValueError, match="out of range"):
        ct.tensor(np.array([2**63], np.uint64))


def test_the_array_protocol():
    tensor = ct.tensor([1.0, 2.0])
    assert np.shares_memory(np.asarray(tensor), tensor.numpy())
    assert not np.shares_memory(np.array(tensor), tensor.numpy())
    assert np.asarray(tensor, dtype=np.int32).tolist() == [1, 2]
    assert np.array([tensor, tensor]).shape == (2, 2)
    assert np.array([tensor[0], tensor[1]]).tolist() == [1, 2]
    assert np.mean(tensor) == 1.5


def test_operators_between_arrays_and_tensors_keep_the_gradient():
    x, array = ct.tensor([1.0, 2.0], requires_grad=True), np.array([10, 20], np.float32)
    result = array * x + (x - array)
    array[:] = 0
    assert result.tolist() == [1, 22]
    result.sum().backward()
    assert x.grad.tolist() == [11, 21]
    assert (np.eye(2, dtype=np.float32) @ x).tolist() == [1, 2]
