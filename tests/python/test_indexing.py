"""Reads and writes by subscript, against NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import cotan as ct

seeded = settings(max_examples=200, derandomize=True, deadline=None, database=None)


def slices(size):
    ends = st.none() | st.integers(-size - 2, size + 2)
    return st.builds(slice, ends, ends, st.none() | st.integers(1, 3))


@st.composite
def subscripts(draw, shape, advanced):
    """Plain ints go with no array, since NumPy and PyTorch place the axes differently then."""
    index_shape = draw(hnp.array_shapes(min_dims=1, max_dims=2, min_side=0, max_side=3))
    items = []
    for size in shape:
        choices = [slices(size)]
        if size:
            positions = st.integers(-size, size - 1)
            shapes = st.sampled_from([index_shape, index_shape[-1:], (1,)])
            choices.append(
                hnp.arrays(np.int64, shapes, elements=positions) if advanced else positions
            )
        items.append(draw(st.one_of(choices)))
    start = draw(st.integers(0, len(items)))
    stop = draw(st.integers(start, len(items)))
    if stop > start:
        items[start:stop] = [Ellipsis]
    elif draw(st.booleans()):
        del items[start:]
    for _ in range(draw(st.integers(0, 2))):
        items.insert(draw(st.integers(0, len(items))), None)
    return tuple(items)


@st.composite
def masks(draw, shape):
    start = draw(st.integers(0, len(shape)))
    stop = draw(st.integers(start, len(shape)))
    return (
        *(draw(slices(size)) for size in shape[:start]),
        draw(hnp.arrays(bool, shape[start:stop])),
    )


@st.composite
def cases(draw):
    """An array in some order of axes, a key for NumPy, and the same key for Cotan."""
    shape = draw(hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4))
    array = np.arange(np.prod(shape), dtype=np.float64).reshape(shape)
    array = array.transpose(draw(st.permutations(range(len(shape)))))
    shape = array.shape
    key = draw(subscripts(shape, False) | subscripts(shape, True) | masks(shape))
    convert = draw(st.sampled_from([ct.tensor, np.asarray]))
    return array, key, tuple(convert(k) if isinstance(k, np.ndarray) else k for k in key)


@seeded
@given(cases())
def test_reads_and_their_gradients(case):
    array, key, own_key = case
    x = ct.from_numpy(array).requires_grad_()
    picked = x[own_key]
    np.testing.assert_array_equal(picked.numpy(), array[key], strict=True)
    weights = np.arange(1.0, picked.numel() + 1).reshape(picked.shape)
    picked.backward(ct.tensor(weights))
    expected = np.zeros(array.size)
    np.add.at(expected, np.arange(array.size).reshape(array.shape)[key], weights)
    np.testing.assert_array_equal(x.grad.numpy(), expected.reshape(array.shape))


@seeded
@given(cases(), st.booleans())
def test_writes(case, with_number):
    array, key, own_key = case
    # Each value follows from its target, so that it does not matter which of two writes wins.
    values = -1.0 if with_number else np.asarray(-1 - array[key])
    expected = array.copy()
    expected[key] = values
    ct.from_numpy(array)[own_key] = values if with_number else ct.tensor(values)
    np.testing.assert_array_equal(array, expected)


def test_basic_subscripts_give_views():
    x = ct.zeros(3, 3)
    x[1][::2] = 1
    x[ct.tensor(2)][np.int64(1)] = 2
    x[..., None][0, 0] += 3
    x[[0]][0] = 9
    assert x.tolist() == [[3, 0, 0], [1, 0, 1], [0, 2, 0]]


def test_lists_bools_and_other_sequences():
    x = ct.arange(6).view(2, 3)
    assert x[[1, 0], [0, 2]].tolist() == [3, 2]
    assert x[[False, True]].tolist() == [[3, 4, 5]]
    assert x[range(2), (2, 1)].tolist() == [2, 4]
    assert x[np.array([1, 1], np.uint8), 0].tolist() == [3, 3]
    assert x[:, ct.tensor(1) :].tolist() == [[1, 2], [4, 5]]
    assert (x[True].shape, x[False].shape, x[[]].shape) == ((1, 2, 3), (0, 2, 3), (0, 3))
    assert x[[slice(None), 0]].tolist() == [0, 3]


def test_an_int_is_applied_before_the_arrays():
    assert ct.zeros(2, 3, 4)[0, :, [0, 1]].shape == (3, 2)


def test_values_of_a_write_are_converted_and_broadcast():
    x = ct.zeros(2, 2, dtype=ct.int64)
    x[0] = [1, 2]
    x[1, :] = np.array([[3.9]])
    x[x == 2] = 2**60 + 1
    assert x.tolist() == [[1, 2**60 + 1], [3, 3]]


def test_a_write_may_overlap_its_source():
    x = ct.arange(5)
    x[1:] = x[:-1]
    x[[4, 3, 2, 1, 0]] = x
    assert x.tolist() == [3, 2, 1, 0, 0]


@pytest.mark.parametrize(
    "key",
    [3, -4, 2**70, [0, 3], (0, 0), 1.0, "a", [0.5], (..., ...), [True, False], ct.tensor([1.0])],
    ids=repr,
)
def test_a_bad_subscript_changes_nothing(key):
    x = ct.zeros(3)
    with pytest.raises(IndexError):
        x[key]
    with pytest.raises(IndexError):
        x[key] = 1
    assert x.tolist() == [0, 0, 0]


def test_other_mistakes():
    x = ct.zeros(3)
    with pytest.raises(ValueError, match="step"):
        x[::-1]
    with pytest.raises(RuntimeError, match=r"\[2\]"):
        x[:] = ct.ones(2)
    with pytest.raises(TypeError, match="deleted"):
        del x[0]


def test_indices_out_of_range_in_ops():
    table, bad = ct.zeros(2, 3), ct.tensor([0, 3])
    functional = ct.nn.functional
    for call in (
        lambda: functional.embedding(bad, table),
        lambda: table.gather(1, bad[:, None]),
        lambda: functional.cross_entropy(table, bad),
    ):
        with pytest.raises(IndexError):
            call()


@pytest.mark.parametrize(
    "key",
    [
        (0, 1, 5),
        (..., 5),
        (None, 0, slice(None), ct.tensor(5)),
        (0, slice(None), [1, 5]),
        ([0, 1], slice(None), [1, 5]),
        (ct.ones(3, 4, dtype=ct.bool), [5]),
    ],
)
def test_an_error_names_the_axis_of_the_subscripted_tensor(key):
    x = ct.zeros(3, 4, 5)
    message = "index 5 is out of bounds for dimension 2 with size 5"
    with pytest.raises(IndexError, match=message):
        x[key]
    with pytest.raises(IndexError, match=message):
        x[key] = 1


@pytest.mark.parametrize("method", ["scatter_", "scatter_add_", "index_add_"])
def test_scattering_in_place_copies_nothing(method):
    x = ct.zeros(1 << 20)
    write = getattr(x, method)
    ct.empty_cache()
    before = ct.memory_reserved()
    with pytest.raises(IndexError, match=f"^{method[:-1]}"):
        write(0, ct.tensor([1, len(x)]), ct.tensor([5.0, 6.0]))
    write(0, ct.tensor([2, 0]), ct.tensor([5.0, 6.0]))
    assert ct.memory_reserved() - before < x.nbytes // 2
    assert x[:4].tolist() == [6, 0, 5, 0]


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("dtype", ["float32", "int64", "uint8"])
def test_a_gather_with_more_indices_than_the_cache_holds(dim, dtype):
    random = np.random.default_rng(0)
    table, index = random.integers(256, size=(500, 500)), random.integers(500, size=(490, 301))
    expected = np.take_along_axis(table[:, :301] if dim == 0 else table[:490], index, dim)
    x = ct.tensor(table.astype(dtype))
    np.testing.assert_array_equal(x.gather(dim, ct.tensor(index)).numpy(), expected)
    for bad in (-1, 500, 2**62):
        index[-1, -1] = bad
        with pytest.raises(IndexError, match=f"index {bad} is out of bounds"):
            x.gather(dim, ct.tensor(index))
