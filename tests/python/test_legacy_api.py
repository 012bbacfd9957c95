"""PyTorch's early spellings, and what programs ask of a tensor in passing."""

import numpy as np
import pytest

import cotan as ct
from cotan.autograd import Variable

TYPES = {
    ct.BoolTensor: ct.bool,
    ct.ByteTensor: ct.uint8,
    ct.CharTensor: ct.int8,
    ct.ShortTensor: ct.int16,
    ct.IntTensor: ct.int32,
    ct.LongTensor: ct.int64,
    ct.HalfTensor: ct.float16,
    ct.BFloat16Tensor: ct.bfloat16,
    ct.FloatTensor: ct.float32,
    ct.DoubleTensor: ct.float64,
}


@pytest.mark.parametrize(("cls", "dtype"), TYPES.items())
def test_a_class_per_dtype(cls, dtype):
    for make in cls, ct.empty(1, dtype=dtype).new:
        shapes = [
            make(*args).shape for args in [(), (2,), (2, 3), (ct.Size([2, 3]),), ([1, 0, 1],)]
        ]
        assert shapes == [(0,), (2,), (2, 3), (2, 3), (3,)]
        x = make(np.array([[1.0, 0.0]]))
        assert (type(x), x.dtype, x.tolist()) == (ct.Tensor, dtype, [[1, 0]])
    assert [other for other in TYPES if isinstance(x, other)] == [cls]
    assert ct.ones(1).type(cls).dtype == ct.ones(1).type(f"torch.{cls.__name__}").dtype == dtype
    assert x.type() == ct.typename(x) == f"cotan.{cls.__name__}"


def test_legacy_types_refuse_what_they_cannot_give():
    with pytest.raises(TypeError, match="int64, not float32"):
        ct.FloatTensor(ct.arange(2))
    with pytest.raises(NotImplementedError, match="mps"):
        ct.ones(1).type("torch.mps.FloatTensor")


def test_the_default_tensor_type():
    ct.set_default_tensor_type(ct.DoubleTensor)
    try:
        assert ct.Tensor([1]).dtype == ct.arange(2).type(ct.Tensor).dtype == ct.float64
    finally:
        ct.set_default_tensor_type("torch.FloatTensor")
    assert ct.get_default_dtype() == ct.float32


def test_a_variable_is_a_leaf_over_the_same_memory():
    x = ct.ones(2, requires_grad=True) * 2
    v = Variable(x, requires_grad=True)
    (v * v).sum().backward()
    assert (v.is_leaf, v.grad.tolist(), v.data_ptr()) == (True, [4, 4], x.data_ptr())
    assert not Variable(x).requires_grad
    assert isinstance(x, Variable)
    assert not isinstance([x], Variable)


def test_a_gradient_can_be_assigned_by_its_private_name():
    x = ct.nn.Parameter(ct.ones(2))
    x._grad = ct.full((2,), 3.0)
    assert x.grad.tolist() == x._grad.tolist() == [3, 3]


def test_sizes_by_keyword_and_resize():
    assert ct.Tensor(size=(2, 3)).resize(3, 2).resize_as(ct.LongTensor(size=[6])).shape == (6,)


def test_legacy_constructors_compile():
    step = ct.compile(lambda x: Variable(x) * ct.FloatTensor([1, 2]) + x.new(2).fill_(1))
    assert [step(ct.full((2,), n)).tolist() for n in (2.0, 3.0)] == [[3, 5], [4, 7]]


def test_a_real_tensor_is_its_own_real_part_and_conjugate():
    x = ct.arange(6.0).view(2, 3)
    assert all(y is x for y in (x.real, ct.real(x), x.conj(), x.resolve_conj(), x.resolve_neg()))
    assert x.H.tolist() == x.mH.tolist() == x.adjoint().tolist() == [[0, 3], [1, 4], [2, 5]]
    assert x.isreal().tolist() == [[True] * 3] * 2
    with pytest.raises(RuntimeError, match="imaginary"):
        ct.imag(x)


def test_questions_about_a_tensor():
    x = ct.ones(2, requires_grad=True) * 1
    assert not any([x.is_sparse, x.is_nested, x.is_meta, x.is_pinned(), x.is_shared(), x.is_conj()])
    assert (x.get_device(), x.is_signed(), x.byte().is_signed()) == (-1, True, False)
    assert (x.is_same_size(x[None]), x[0].is_nonzero(), x.retains_grad) == (False, True, False)
    x.retain_grad()
    assert x.retains_grad


def test_can_cast():
    kinds = [ct.bool, ct.int64, ct.uint8, ct.float64, ct.float16]
    counts = [sum(ct.can_cast(source, target) for target in kinds) for source in kinds]
    assert counts == [5, 4, 4, 2, 2]


def test_the_default_device_is_the_cpu():
    with ct.device("cpu") as chosen:
        assert ct.ones(1).device == chosen == ct.get_default_device()
    with pytest.raises(NotImplementedError, match="meta"), ct.device("meta"):
        pass
    assert ct.device(1) == ct.device("cuda:1")


def test_conversions_take_a_memory_format():
    x = ct.ones(2, 3, 4, 5, 6)
    assert x.double(memory_format=ct.channels_last_3d).stride() == (360, 1, 90, 18, 3)
    assert x[0].float(memory_format=ct.channels_last).stride() == (120, 1, 24, 4)


def test_asarray_copies_as_asked():
    array = np.arange(3.0)
    shared, copied = ct.asarray(array), ct.asarray(array, copy=True)
    array[0] = 7
    assert (shared.tolist(), copied.tolist()) == ([7, 1, 2], [0, 1, 2])
    with pytest.raises(ValueError, match="needs a copy"):
        ct.asarray(array, dtype=ct.float32, copy=False)


def test_frombuffer():
    data = bytearray(np.arange(4, dtype=np.int16).tobytes())
    ct.frombuffer(data, dtype=ct.int16, count=2, offset=2).add_(10)
    assert np.frombuffer(data, np.int16).tolist() == [0, 11, 12, 3]
    assert ct.frombuffer(b"\0" + data, dtype=ct.int16, offset=1).tolist() == [0, 11, 12, 3]
    with pytest.raises(ValueError, match="8 bytes"):
        ct.frombuffer(data, dtype=ct.int16, count=5)


def test_numpy_functions_give_tensors_unless_history_would_be_lost():
    x = ct.tensor([4.0, 9.0])
    assert (type(np.sqrt(x)), np.sqrt(x).tolist()) == (ct.Tensor, [2, 3])
    assert np.sqrt(x[0]).item() == 2
    assert type(np.sqrt(x.requires_grad_())) is np.ndarray


def test_writes_of_whole_tensors():
    x = ct.arange(4).view(2, 2)
    assert ct.fill(x, 7).tolist() == [[7, 7], [7, 7]]
    assert x.t().apply_(lambda n: n * n).fill_diagonal_(5).tolist() == [[5, 4], [1, 5]]
    assert ct.index_put_(x, [ct.tensor([1])], ct.tensor(8)).tolist() == [[5, 1], [8, 8]]
    assert ct.zero_(x).tolist() == [[0, 0], [0, 0]]


def test_subclasses():
    class Tagged(ct.Tensor):
        pass

    class Overriding(ct.Tensor):
        __torch_function__ = classmethod(lambda *args: None)

    x = ct.ones(2, requires_grad=True)
    tagged = (x * 3).as_subclass(Tagged)
    tagged.sum().backward()
    assert (type(tagged), x.grad.tolist()) == (Tagged, [3, 3])
    with pytest.raises(NotImplementedError, match="__torch_function__"):
        x.as_subclass(Overriding)
