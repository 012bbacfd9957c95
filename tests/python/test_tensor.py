"""Making tensors, reading them, and Tensor as a Python object."""

import copy
import gc
import math
import operator
import pickle
import weakref

import numpy as np
import pytest

import cotan as ct

DTYPES = [ct.bool, ct.uint8, ct.int8, ct.int16, ct.int32, ct.int64]
DTYPES += [ct.float16, ct.bfloat16, ct.float32, ct.float64]


class Tagged(ct.Tensor):
    pass


@pytest.mark.parametrize(
    ("data", "dtype", "shape"),
    [
        (True, ct.bool, ()),
        (3, ct.int64, ()),
        (0.5, ct.float32, ()),
        ([], ct.float32, (0,)),
        ([[], []], ct.float32, (2, 0)),
        ([True, 2], ct.int64, (2,)),
        ([[1, 2], (3, 4.5)], ct.float32, (2, 2)),
        (range(3), ct.int64, (3,)),
        ([np.float64(1), 2], ct.float64, (2,)),
        (np.int16(4), ct.int16, ()),
        ([np.ones(3, np.int8), np.zeros(3, np.uint8)], ct.int16, (2, 3)),
        (np.arange(3, dtype=np.uint16), ct.int32, (3,)),
    ],
)
def test_tensor_infers_dtype_and_shape(data, dtype, shape):
    made = ct.tensor(data)
    assert (made.dtype, made.shape) == (dtype, shape)
    assert made.tolist() == np.array(data).tolist()


def test_tensors_in_a_list_stand_for_their_element():
    assert ct.tensor([ct.tensor(1.5), ct.tensor([2.0])]).tolist() == [1.5, 2]
    with pytest.raises(ValueError, match="stack"):
        ct.tensor([ct.ones(2), ct.ones(2)])


@pytest.mark.parametrize("data", [[[1, 2], [3]], [1, [2]], [[1], 2], [[], [1]], [np.ones(2), 1]])
def test_ragged_data_is_refused(data):
    with pytest.raises(ValueError, match="ragged"):
        ct.tensor(data)


@pytest.mark.parametrize(
    ("value", "dtype"), [(2**63, None), (256, ct.uint8), (-129, ct.int8), (math.nan, ct.int32)]
)
def test_values_out_of_range_are_refused(value, dtype):
    with pytest.raises(ValueError, match="out of range"):
        ct.tensor([value], dtype=dtype)


@pytest.mark.parametrize("data", ["12", [None], {1: 2}, [1j], np.ones(2, np.complex64)])
def test_other_data_is_refused(data):
    with pytest.raises(TypeError):
        ct.tensor(data)


def test_a_list_that_holds_itself_is_refused():
    endless = []
    endless.append(endless)
    with pytest.raises(ValueError, match="more than 16 axes"):
        ct.tensor(endless)


def test_large_integers_stay_exact():
    values = [2**63 - 1, -(2**63), 2**53 + 1]
    assert ct.tensor(values).tolist() == values
    assert (ct.tensor(2**62) + 1).item() == 2**62 + 1
    assert ct.tensor(10**30, dtype=ct.float64).item() == 1e30


def test_tensor_copies_and_as_tensor_shares():
    source = ct.ones(2, requires_grad=True)
    copied = ct.tensor(source)
    copied += 1
    assert source.tolist() == [1, 1]
    assert not copied.requires_grad
    assert ct.as_tensor(source) is source
    assert ct.as_tensor(source, dtype=ct.float64).requires_grad


def test_the_class_makes_default_floats():
    assert ct.Tensor([1, 2]).dtype is ct.float32
    assert ct.Tensor(np.arange(2.0)).tolist() == [0, 1]
    assert ct.Tensor(2, 3).shape == ct.Tensor(ct.Size([2, 3])).shape == (2, 3)
    assert ct.Tensor().shape == (0,)
    assert type(Tagged([1.0])) is Tagged


