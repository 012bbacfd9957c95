"""L-BFGS, on problems whose answers are known."""

import copy

import numpy as np
import pytest

import cotan as ct
from cotan.optim import LBFGS


def rosenbrock(x):
    return 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2


def problem(f=rosenbrock, start=(-1.2, 1.0), **options):
    x = ct.tensor(start, dtype=ct.float64, requires_grad=True)
    optimizer = LBFGS([x], **options)

    def closure():
        optimizer.zero_grad()
        loss = f(x)
        loss.backward()
        return loss

    return x, optimizer, closure


@pytest.mark.parametrize("mode", [lambda f: f, ct.compile], ids=["eager", "compiled"])
def test_the_line_search_finds_the_end_of_a_curved_valley(mode):
    x, optimizer, closure = problem(max_iter=100, line_search_fn="strong_wolfe", tolerance_change=0)
    assert optimizer.step(mode(closure)).item() == pytest.approx(24.2)
    assert x.tolist() == pytest.approx([1, 1], abs=1e-6)


def test_fixed_steps_are_those_of_dense_bfgs():
    matrix = np.array([[3.0, 1, 0], [1, 2, 1], [0, 1, 4]])
    point, pairs = np.array([1.0, -2, 3]), []
    x, optimizer, closure = problem(
        lambda x: x @ ct.tensor(matrix) @ x / 2, point, max_iter=1, lr=0.5
    )
    for _ in range(5):
        grad = matrix @ point
        if pairs:
            s, y = pairs[-1]
            inverse = np.eye(3) * (s @ y) / (y @ y)
        else:
            inverse = np.eye(3) / np.abs(grad).sum()
        for s, y in pairs:
            across = np.eye(3) - np.outer(s, y) / (s @ y)
            inverse = across @ inverse @ across.T + np.outer(s, s) / (s @ y)
        move = -0.5 * inverse @ grad
        pairs.append((move, matrix @ move))
        point = point + move
        optimizer.step(closure)
        assert x.tolist() == pytest.approx(point, rel=1e-10)


def test_it_resumes_exactly():
    options = {"max_iter": 4, "history_size": 3, "line_search_fn": "strong_wolfe"}
    x, optimizer, closure = problem(**options)
    optimizer.step(closure)
    y, other, other_closure = problem(start=x.tolist(), **options)
    other.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    optimizer.step(closure)
    other.step(other_closure)
    assert x.tolist() == y.tolist()


def test_a_closure_that_fails_in_a_search_leaves_no_trial_point():
    def only_at_the_start(x):
        if x.tolist() != [-1.2, 1]:
            raise KeyError("elsewhere")
        return rosenbrock(x)

    x, optimizer, closure = problem(only_at_the_start, line_search_fn="strong_wolfe")
    with pytest.raises(KeyError, match="elsewhere"):
        optimizer.step(closure)
    assert x.tolist() == [-1.2, 1]


def test_mistakes():
    _, optimizer, closure = problem()
    with pytest.raises(TypeError, match="needs a closure"):
        optimizer.step()
    with pytest.raises(ct.CompileError, match="compile the closure"):
        ct.compile(lambda: optimizer.step(closure))()
    with pytest.raises(ValueError, match="only one group"):
        optimizer.add_param_group({"params": [ct.ones(1, requires_grad=True)]})
    with pytest.raises((ValueError, RuntimeError), match="strong_wolfe"):
        problem(line_search_fn="armijo")
