"""DLPack with NumPy, and against the structures of its specification."""

import ctypes
import gc
import weakref

import numpy as np
import pytest

import cotan as ct
from cotan.utils.dlpack import from_dlpack, to_dlpack

DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]


class Versioned(ctypes.Structure):
    """DLManagedTensorVersioned, with its DLTensor spread out."""

    _fields_ = (
        *((name, ctypes.c_uint32) for name in ("major", "minor")),
        *((name, ctypes.c_void_p) for name in ("context", "deleter")),
        ("flags", ctypes.c_uint64),
        ("data", ctypes.c_void_p),
        *((name, ctypes.c_int32) for name in ("device_type", "device_id", "ndim")),
        *((name, ctypes.c_uint8) for name in ("code", "bits")),
        ("lanes", ctypes.c_uint16),
        *((name, ctypes.POINTER(ctypes.c_int64)) for name in ("shape", "strides")),
        ("byte_offset", ctypes.c_uint64),
    )


def opened(array, **options):
    capsule = array.__dlpack__(max_version=(1, 0), **options)
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return capsule, Versioned.from_address(get_pointer(capsule, b"dltensor_versioned"))


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize("dtype", DTYPES)
def test_memory_is_shared_both_ways(dtype):
    array = (np.arange(24) % 3).astype(dtype).reshape(4, 6)[1:, ::2].T
    tensor = ct.from_dlpack(array)
    assert (tensor.dtype.name, tensor.stride()) == (dtype, (2, 6))
    assert (tensor.data_ptr(), tensor.tolist()) == (array.ctypes.data, array.tolist())
    back = np.from_dlpack(tensor)
    assert (back.dtype, back.strides) == (array.dtype, array.strides)
    back[0, 0] = 1
    assert tensor[0, 0].item() == array[0, 0] == 1


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (1, 1)])
def test_small_shapes(shape):
    assert np.from_dlpack(ct.from_dlpack(np.ones(shape))).tolist() == np.ones(shape).tolist()


def test_what_allows_no_view_is_copied():
    assert ct.from_dlpack(np.arange(4.0)[::-1]).tolist() == [3, 2, 1, 0]
    unaligned = np.frombuffer(bytearray(97), np.float64, offset=1).reshape(3, 4)
    unaligned[:] = np.arange(12).reshape(3, 4)
    for array in np.arange(24).reshape(2, 3, 4)[::-1, :, ::-2], unaligned.T, unaligned[::-1, 1:]:
        assert ct.from_dlpack(array).tolist() == array.tolist()
        with pytest.raises(BufferError, match="copy=False"):
            ct.from_dlpack(array, copy=False)


@pytest.mark.parametrize("step", [1, -1])
def test_read_only_memory_stays_so(step):
    array = read_only(np.arange(4.0))[::step]
    tensor = ct.from_dlpack(array)
    with pytest.raises(RuntimeError, match="read-only"):
        tensor.add_(1)
    assert not np.from_dlpack(tensor).flags.writeable
    with pytest.raises(BufferError, match="read-only"):
        tensor.__dlpack__()
    assert ct.from_dlpack(array, copy=True).zero_().tolist() == [0] * 4
    assert array.tolist() == [0, 1, 2, 3][::step]


def test_the_fields_of_an_export():
    tensor = ct.ones(3, 4, dtype=ct.bfloat16)[1:].t()
    _capsule, found = opened(tensor)
    assert (found.major, found.flags, found.device_type, found.device_id) == (1, 0, 1, 0)
    assert (found.code, found.bits, found.lanes, found.ndim) == (4, 16, 1, 2)
    assert (found.shape[:2], found.strides[:2]) == ([4, 2], [1, 4])
    assert found.data + found.byte_offset == tensor.data_ptr()
    _capsule, copied = opened(tensor, copy=True)
    assert copied.flags == 2
    assert copied.data != tensor.data_ptr()
    assert tensor.__dlpack_device__() == (1, 0)
    assert '"dltensor"' in repr(tensor.__dlpack__(max_version=(0, 8)))


def test_a_byte_offset_and_absent_strides():
    capsule, fields = opened(np.arange(9.0).reshape(3, 3))
    fields.byte_offset, fields.strides, fields.shape[0] = 16, None, 2
    assert from_dlpack(capsule).tolist() == [[2, 3, 4], [5, 6, 7]]


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("major", 2, "version 2"),
        ("device_type", 2, "CPU"),
        ("code", 5, "no dtype"),
        ("lanes", 4, "no dtype"),
        ("data", None, "no memory"),
    ],
)
def test_a_refused_capsule_is_left_to_its_maker(field, value, message):
    array = np.ones(2)
    alive, (capsule, fields) = weakref.ref(array), opened(array)
    setattr(fields, field, value)
    with pytest.raises(BufferError, match=message):
        from_dlpack(capsule)
    del array, capsule
    assert alive() is None


def test_memory_lasts_as_long_as_its_last_user():
    array = np.arange(3.0)
    alive, view = weakref.ref(array), ct.from_dlpack(array)[1:]
    unused, back = to_dlpack(view), np.from_dlpack(view)
    del array, view, unused
    gc.collect()
    assert alive() is not None
    assert back.tolist() == [1, 2]
    del back
    assert alive() is None


def test_capsules_and_producers_from_before_version_1():
    class Old:
        def __dlpack__(self, stream=None):
            return np.arange(2).__dlpack__()

    assert from_dlpack(Old()).tolist() == [0, 1]
    capsule = to_dlpack(ct.ones(1, dtype=ct.bfloat16))
    assert from_dlpack(capsule).dtype is ct.bfloat16
    with pytest.raises(RuntimeError, match="only once"):
        from_dlpack(capsule)


def test_bad_arguments():
    with pytest.raises(TypeError, match="__dlpack__"):
        from_dlpack([1])
    with pytest.raises(NotImplementedError, match="mps"):
        from_dlpack(np.ones(1), device="mps")
    with pytest.raises(BufferError, match="detach"):
        np.from_dlpack(ct.ones(1, requires_grad=True))
    for options in {"stream": 1}, {"dl_device": (2, 0)}:
        with pytest.raises(BufferError):
            ct.ones(1).__dlpack__(**options)