def test_factories():
    assert ct.arange(3).tolist() == [0, 1, 2]
    assert ct.arange(1, 2, 0.25).tolist() == [1, 1.25, 1.5, 1.75]
    assert ct.arange(end=2, dtype=float).dtype is ct.float64
    assert ct.arange(5, step=2).tolist() == [0, 2, 4]
    source = ct.zeros(2, dtype=ct.int16)
    made = [source.new_zeros(1, 2), source.new_ones((1, 2)), source.new_full((1, 2), 7)]
    assert [tensor.tolist() for tensor in made] == [[[0, 0]], [[1, 1]], [[7, 7]]]
    assert {tensor.dtype for tensor in [*made, source.new_tensor([1])]} == {ct.int16}
    assert source.new_empty(3, dtype=ct.float32, requires_grad=True).requires_grad


def test_impossible_sizes_are_errors():
    with pytest.raises(RuntimeError, match="empty"):
        ct.empty(2**32, 2**32)
    with pytest.raises(MemoryError, match="empty"):
        ct.empty(2**28, 2**28)
    with pytest.raises(ValueError, match="zeros"):
        ct.zeros(-1)


def test_more_than_two_billion_elements():
    wide = ct.ones(1, dtype=ct.uint8).expand(2**31 + 5)
    assert wide.numel() == len(wide) == 2**31 + 5
    assert wide[2**31 + 1 :].tolist() == [1] * 4


def test_layout_queries():
    x = ct.zeros(2, 3, 4)[:, 1:]
    assert (x.shape, x.stride(), x.storage_offset()) == ((2, 2, 4), (12, 4, 1), 4)
    assert (x.size(-1), x.size(dim=0), x.size(axis=1), x.stride(0)) == (4, 2, 2, 12)
    assert (x.dim(), x.ndim, x.numel(), ct.numel(x), len(x), x.nbytes) == (3, 3, 16, 16, 2, 64)
    assert not x.is_contiguous()
    assert x.contiguous().is_contiguous()
    assert (x.T.shape, x.mT.shape) == ((4, 2, 2), (2, 4, 2))
    assert x.device == ct.device("cpu")
    with pytest.raises(IndexError, match="size"):
        x.size(3)


def test_size_is_a_tuple_that_stays_a_size():
    shape = ct.zeros(2, 3, 4).shape
    assert shape == (2, 3, 4)
    assert {shape: 1}[2, 3, 4] == 1
    assert (shape[1], shape[1:].numel(), (shape[:1] + (5,)).numel()) == (3, 12, 10)  # noqa: RUF005
    assert repr(pickle.loads(pickle.dumps(shape))) == "cotan.Size([2, 3, 4])"


def test_channels_last():
    x = ct.arange(24.0).view(1, 2, 3, 4)
    last = x.contiguous(memory_format=ct.channels_last)
    assert last.stride()[1:] == (1, 8, 2)
    assert ct.equal(last, x)
    assert last.is_contiguous(memory_format=ct.channels_last)
    assert not ct.zeros_like(last).is_contiguous()
    assert ct.zeros_like(last, memory_format=ct.contiguous_format).is_contiguous()


def test_conversions():
    x = ct.tensor([1.75, -2.0])
    assert x.to(ct.float32) is x.to("cpu") is x.float() is x.cpu() is x
    assert x.to(ct.float32, copy=True).data_ptr() != x.data_ptr()
    assert x.to("cpu", ct.int8).tolist() == x.long().tolist() == [1, -2]
    assert x.to(x.double()).dtype is x.type_as(x.double()).dtype is ct.float64
    assert x.type() == "cotan.FloatTensor"
    assert x.type("torch.LongTensor").dtype is x.type(ct.long).dtype is ct.int64
    methods = "bool byte char short int long half bfloat16 float double"
    assert [getattr(x, name)().dtype for name in methods.split()] == DTYPES


