"""Sparse tensors in coordinate form."""

import copy
import io
import pickle

import numpy as np
import pytest

import cotan as ct
from cotan import nn

INDICES = [[1, 0, 1, 0], [2, 1, 2, 0]]
DENSE = [[0, 2, 0], [0, 0, 4]]


def example():
    return ct.sparse_coo_tensor(INDICES, [1.0, 2.0, 3.0, 0.0])


def test_entries_are_sorted_and_summed_and_listed_zeros_stay():
    made = example()
    assert made.is_sparse and made.layout is ct.sparse_coo and made.coalesce().is_coalesced()
    assert made.indices().tolist() == [[0, 0, 1], [0, 1, 2]]
    assert made.values().tolist() == [0, 2, 4] and made._nnz() == 3
    assert made.to_dense().tolist() == DENSE and not made.to_dense().is_sparse
    for converted in made.double(), made.to("cpu", ct.int64), copy.deepcopy(made):
        assert converted.values().tolist() == [0, 2, 4]
    made += ct.tensor([[0, 0, 0], [5, 0, 0]])
    assert made.values().tolist() == [0, 2, 5, 4]


def test_a_dense_tensor_lists_its_elements_or_its_rows():
    dense = ct.tensor([[0, 0], [3, 0], [0, 4]])
    assert dense.to_sparse().indices().tolist() == [[1, 2], [0, 1]]
    rows = dense.to_sparse(1)
    assert (rows.sparse_dim(), rows.dense_dim()) == (1, 1)
    assert rows.indices().tolist() == [[1, 2]] and rows.values().tolist() == [[3, 0], [0, 4]]
    assert ct.zeros(2, 3).to_sparse().indices().shape == (2, 0)


def test_numpy_edges_make_an_adjacency_matrix():
    edges = np.array([[0, 1], [2, 0]], np.int32)
    adjacency = ct.sparse_coo_tensor(edges.T, ct.ones(2), (3, 3), dtype=ct.int64)
    assert (ct.eye(3) + adjacency).tolist() == [[1, 1, 0], [0, 1, 0], [1, 0, 1]]
    assert ct.sparse.sum(adjacency, 0).to_dense().tolist() == [1, 1, 0]


@pytest.mark.parametrize("wrap", [lambda f: f, ct.compile])
def test_gradients_reach_the_values_and_the_dense_factor(wrap):
    values, x = ct.tensor([1.0, 2.0, 3.0, 0.0], requires_grad=True), ct.tensor([[1.0], [10], [100]])

    def product(values, x):
        return ct.spmm(ct.sparse.FloatTensor(ct.tensor(INDICES), values, (2, 3)), x)

    result = wrap(product)(values, x.requires_grad_())
    result.sum().backward()
    assert result.tolist() == [[20], [400]]
    assert values.grad.tolist() == [100, 10, 100, 1] and x.grad.tolist() == [[0], [2], [4]]
    assert wrap(ct.sparse.addmm)(x[:2], example(), x, alpha=2).tolist() == [[41], [810]]


@pytest.mark.parametrize("width", [1, 40])
def test_a_product_follows_writes_whether_it_visits_the_entries_or_everything(width):
    generator = np.random.default_rng(0)
    matrix = generator.normal(size=(9, 7)) * (generator.random((9, 7)) < 0.2)
    right = generator.normal(size=(7, width))
    sparse = ct.tensor(matrix).to_sparse()
    for _ in range(2):
        np.testing.assert_allclose(ct.spmm(sparse, ct.tensor(right)), matrix @ right, atol=1e-14)
        sparse[3] = matrix[3] = 1.5


def test_the_zeros_of_a_dense_tensor_get_no_gradient():
    dense = ct.tensor(DENSE, dtype=ct.float32, requires_grad=True)
    ct.sparse.mm(dense.to_sparse(), ct.ones(3, 2)).sum().backward()
    assert dense.grad.tolist() == [[0, 2, 0], [0, 0, 2]]


def test_it_is_saved_and_pickled_with_its_entries():
    file = io.BytesIO()
    ct.save({"graph": example()}, file)
    for found in (
        ct.load(io.BytesIO(file.getvalue()))["graph"],
        pickle.loads(pickle.dumps(example())),
    ):
        assert found.is_sparse and found.values().tolist() == [0, 2, 4]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ct.sparse_coo_tensor([[0, 1]], [1.0]), ct.ShapeError, "a column for each value"),
        (lambda: ct.sparse_coo_tensor([[0]], [1.0], (2, 2)), ct.ShapeError, "does not fit"),
        (lambda: ct.sparse_coo_tensor([[-1]], [1.0], (2,)), IndexError, "-1"),
        (lambda: ct.sparse_coo_tensor([[2]], [1.0], (2,)), IndexError, "2"),
        (lambda: ct.ones(2).to_sparse(2), ValueError, "sparse_dim"),
        (lambda: ct.sparse.mm(example(), ct.ones(3, 1), "amax"), NotImplementedError, "amax"),
        (lambda: example().requires_grad_(), NotImplementedError, "leaf"),
        (
            lambda: ct.sparse_coo_tensor([[0]], [1.0], requires_grad=True),
            NotImplementedError,
            "leaf",
        ),
        (lambda: nn.Parameter(example()), NotImplementedError, "sparse"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
