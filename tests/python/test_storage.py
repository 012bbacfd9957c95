"""The memory behind tensors: storages, other dtypes, resizing and sharing with other processes."""

import multiprocessing
import operator

import numpy as np
import pytest

import cotan as ct


def test_views_have_one_storage():
    x = ct.arange(6.0)
    assert x[4:].untyped_storage().data_ptr() == x.storage().data_ptr() == x.data_ptr()
    assert x.clone().untyped_storage().data_ptr() != x.data_ptr()
    assert (len(x[4:].storage()), x[4:].untyped_storage().nbytes()) == (6, 24)
    assert x[4:].storage().tolist() == x.tolist()
    assert (x.is_set_to(x.detach()), x.is_set_to(x[:3])) == (True, False)


def test_a_view_in_another_dtype():
    array = np.arange(8, dtype=np.float32).reshape(2, 4)
    x = ct.tensor(array)
    for dtype in ("int32", "uint8", "float64"):
        assert x[:, 2:].view(ct.dtype(dtype)).tolist() == array[:, 2:].view(dtype).tolist()
    x.view(dtype=ct.int32).zero_()
    assert not x.any()
    with pytest.raises(ct.ShapeError, match="last dimension"):
        x.t().view(ct.int16)
    with pytest.raises(ValueError, match="0 or 1"):
        ct.tensor([2], dtype=ct.uint8).view(ct.bool)


def test_resizing_keeps_the_elements_in_the_order_of_memory():
    x = ct.arange(6).view(2, 3)
    assert x.resize_(2, 2).tolist() == [[0, 1], [2, 3]]
    assert x.resize_as_(ct.empty(8))[:6].tolist() == [0, 1, 2, 3, 4, 5]
    assert ct.arange(4)[2:].resize_([3])[:2].tolist() == [2, 3]
    with pytest.raises(RuntimeError, match="requires grad"):
        ct.ones(2, requires_grad=True).resize_(3)
    with pytest.raises(ct.ShapeError, match="negative"):
        x.resize_(-1)


def test_set_():
    source, x = ct.arange(6.0), ct.empty(0)
    assert x.set_(source[2:]).is_set_to(source[2:])
    assert x.set_(source.untyped_storage(), 1, (2, 2), (1, 3)).tolist() == [[1, 4], [2, 5]]
    assert x.set_(source.storage(), 2, (2, 2)).tolist() == [[2, 3], [4, 5]]
    assert x.set_().shape == (0,)
    with pytest.raises(ct.DTypeError, match="int64"):
        x.set_(source.long())
    with pytest.raises(ct.ShapeError):
        x.set_(source, 5, (2,), (1,))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_another_process_writes_shared_memory_and_no_other(method):
    shared, private = ct.nn.Parameter(ct.arange(4.0)).share_memory_(), ct.arange(4.0)
    for target in (shared.detach(), private):
        process = multiprocessing.get_context(method).Process(
            target=operator.setitem, args=(target[1:], 0, 9.0)
        )
        process.start()
        process.join(60)
        assert process.exitcode == 0
    assert (shared.tolist(), shared.is_shared()) == ([0, 9, 2, 3], True)
    assert (private.tolist(), private.is_shared()) == ([0, 1, 2, 3], False)


@pytest.mark.parametrize("shared", [False, True])
def test_a_file_is_mapped_and_its_parts_are_read_as_any_dtype(tmp_path, shared):
    path = tmp_path / "bytes"
    path.write_bytes(b"abc" + np.array([1.5, -2]).tobytes())
    storage = ct.UntypedStorage.from_file(path, shared, 19).untyped()
    assert (len(storage), storage[1]) == (19, ord("b"))
    assert ct.asarray(storage[3:], dtype=ct.uint8).view(ct.float64).tolist() == [1.5, -2]
    ct.asarray(storage[:2], dtype=ct.uint8).fill_(ord("z"))
    assert storage[0] == ord("z") and path.read_bytes()[:3] == (b"zzc" if shared else b"abc")
    assert len(ct.UntypedStorage.from_file(path)) == 0
    with pytest.raises(ValueError, match="has 19"):
        ct.UntypedStorage.from_file(path, shared, 20)
