"""assign and print, alone and under differentiation."""

import io
import sys

import pytest

import cotan as ct


def parameter(values):
    return ct.tensor(values, dtype=ct.float32, requires_grad=True)


@pytest.fixture
def print_file(tmp_path):
    path = tmp_path / "lines.txt"
    ct.set_print_file(path)
    yield path
    ct.set_print_file(None)


def test_assign_returns_its_target_and_every_view_sees_it():
    p = parameter([1, 2])
    view = p[1:]
    assert ct.assign(p, ct.tensor([5.0, 6.0])) is p
    assert (view.tolist(), p.is_leaf, p.requires_grad) == ([6], True, True)


@pytest.mark.parametrize(
    ("value", "error"),
    [(ct.ones(1), ValueError), (ct.ones(2, dtype=ct.float64), TypeError), (1.0, TypeError)],
)
def test_assign_neither_broadcasts_nor_converts(value, error):
    p = parameter([1, 2])
    with pytest.raises(error, match="assign"):
        ct.assign(p, value)
    assert p.tolist() == [1, 2]


def test_each_read_keeps_its_value_for_the_backward_pass():
    p, x = parameter([2]), parameter([3])
    before = p * p * x
    ct.assign(p, x * 10)
    between = p[0] * p[0] * x
    ct.assign(p, ct.zeros(1))
    (before + between).backward()
    assert x.grad.tolist() == [2**2 + 30**2]
    assert p.grad.tolist() == [2 * 2 * 3 + 2 * 30 * 3]


def test_a_snapshot_differentiates_again():
    p = parameter(2)
    cube = p**3
    ct.assign(p, ct.tensor(100.0))
    (first,) = ct.autograd.grad(cube, p, create_graph=True)
    assert (first.item(), ct.autograd.grad(first, p)[0].item()) == (12, 12)


def test_assign_does_not_hide_an_earlier_write():
    p = parameter(2)
    square = p * p
    p.detach().add_(1)
    ct.assign(p, ct.tensor(7.0))
    with pytest.raises(RuntimeError, match="inplace"):
        square.backward()


def test_assignments_under_nested_conditions():
    p = parameter(3)

    def f(x, y):
        ct.assign(p, x)
        if p > y:
            x = x * x
            ct.assign(p, x)
            if p > y:
                x = x + p
                ct.assign(p, x)
        return x

    g = ct.value_and_grad(f, (0, 1), [p])
    out, ((dx, dy), (dp,)) = g(ct.tensor(9.0), ct.tensor(6.0), cotangent=ct.tensor(18.0))
    assert [t.item() for t in (out, p, dx, dy, dp)] == [162, 162, 324, 0, 18]
    out, ((dx, dy), (dp,)) = g(ct.tensor(4.0), ct.tensor(6.0), cotangent=ct.tensor(18.0))
    assert [t.item() for t in (out, p, dx, dy, dp)] == [4, 4, 18, 0, 0]


def test_a_read_after_a_write_feeds_only_the_target():
    p = parameter([1])

    def f(x):
        doubled = ct.add_n([x, x])
        ct.assign(p, doubled)
        return ct.add_n((p, doubled))

    out, (dx, (dp,)) = ct.value_and_grad(f, params=[p])(ct.tensor([4.0]), cotangent=5)
    assert [t.item() for t in (out, p, dx, dp)] == [16, 8, 10, 5]


def test_returning_the_target_itself():
    p = parameter([1])

    def f(x):
        result = ct.assign(p, x)
        ct.add_n([x, x, x]).relu()
        return result

    out, (dx, (dp,)) = ct.value_and_grad(f, params=[p])(ct.tensor([4.0]), cotangent=5)
    assert [t.item() for t in (out, dx, dp)] == [4, 0, 5]


@pytest.mark.parametrize(("x", "slope"), [(2.0, 3), (-2.0, 2)])
def test_a_branch_between_two_sums(x, slope):
    def f(x):
        triple, double = ct.add_n([x, x, x]), ct.add_n([x, x])
        return triple if triple > double else double

    assert ct.grad(f)(ct.tensor([x]), cotangent=7).tolist() == [7 * slope]


def test_a_branch_on_parameters_gives_them_no_gradient():
    a, b = parameter([5]), parameter([4])
    g = ct.grad(lambda x: x.relu() if a > b else x + 2, params=[a, b])
    dx, (da, db) = g(ct.tensor([-1.0, 1.0]))
    assert (dx.tolist(), da.item(), db.item()) == ([0, 1], 0, 0)
    ct.assign(b, ct.tensor([6.0]))
    assert g(ct.tensor([-1.0, 1.0]))[0].tolist() == [1, 1]


@pytest.mark.cpu_only
def test_print_writes_to_the_current_stdout(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.StringIO())
    ct.print("{} é {{", ct.tensor([1, 2]), None, 1.5)
    ct.print()
    assert sys.stdout.getvalue() == "{} é {{ tensor([1, 2]) None 1.5\n\n"


def test_a_failing_stdout_raises_its_own_error(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.StringIO())
    sys.stdout.close()
    with pytest.raises(ValueError, match="closed file"):
        ct.print("lost")


def test_print_appends_to_a_file(print_file, capsys):
    ct.print("one")
    ct.set_print_file(None)
    ct.print("two")
    ct.set_print_file(str(print_file))
    ct.print("three")
    assert (print_file.read_text(), capsys.readouterr().out) == ("one\nthree\n", "two\n")


def test_a_file_that_cannot_be_made_is_an_error(tmp_path):
    with pytest.raises(OSError, match="missing"):
        ct.set_print_file(tmp_path / "missing" / "lines.txt")


@pytest.mark.cpu_only
def test_differentiation_repeats_no_effect(print_file):
    count = ct.zeros(1, dtype=ct.int64)

    def f(x):
        ct.print("before:", count)
        ct.assign(count, count + 1)
        ct.print("after:", count)
        return x**3

    assert ct.grad(ct.grad(ct.grad(f)))(2.0).item() == 6
    assert print_file.read_text() == "before: tensor([0])\nafter: tensor([1])\n"
