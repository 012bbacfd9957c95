"""Checks any number of random functions. They run in a child process, so a crash is reported."""

import argparse
import collections
import functools
import multiprocessing
import signal
import sys
import tempfile
from pathlib import Path

from cotan import _C
from fuzz.compare import Outcome, check, plan_for, report, symptom
from fuzz.grammar import random_tree

FEATURES = Outcome._fields[2:]


def serve(connection, folder, seconds):
    _C.set_verifying(True)
    while True:
        signal.setitimer(signal.ITIMER_PROF, seconds)  # SIGPROF ends the process
        connection.send(check(*connection.recv(), folder))


class Worker:
    """Runs `check` in a child process, which is replaced if it crashes or hangs."""

    def __init__(self, folder, seconds):
        self.settings, self.child = (folder, seconds), None

    def check(self, tree, plan):
        if self.child is None:
            self.connection, theirs = multiprocessing.Pipe()
            context = multiprocessing.get_context("fork")
            self.child = context.Process(target=serve, args=(theirs, *self.settings), daemon=True)
            self.child.start()
            theirs.close()
        self.connection.send((tree, plan))
        try:
            return self.connection.recv()
        except EOFError:
            child, self.child = self.child, None
            child.join()
            if child.exitcode == -signal.SIGPROF:
                return Outcome("wrong", "it took too long")
            return Outcome("wrong", f"it crashed with the status {child.exitcode}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="that of the first function")
    parser.add_argument("--device", default="cpu", help="on which both modes run")
    parser.add_argument("--shrink", type=int, default=1, help="failures to shrink, per symptom")
    parser.add_argument("--seconds", type=float, default=20, help="of CPU time, for one function")
    options = parser.parse_args()
    counts, symptoms = collections.Counter(), collections.Counter()
    with tempfile.TemporaryDirectory() as folder:
        worker = Worker(Path(folder), options.seconds)
        for done, seed in enumerate(range(options.seed, options.seed + options.count), 1):
            tree, plan = random_tree(seed), plan_for(seed, options.device)
            run = functools.partial(worker.check, plan=plan)
            outcome = run(tree)
            counts.update([outcome.verdict, *(name for name in FEATURES if getattr(outcome, name))])
            if outcome.verdict != "same":
                symptoms[symptom(outcome)] += 1
                print(plan, *symptom(outcome), sep=": ", flush=True)
                if symptoms[symptom(outcome)] <= options.shrink:
                    print(report(tree, plan, outcome, run), flush=True)
            if done % 500 == 0 or done == options.count:
                print(f"after {done}: {dict(counts)}", flush=True)
    return int(counts["wrong"] > 0 or counts["refused"] + counts["invalid"] > options.count / 100)


sys.exit(main())
