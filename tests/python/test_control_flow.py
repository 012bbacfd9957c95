"""Modules that branch on tensors, assign and print: their values, gradients and effects."""

import numpy as np
import pytest

import cotan as ct
from cotan import nn
from cotan.testing import assert_close, check_op


def one(value):
    return ct.tensor([float(value)])


def numbers(nest):
    return nest.item() if isinstance(nest, ct.Tensor) else [numbers(item) for item in nest]


class Stateful(nn.Module):
    def __init__(self, **values):
        super().__init__()
        for name, value in values.items():
            self.register_parameter(name, nn.Parameter(one(value)))


@pytest.fixture(params=["inside", "outside"])
def differentiate(request, mode):
    """Gives a module's value and all gradients, taken inside the mode or from outside it."""

    def run(module, *args, cotangent):
        places, params = tuple(range(len(args))), list(module.parameters())
        if request.param == "inside":
            both = mode(ct.value_and_grad(module, places, params))
        else:
            both = ct.value_and_grad(mode(module), places, params)
        value, grads = both(*map(one, args), cotangent=one(cotangent))
        return numbers((value, *grads))

    return run


@pytest.mark.parametrize(("a", "b", "c"), [(1, 4, 1), (1, 1, 4), (1, 1, 1), (1, 4, 4)])
def test_equality_chooses_among_expressions_and_lambdas(mode, a, b, c):
    class Chooser(nn.Module):
        def forward(self, a, b, c, data):
            first = data + data if a != b else data - data
            if a == c:
                second = data * data
                repeat = lambda t: t + t  # noqa: E731
                third = repeat(data)
            else:
                second = data / data
                repeat = lambda t: t + t + t  # noqa: E731
                third = repeat(data)
            return first, second, third

    data = np.random.default_rng(0).uniform(1, 2, (16, 32, 7, 7)).astype(np.float32)
    with ct.no_grad():
        found = mode(Chooser().eval())(*(ct.tensor(float(v)) for v in (a, b, c)), ct.tensor(data))
    expected = data * (2 if a != b else 0), data ** (2 if a == c else 0), data * (3 - (a == c))
    assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.parametrize("container", [list, tuple])
@pytest.mark.parametrize("count", [1, 2, 3, 17])
def test_add_n(container, count):
    terms = np.random.default_rng(0).uniform(0, 1, (count, 3))
    check_op(
        lambda terms: ct.add_n(container([*terms, terms[0]])).square(),
        lambda terms: (sum(terms) + terms[0]) ** 2,
        [list(terms)],
        dtypes=["float64", "float32"],
    )


def test_add_n_needs_terms_that_fit():
    with pytest.raises(ValueError, match="add_n"):
        ct.add_n([])
    with pytest.raises(ValueError, match="add_n"):
        ct.add_n([ct.ones(2), ct.ones(3)])


@pytest.mark.parametrize("store", [True, False])
def test_a_branch_returns_a_parameter_that_a_later_branch_assigns(mode, store):
    class Keeper(nn.Module):
        def __init__(self):
            super().__init__()
            self.kept = nn.Parameter(ct.ones(32, 16, 7, 7))

        def forward(self, level, limit, data):
            result = self.kept if level > limit else ct.add_n([data, data, data])
            if level > limit:
                result = ct.assign(self.kept, data)
            return result

    module, data = Keeper(), ct.randn(32, 16, 7, 7)
    result = mode(module)(ct.tensor(float(store)), ct.tensor(0.5), data)
    assert_close(result, data.numpy() * (1 if store else 3))
    assert ct.equal(module.kept, data if store else ct.ones_like(data))


def test_a_read_after_an_assignment(differentiate):
    class Remember(Stateful):
        def forward(self, x):
            twice = ct.add_n((x, x))
            ct.assign(self.p, twice)
            return ct.add_n((self.p, twice))

    module = Remember(p=1)
    assert differentiate(module, 7, cotangent=3) == [28, [6], [3]]
    assert (module.p.item(), module.p.grad) == (14, None)


