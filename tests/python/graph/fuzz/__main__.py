"""Checks any number of random functions. Each runs in a child process, so a crash is reported."""

import argparse
import collections
import functools
import multiprocessing
import sys
import tempfile
from pathlib import Path

from cotan import _C
from fuzz.compare import Outcome, check, plan_for, report, symptom
from fuzz.grammar import random_tree

MOST_SECONDS = 120
FEATURES = Outcome._fields[2:]


def check_in_child(tree, plan, folder):
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sender.send(check(tree, plan, folder))
    )
    child.start()
    sender.close()
    try:
        if receiver.poll(MOST_SECONDS):
            return receiver.recv()
        child.kill()
        return Outcome("wrong", "it did not end")
    except EOFError:
        child.join()
        return Outcome("wrong", f"it crashed with the status {child.exitcode}")
    finally:
        child.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="that of the first function")
    parser.add_argument("--shrink", type=int, default=1, help="failures to shrink, per symptom")
    options = parser.parse_args()
    _C.set_verifying(True)
    counts, symptoms = collections.Counter(), collections.Counter()
    with tempfile.TemporaryDirectory() as folder:
        # What the first use imports and rewrites is then ready in every child.
        for seed in range(6):
            check(random_tree(seed, statements=0), plan_for(seed), Path(folder))
        for done, seed in enumerate(range(options.seed, options.seed + options.count), 1):
            tree, plan = random_tree(seed), plan_for(seed)
            run = functools.partial(check_in_child, plan=plan, folder=Path(folder))
            outcome = run(tree)
            counts.update([outcome.verdict, *(name for name in FEATURES if getattr(outcome, name))])
            if outcome.verdict != "same":
                symptoms[symptom(outcome)] += 1
                if symptoms[symptom(outcome)] <= options.shrink:
                    print(report(tree, plan, outcome, run), flush=True)
                else:
                    print(plan, *symptom(outcome), sep=": ", flush=True)
            if done % 500 == 0 or done == options.count:
                print(f"after {done}: {dict(counts)}", flush=True)
    return int(counts["wrong"] > 0 or counts["refused"] + counts["invalid"] > options.count / 100)


sys.exit(main())