def test_python_numbers():
    assert (int(ct.tensor([-2.7])), float(ct.tensor(3)), bool(ct.tensor([0.0]))) == (-2, 3.0, False)
    assert ct.tensor(True).item() is True
    assert "abc"[ct.tensor(1)] == "b"
    assert f"{ct.tensor(0.25):.1e} {ct.tensor(2)} {ct.tensor([2])}" == "2.5e-01 2 tensor([2])"
    for convert in (bool, int, float, ct.Tensor.item):
        with pytest.raises(RuntimeError, match=r"\[2\]"):
            convert(ct.ones(2))
    with pytest.raises(TypeError):
        operator.index(ct.tensor(1.0))


def test_iteration():
    x = ct.arange(4).view(2, 2)
    assert [row.tolist() for row in x] == [[0, 1], [2, 3]]
    assert reversed(x).tolist() == [[2, 3], [0, 1]]
    assert 3 in x
    assert 4 not in x
    assert list(ct.zeros(0, 2)) == []
    for protocol in (iter, len):
        with pytest.raises(TypeError, match="rank 0"):
            protocol(ct.tensor(1))


ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]
BITS = ["and_", "or_", "xor", "lshift", "rshift"]


@pytest.mark.parametrize("name", [*ARITHMETIC, *BITS, "lt", "le", "eq", "ne", "gt", "ge"])
def test_binary_operators(name):
    apply = getattr(operator, name)
    a, b = np.array([4, 1, 2]), np.array([1, 4, 2])
    for left, right in [(a, b), (a, 2), (2, b), (a, np.int64(2)), (np.int64(2), b)]:
        wrapped = [ct.tensor(v) if isinstance(v, np.ndarray) else v for v in (left, right)]
        assert apply(*wrapped).tolist() == apply(left, right).tolist()


@pytest.mark.parametrize("name", ARITHMETIC + BITS)
def test_in_place_operators(name):
    apply = getattr(operator, "i" + name.rstrip("_"))
    expected = np.array([5, 3], dtype=np.int64 if name in BITS else np.float32)
    x = ct.tensor(expected)
    assert apply(x, 2) is x
    assert x.tolist() == apply(expected, 2).tolist()


def test_other_operators():
    x = ct.tensor([[1, -2], [3, 4]])
    assert ((-x)[0].tolist(), abs(x)[0].tolist(), (~x)[0].tolist()) == ([-1, 2], [1, 2], [-2, 1])
    assert (x @ x).tolist() == [[-5, -10], [15, 10]]
    assert operator.eq(x, None) is False
    with pytest.raises(TypeError, match="unsupported operand"):
        x + "1"
    with pytest.raises(ZeroDivisionError):
        x // 0
    with pytest.raises(TypeError, match="can't be cast"):
        x /= 2


def test_numbers_do_not_widen():
    half = ct.ones(2, dtype=ct.float16)
    assert (half * 2.5).dtype is (np.float64(2) * half).dtype is ct.float16
    assert (ct.ones(2, dtype=ct.int8) + 1).dtype is ct.int8
    assert ct.result_type(ct.ones(2, dtype=ct.int8), 0.5) is ct.float32
    assert ct.promote_types(ct.uint8, ct.int8) is ct.int16
    assert ct.add(1.5, 2).dtype is ct.float32


@pytest.mark.parametrize("name", ["float16", "float32", "float64"])
def test_finfo(name):
    ours, theirs = ct.finfo(getattr(ct, name)), np.finfo(name)
    for field in ("bits", "eps", "max", "min", "tiny"):
        assert getattr(ours, field) == getattr(theirs, field)
    assert theirs.dtype.type(ours.resolution) == theirs.resolution


@pytest.mark.parametrize("name", ["uint8", "int8", "int16", "int32", "int64"])
def test_iinfo(name):
    ours, theirs = ct.iinfo(getattr(ct, name)), np.iinfo(name)
    assert (ours.min, ours.max, ours.bits) == (theirs.min, theirs.max, theirs.bits)


