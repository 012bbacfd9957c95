"""Comparing a compiled function with the plain one."""

import contextlib
import inspect
import io

import numpy as np
import pytest

import cotan as ct


def tensor(*values, grad=False):
    return ct.tensor(values[0] if len(values) == 1 else values, ct.float64, requires_grad=grad)


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, ct.Tensor):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        tolerance = 1e-11 if expected.dtype is ct.float64 else 1e-5
        np.testing.assert_allclose(actual.numpy(), expected.numpy(), tolerance, tolerance / 10)
    elif isinstance(expected, dict):
        assert list(actual) == list(expected)
        assert_same(list(actual.values()), list(expected.values()))
    elif isinstance(expected, tuple | list):
        assert len(actual) == len(expected)
        for got, wanted in zip(actual, expected):
            assert_same(got, wanted)
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=1e-12, nan_ok=True)
    elif hasattr(expected, "__dict__"):
        assert_same(vars(actual), vars(expected))
    else:
        assert actual == expected


def outcome(function, values):
    """What a call returns or raises, what it prints, and the gradients that it gives."""
    args = [
        tensor(value, grad=True) if isinstance(value, float | list) else value for value in values
    ]
    ct.manual_seed(1)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            result = function(*args)
        except ct.CompileError:
            raise
        except Exception as error:
            return type(error).__name__, str(error), printed.getvalue()
    first = result[0] if isinstance(result, tuple) else result
    inputs = [arg for arg in args if isinstance(arg, ct.Tensor) and arg.requires_grad]
    grads = [ct.zeros_like(arg) for arg in inputs]
    if isinstance(first, ct.Tensor) and first.requires_grad and inputs:
        grads = list(ct.autograd.grad(first.sum(), inputs, materialize_grads=True))
    return result, printed.getvalue(), grads


def agrees(*calls, traces=1):
    """A decorator that makes a test of a function: compiled, it does the same for each call.

    A call is one argument or a tuple of them. Floats and lists become tensors.
    """

    def make_test(function):
        def test():
            compiled = ct.compile(function)
            for call in calls:
                values = call if isinstance(call, tuple) else (call,)
                assert_same(outcome(compiled, values), outcome(function, values))
            assert compiled.trace_count == traces

        return test

    return make_test


def marked_line(function):
    """The number of the function's line that ends in `# here`."""
    lines, first = inspect.getsourcelines(function)
    (offset,) = (at for at, line in enumerate(lines) if line.rstrip().endswith("# here"))
    return first + offset


def refused(match, value=(1.0, -2.0)):
    """A decorator that makes a test of a function of one tensor: it is refused at `# here`."""

    def make_test(function):
        def test():
            with pytest.raises(ct.CompileError, match=match) as raised:
                ct.compile(function)(tensor(value))
            assert f"{function.__code__.co_filename}:{marked_line(function)}:" in str(raised.value)
            assert not ct.compiler.is_compiling()

        return test

    return make_test
