"""Runs the `check_` functions of some modules in turn, on each rank of one job.

usage: checking.py FOLDER MODULE ...
"""

import contextlib
import importlib
import os
import re
import sys
from pathlib import Path

import cotan as ct
from cotan import distributed as dist


@contextlib.contextmanager
def raises(kind, pattern):
    """As pytest's, which takes long to import."""
    try:
        yield
    except kind as error:
        if not re.search(pattern, str(error)):
            raise
    else:
        raise AssertionError(f"nothing raised {pattern!r}")


def devices():
    """The test names the example plug-in, if that is built."""
    return ["cpu", *["toy"] * ("TOY_PLUGIN" in os.environ)]


def folder():
    """One that the ranks share."""
    return Path(sys.argv[1])


if __name__ == "__main__":
    ct._C.set_verifying(True)
    dist.init_process_group("mpi")
    if "toy" in devices():
        ct.load_plugin(os.environ["TOY_PLUGIN"])
    count = 0
    for module in map(importlib.import_module, sys.argv[2:]):
        for name, check in vars(module).items():
            if name.startswith("check_"):
                ct.manual_seed(0)
                check(dist.get_rank(), dist.get_world_size())
                count += 1
    sys.stdout.write(f"rank {dist.get_rank()} passed {count} checks\n")
    dist.destroy_process_group()