def test_default_dtype():
    ct.set_default_dtype(ct.float64)
    try:
        assert ct.tensor(0.1).item() == 0.1
        assert ct.zeros(1).dtype is (ct.tensor(1) / 2).dtype is ct.get_default_dtype() is ct.float64
    finally:
        ct.set_default_dtype(ct.float32)
    with pytest.raises(TypeError):
        ct.set_default_dtype(ct.int32)


def test_whole_tensor_writes():
    x = ct.empty(2, 2)
    assert x.fill_(3).tolist() == [[3, 3], [3, 3]]
    assert x.copy_(ct.tensor([1, 2])).tolist() == [[1, 2], [1, 2]]
    assert x.zero_() is x
    assert x.tolist() == [[0, 0], [0, 0]]
    assert ct.empty(1, dtype=ct.int64).fill_(2**62 + 1).item() == 2**62 + 1
    with pytest.raises(ValueError, match="fill_"):
        x.fill_(ct.ones(2))


def test_data_can_be_replaced():
    weight = ct.ones(2, requires_grad=True)
    weight.data.mul_(3)
    assert weight.tolist() == [3, 3]
    weight.data = ct.tensor([1.0, 2, 3], dtype=ct.float64)
    (weight * weight).sum().backward()
    assert weight.grad.tolist() == [2, 4, 6]


def test_a_tensor_has_one_object():
    x = ct.ones(2, requires_grad=True)
    x.grad = grad = ct.zeros(2)
    assert x.grad is grad
    assert x.contiguous() is x
    assert len({x, x, ct.ones(2)}) == 2


@pytest.mark.parametrize("cls", [ct.Tensor, Tagged])
def test_cycles_through_attributes_are_collected(cls):
    x = cls([1.0])
    x.itself = x
    alive = weakref.ref(x)
    del x
    gc.collect()
    assert alive() is None


def test_a_finalizer_may_fetch_the_dying_tensor():
    x, seen = ct.ones(1, requires_grad=True), []
    x.grad = grad = Tagged([5.0])
    watcher = weakref.ref(grad, lambda _: seen.append(x.grad))
    del grad
    assert watcher() is None
    assert seen[0] is x.grad
    assert seen[0].tolist() == [5]


def test_make_subclass_shares_memory_and_no_history():
    data = ct.ones(2, requires_grad=True) * 2
    made = ct.Tensor._make_subclass(Tagged, data, True)
    assert (type(made), made.is_leaf, made.data_ptr()) == (Tagged, True, data.data_ptr())
    assert type(made + 1) is ct.Tensor


def test_deepcopy_keeps_sharing_gradients_and_attributes():
    base = ct.arange(6.0)
    leaf = ct.Tensor._make_subclass(Tagged, ct.ones(2), True)
    leaf.grad, leaf.notes = ct.full((2,), 4.0), ["a"]
    base_copy, view_copy, leaf_copy = copy.deepcopy([base, base[2::2], leaf])
    view_copy.zero_()
    assert (base_copy.tolist(), base.tolist()) == ([0, 1, 0, 3, 0, 5], [0, 1, 2, 3, 4, 5])
    assert (type(leaf_copy), leaf_copy.requires_grad, leaf_copy.notes) == (Tagged, True, ["a"])
    assert leaf_copy.grad.tolist() == [4, 4]
    assert copy.copy(base).data_ptr() == base.data_ptr()
    with pytest.raises(RuntimeError, match="leaf"):
        copy.deepcopy(leaf * 2)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_pickling(dtype, shape):
    x = ct.arange(math.prod(shape)).to(dtype).view(shape).T
    x.note = "kept"
    back = pickle.loads(pickle.dumps(x))
    assert (back.dtype, back.shape, back.tolist(), back.note) == (
        dtype,
        x.shape,
        x.tolist(),
        "kept",
    )


def test_constants_and_results_pickle():
    for value in (ct.bfloat16, ct.device("cpu"), ct.strided, ct.add, ct.max):
        assert pickle.loads(pickle.dumps(value)) == value
    assert pickle.loads(pickle.dumps(ct.tensor([1, 5]).max(0))).indices.item() == 1
