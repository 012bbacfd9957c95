"""Saved equals eager, on random functions."""

import contextlib
import io
import re

import numpy as np
import pytest
from fuzz.compare import WAYS, State, agree, loaded
from fuzz.grammar import random_tree, source_of
from programs.saving import round_trip

import cotan as ct

WHOLE = ["a training step", "two derivatives inside", "without gradients"]


def observed(function, state, seed):
    values, seen = np.random.default_rng(seed), []
    for _ in range(3):
        args = [ct.tensor(values.uniform(-1.5, 1.5, 4)) for _ in range(3)]
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            results = function(*args)
        seen.append(re.sub(r",\s+(grad_fn=<\w*>|requires_grad=True)|\s+", "", printed.getvalue()))
        seen += [tensor.numpy().copy() for tensor in (*results, *args, *state())]
    return seen


def check(seed, folder):
    def made():
        net = State(np.random.default_rng(seed))
        ct.manual_seed(seed)
        return net, WAYS[WHOLE[seed % len(WHOLE)]](f, net, lambda function: function)[0]

    with loaded(source_of(random_tree(seed)), folder) as f:
        try:
            program = round_trip(made()[1], *ct.zeros(3, 4, dtype=ct.float64))
        except ct.CompileError:
            return False
        net, function = made()
        names = [name for name in net.state_dict() if name in program.state_dict()]
        expected = observed(function, lambda: map(net.state_dict().get, names), seed)
    found = observed(program, lambda: map(program.state_dict().get, names), seed)
    assert all(map(agree, found, expected)), f"seed {seed}"
    return True


@pytest.mark.parametrize("count", [24, pytest.param(300, marks=pytest.mark.slow)])
def test_saved_equals_eager(count, tmp_path):
    assert sum(check(seed, tmp_path) for seed in range(count)) >= 0.95 * count
