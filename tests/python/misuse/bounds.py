"""How long these tests search, and the bounds on the time and memory of what they try."""

import contextlib
import faulthandler
import os
import re
import resource
import sys
from pathlib import Path

from hypothesis import HealthCheck, settings

USUAL_SECONDS, HANG_SECONDS = 5, 120
EFFORT = max(1, int(os.environ.get("COTAN_FUZZ_SECONDS", "0")) // USUAL_SECONDS)


def searching(examples, **others):
    """The same examples in every run, unless more are asked for."""
    return settings(
        max_examples=examples * EFFORT,
        derandomize=EFFORT == 1,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
        **others,
    )


@contextlib.contextmanager
def bounded(megabytes):
    """Past this much more memory, allocations fail. A hang ends the process with a traceback."""
    held = int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (held + (megabytes << 20), limits[1]))
    faulthandler.dump_traceback_later(HANG_SECONDS, exit=True, file=sys.__stderr__)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()
        resource.setrlimit(resource.RLIMIT_DATA, limits)
