"""Linear algebra beyond the op table: large, singular and badly scaled matrices, and spellings."""

import math

import numpy as np
import pytest

import cotan as ct
from cotan import linalg


def drawn(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def close(found, expected, tolerance=1e-11):
    found, expected = np.asarray(found.numpy(), float), np.asarray(expected)
    assert found.shape == expected.shape
    assert np.all(abs(found - expected) <= tolerance * abs(expected).max(initial=0))


def gradient(function, values):
    x = ct.tensor(values, dtype=ct.float64, requires_grad=True)
    return ct.autograd.grad(function(x).sum(), x)[0]


def awkward(m, n):
    """Matrices on which the iterations meet zeros, ties, and squares that do not fit."""
    random, low_rank = drawn(m, n), drawn(m, 2) @ drawn(2, n, seed=1)
    graded = random * np.logspace(0, -40, n)
    plain = [np.zeros((m, n)), np.ones((m, n)), np.eye(m, n), np.eye(m, n, 1), np.eye(m, n, -1)]
    return [random, low_rank, graded, graded[:, ::-1], random * 1e300, random * 1e-300, *plain]


SHAPES = [(1, 1), (1, 4), (5, 5), (70, 70), (101, 37), (37, 101)]


@pytest.mark.parametrize("n", [17, 75])
def test_systems_that_are_solved_in_blocks(n):
    a, b = drawn(2, n, n), drawn(2, n, 19, seed=1)
    close(linalg.solve(ct.tensor(a), ct.tensor(b)), np.linalg.solve(a, b))
    close(linalg.det(ct.tensor(a)), np.linalg.det(a))
    for upper, part in [(True, np.triu), (False, np.tril)]:
        t = a + n * np.eye(n)
        found = linalg.solve_triangular(ct.tensor(t), ct.tensor(b), upper=upper)
        close(found, np.linalg.solve(part(t), b))
        factor = np.linalg.cholesky(t @ t.mT)
        close(
            linalg.cholesky(ct.tensor(part(t @ t.mT)), upper=upper), factor.mT if upper else factor
        )


@pytest.mark.parametrize("shape", SHAPES)
def test_lu_and_qr_give_the_matrix_back(shape):
    for a in awkward(*shape):
        p, lower, upper = linalg.lu(ct.tensor(a))
        close(p @ lower @ upper, a)
        assert lower.abs().max() <= 1
        q, r = linalg.qr(ct.tensor(a), "complete")
        close(q @ r, a)
        close(q.T @ q, np.eye(len(a)))
        assert ct.equal(r, r.triu())
    a = drawn(*shape)
    close(linalg.qr(ct.tensor(a), "r").R, np.linalg.qr(a, "r"))


@pytest.mark.parametrize("shape", SHAPES)
def test_singular_values_of_awkward_matrices(shape):
    k = min(shape)
    for a in awkward(*shape):
        u, s, vh = linalg.svd(ct.tensor(a))
        close(s, np.linalg.svd(a, compute_uv=False))
        close(u[:, :k] * s @ vh[:k], a)
        close(u.T @ u, np.eye(shape[0]))
        close(vh @ vh.T, np.eye(shape[1]))
        assert ct.equal(linalg.svdvals(ct.tensor(a)), s)


@pytest.mark.parametrize("n", [1, 2, 5, 70])
def test_eigenvalues_of_awkward_matrices(n):
    for a in awkward(n, n):
        values, vectors = linalg.eigh(ct.tensor(a), "U")
        close(values, np.linalg.eigvalsh(a, "U"))
        close(vectors * values @ vectors.T, np.triu(a) + np.triu(a, 1).T)
        close(vectors.T @ vectors, np.eye(n))


@pytest.mark.parametrize("wrap", [lambda f: f, ct.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    ("function", "bad", "words"),
    [
        (linalg.inv, [[1, 2], [2, 4]], "is singular"),
        (lambda a: linalg.solve(a, ct.ones(2)), [[0, 0], [1, 1]], "is singular"),
        (linalg.cholesky, [[1, 2], [2, 1]], "is not positive-definite"),
        (linalg.cholesky, [[math.nan, 0], [0, 1]], "is not positive-definite"),
        (linalg.svdvals, [[math.inf, 0], [0, 1]], "is not finite"),
        (linalg.eigh, [[1, 0], [math.nan, 1]], "is not finite"),
    ],
)
def test_a_matrix_that_cannot_be_factored_is_named(function, bad, words, wrap):
    with pytest.raises(linalg.LinAlgError, match=f"matrix 1 of the batch {words}"):
        wrap(lambda a: function(a.float()))(ct.tensor([[[1, 0], [0, 1]], bad]))


def test_the_ex_forms_report_and_do_not_raise():
    a = ct.eye(40).repeat(2, 1, 1)
    a[1, 30, 30] = 0
    for result in (linalg.cholesky_ex(a), linalg.inv_ex(a), linalg.lu_factor_ex(a)):
        assert (result.info.tolist(), result.info.dtype) == ([0, 31], ct.int32)


def test_determinants_that_are_zero_or_far_from_one():
    close(gradient(linalg.det, [[1, 2], [2, 4]]), [[4, -2], [-2, 1]])
    close(gradient(linalg.det, [[0, 0, 0], [1, 2, 3], [4, 5, 7]])[0], [-1, 5, -3])
    assert [each.item() for each in linalg.slogdet(ct.ones(2, 2))] == [0, -math.inf]
    assert ct.logdet(-ct.eye(3)).isnan()
    diagonal = ct.tensor([1e200, 1e200, 1e-300, -1e-100], dtype=ct.float64)
    close(linalg.det(diagonal.diag()), -1)
    close(linalg.slogdet(diagonal[:2].diag()).logabsdet, 400 * math.log(10))


def test_gradients_where_singular_values_repeat():
    close(gradient(linalg.pinv, np.eye(3)), -np.ones((3, 3)))
    close(gradient(lambda a: linalg.matrix_norm(a, "nuc"), np.eye(3)), np.eye(3))
    close(gradient(linalg.eigvalsh, np.eye(3)), np.eye(3))


def test_the_exponential_of_a_large_rotation():
    cos, sin = math.cos(100), math.sin(100)
    close(ct.matrix_exp(ct.tensor([[0, 100.0], [-100, 0]]).double()), [[cos, sin], [-sin, cos]])
    assert ct.matrix_exp(ct.full((2, 2), math.inf)).isnan().all()


def test_least_squares():
    a, b = drawn(6, 3), drawn(6, 2, seed=1)
    found = linalg.lstsq(ct.tensor(a), ct.tensor(b), driver="gelsd")
    for each, expected in zip(found, np.linalg.lstsq(a, b)):
        close(each, expected)
    a[:, 2] = a[:, 0]
    found = linalg.lstsq(ct.tensor(a), ct.tensor(b[:, 0]))
    close(found.solution, np.linalg.lstsq(a, b[:, 0])[0])
    assert (found.rank.item(), found.residuals.numel()) == (2, 0)


@pytest.mark.parametrize("p", [None, -2, 1, math.inf, "fro", "nuc"])
def test_condition_numbers(p):
    close(linalg.cond(ct.tensor(drawn(2, 3, 3)), p), np.linalg.cond(drawn(2, 3, 3), p))


def test_other_spellings():
    a, b, c = drawn(3, 3), drawn(3, 2, seed=1), drawn(6, 2, 3)
    x, y, z = map(ct.tensor, (a, b, c))
    close(ct.einsum(x, [0, 1], y, [1, 2], [2, 0]), (a @ b).T)
    close(ct.einsum(x, [..., 51], y, [51, 0]), a @ b)
    close(ct.einsum("ij,jk", [x, y]), a @ b)
    close(ct.tensordot(z, y.T), np.tensordot(c, b.T))
    close(ct.tensordot(z, y, ct.tensor([[2], [0]])), c @ b)
    close(y.triangular_solve(x, transpose=True).solution, np.linalg.solve(np.triu(a).T, b))
    close(y.lu_solve(*x.lu()), np.linalg.solve(a, b))
    close(y.pinverse(), np.linalg.pinv(b))
    close(linalg.cross(x, x.T), np.cross(a, a.T))
    close(linalg.tensorinv(z, 1), np.linalg.tensorinv(c, 1))
    close(linalg.tensorsolve(z, y.flatten()), np.linalg.tensorsolve(c, b.ravel()))
    close(z.norm("nuc", (0, 2), True), np.linalg.norm(c, "nuc", (0, 2), True))
    with pytest.raises(AttributeError, match="complex"):
        linalg.eig(x)


def test_einsum_makes_no_outer_product_that_it_can_avoid():
    ones = ct.ones(1 << 20)
    assert ct.einsum("i,j,i,j", ones, ones, ones, ones).item() == 2.0**40


def test_low_rank_estimates_are_exact_for_a_matrix_of_that_rank():
    ct.manual_seed(0)
    a = drawn(20, 3) @ drawn(3, 9, seed=1)
    u, s, v = ct.pca_lowrank(ct.tensor(a + 5), 3)
    close(u * s @ v.T, a - a.mean(0))


@pytest.mark.parametrize("name", ["cholesky", "inv", "eigvalsh", "svdvals"])
def test_a_factorization_that_would_fail_stays_in_its_loop(name):
    @ct.compile
    def add_up(matrix, trips):
        total = ct.zeros(())
        while trips > 0:
            total = total + getattr(ct.linalg, name)(matrix).sum()
            trips = trips - 1
        return total

    bad = ct.zeros(40, 40) if name in ("cholesky", "inv") else ct.full((40, 40), float("nan"))
    assert add_up(bad, ct.tensor(0)).item() == 0
    with pytest.raises(ct.linalg.LinAlgError):
        add_up(bad, ct.tensor(1))