def test_returning_the_assigned_parameter_past_unused_work(differentiate):
    class Store(Stateful):
        def forward(self, x):
            stored = ct.assign(self.p, x)
            ct.relu(ct.add_n((x, x, x)))
            return stored

    module = Store(p=1)
    assert differentiate(module, 7, cotangent=3) == [7, [0], [3]]
    assert module.p.item() == 7


@pytest.mark.parametrize(
    ("x", "limit", "value", "dx", "dp"),
    [(9, 6, 162, 324, 18), (0.5, 0.375, 0.25, 18, 0), (2, 6, 2, 18, 0)],
    ids=["both", "outer", "neither"],
)
def test_nested_conditions_read_what_was_just_assigned(differentiate, x, limit, value, dx, dp):
    class Grow(Stateful):
        def forward(self, x, limit):
            ct.assign(self.p, x)
            if self.p > limit:
                x = x * x
                ct.assign(self.p, x)
                if self.p > limit:
                    x = ct.add_n([x, self.p])
                    ct.assign(self.p, x)
            return x

    module = Grow(p=3)
    assert differentiate(module, x, limit, cotangent=18) == [value, [dx, 0], [dp]]
    assert module.p.item() == value


@pytest.mark.parametrize(("x", "factor"), [(7, 3), (-7, 2)])
def test_an_early_return(differentiate, x, factor):
    class Larger(nn.Module):
        def forward(self, x):
            thrice, twice = ct.add_n((x, x, x)), ct.add_n((x, x))
            if thrice > twice:
                return thrice
            return twice

    assert differentiate(Larger(), x, cotangent=5) == [factor * x, [factor * 5], []]


@pytest.mark.parametrize(("low", "x", "value", "dx"), [(1, 7, 7, 3), (1, -7, 0, 0), (8, -7, -5, 3)])
def test_a_condition_on_parameters(differentiate, low, x, value, dx):
    class Gate(Stateful):
        def forward(self, x):
            return ct.relu(x) if self.high > self.low else x + 2

    assert differentiate(Gate(high=6, low=low), x, cotangent=3) == [value, [dx], [0, 0]]


def test_the_branch_not_taken_adds_no_nan(mode):
    def root_if_positive(x):
        return x.sqrt() if x > 0 else x

    slope = ct.grad(mode(root_if_positive))
    assert [slope(one(x)).item() for x in (-1, 4)] == [1, 0.25]


@pytest.mark.parametrize(("x", "expected"), [(2, [16, 32, 48, 48]), (20, [20, 1, 0, 0])])
def test_a_loop_differentiates_to_any_order(mode, x, expected):
    def square_until_large(x):
        while x < 10:
            x = x * x
        return x

    function = square_until_large
    for value in expected:
        assert mode(function)(one(x)).item() == value
        function = ct.grad(function)


class Reporter(Stateful):
    def report(self):
        ct.print("a:", self.a.detach())
        ct.print("b:", self.b.detach())
        return True

    def forward(self, x):
        self.report()
        if x < 0:
            ct.print("negative")
        return ct.add_n((self.a, x, x))


REPORT = "a: tensor([2.])\nb: tensor([5.])\n"


@pytest.mark.cpu_only
def test_differentiation_prints_once(differentiate, capsys):
    assert differentiate(Reporter(a=2, b=5), 7, cotangent=3) == [16, [6], [3, 0]]
    assert capsys.readouterr().out == REPORT


@pytest.mark.cpu_only
def test_each_call_prints_its_own_path_to_the_file(mode, tmp_path, capsys):
    module, path = mode(Reporter(a=2, b=5)), tmp_path / "report.txt"
    ct.set_print_file(path)
    try:
        assert [module(one(x)).item() for x in (7, -7, 0)] == [16, -12, 2]
    finally:
        ct.set_print_file(None)
    assert path.read_text() == REPORT + REPORT + "negative\n" + REPORT
    assert capsys.readouterr().out == ""
