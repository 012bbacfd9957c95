"""Compiled equals eager, on random functions. `make test-random` checks any number of them."""

import collections

import pytest
from fuzz.compare import Outcome, check, plan_for, report
from fuzz.grammar import random_tree, source_of

BATCH = 150


@pytest.mark.parametrize("first", [0, BATCH])
def test_compiled_equals_eager(first, tmp_path):
    counts = collections.Counter()
    for seed in range(first, first + BATCH):
        tree, plan = random_tree(seed), plan_for(seed)
        outcome = check(tree, plan, tmp_path)
        counts[outcome.verdict] += 1
        if outcome.verdict in ("wrong", "invalid") or counts["refused"] >= BATCH / 100:
            pytest.fail(report(tree, plan, outcome, lambda t, p=plan: check(t, p, tmp_path)))
        counts.update(name for name in Outcome._fields[2:] if getattr(outcome, name))
    assert counts["paths_differ"] >= BATCH / 2
    assert counts["nests"] >= BATCH / 4
    assert counts["has_third_derivative"] >= BATCH / 2
    assert counts["gradients_come_and_go"] > 0


def test_a_failure_shrinks_to_the_statement_that_causes_it():
    def run(tree):
        return Outcome("wrong" if "ct.assign(net.p" in source_of(tree) else "same")

    tree = next(t for t in map(random_tree, range(100)) if run(t).verdict == "wrong")
    text = report(tree, plan_for(0), run(tree), run)
    assert text.endswith("def f(net, x, y, z):\n    ct.assign(net.p, ct.sin(x))\n")
