"""One contestant's process. It answers each request of run.py, a line of JSON, with another."""

import json
import operator
import os
import sys
import time
import timeit
import traceback
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np

import gpu_kernels
import limits
import ops
import problems
import sizes
import workloads
from contestants import CONTESTANTS
from import_probe import peak_mib

CHECKED_CALLS = 4
CHECKED_ELEMENTS = 257
WARM_UP_SHARE = 0.25
LONG_CALL_SECONDS = 0.2  # such a call outlasts any warming of caches and threads


def sample(result) -> list[float]:
    elements = np.asarray(result).reshape(-1)
    positions = np.linspace(0, elements.size - 1, min(elements.size, CHECKED_ELEMENTS))
    return elements[positions.astype(np.int64)].tolist()


def restart_peak() -> float:
    """Makes the process's present size its peak, and gives it in MiB."""
    Path("/proc/self/clear_refs").write_text("5")
    return peak_mib()


class Worker:
    def __init__(self, contestant: str, device: str = "cpu") -> None:
        self.contestant = CONTESTANTS[contestant]
        self.framework = import_module(self.contestant.framework)
        is_shared = self.contestant.framework == "cotan" or device.startswith("cuda")
        self.device = device if is_shared else "cpu"
        if self.device != "cpu":
            self.framework.empty(0, device=device)
            self.framework.backends.cudnn.allow_tf32 = False
        self.idle_mib = self.restart_peak()

    def restart_peak(self) -> float:
        """The process's size says nothing of a device's memory."""
        return restart_peak() if self.device == "cpu" else 0

    def wait(self) -> None:
        if self.device != "cpu":
            self.framework.accelerator.synchronize(self.device)

    def make(self, row: str) -> problems.Workload:
        match self.contestant.framework:
            case "jax":
                return import_module("workloads_jax").make(row)
            case "numpy":
                operands = problems.matmul_operands(row, np.asarray)
                return problems.Workload(partial(operator.matmul, *operands))
        if row.startswith("op "):
            return ops.make(self.framework, row)
        accelerate = None
        if self.contestant.compiles:
            mode = {"mode": self.contestant.mode} if self.contestant.mode else {}
            accelerate = partial(self.framework.compile, **mode)
        if row.startswith("kernel "):
            return gpu_kernels.make(self.framework, row, accelerate or workloads.as_is, self.device)
        return workloads.make(self.framework, row, accelerate, self.device)

    def version(self) -> str:
        version = self.framework.__version__
        if self.contestant.framework == "cotan" and self.device != "cpu":
            devices = self.framework._C.devices
            version += f" on {devices.opened()[1]}, {devices.description(1)}"
        elif self.contestant.framework == "cotan":
            version += f" ({self.framework.get_isa()}, threads: {self.framework.get_num_threads()})"
        return version

    def load(self, row: str) -> dict:
        """Sets a row up and makes its first calls, which compile it where there is a compiler."""
        self.workload = self.plain_work = None  # their memory is free for the next
        self.workload = self.make(row)
        self.restart_peak()
        seconds, results = [], []
        for _ in range(CHECKED_CALLS):
            start = time.perf_counter()
            result = self.workload.run()
            self.wait()
            seconds.append(time.perf_counter() - start)
            results.append(sample(self.workload.read(result)))
        self.estimate = min(seconds)
        memory = peak_mib() - self.idle_mib - self.workload.spare_bytes / 2**20
        return {"first_call": seconds[0], "results": results, "memory": memory}

    def limit(self, row: str) -> float:
        """The best speed that plain work of the row's kind reaches just now."""
        self.plain_work = self.plain_work or limits.plain_work(self.framework, sizes.work_of(row))
        return limits.best_speed(self.plain_work)

    def time_calls(self, seconds: float) -> float:
        calls = max(1, round(seconds / self.estimate))
        self.wait()
        launching = timeit.timeit(self.workload.run, number=calls)
        waiting = 0 if self.device == "cpu" else timeit.timeit(self.wait, number=1)
        self.estimate = (launching + waiting) / calls
        return self.estimate

    def round(self, seconds: float) -> float:
        """The mean time of a call, over about `seconds`, once the caches and threads are warm."""
        self.workload.rewind()
        if self.estimate < LONG_CALL_SECONDS:
            self.time_calls(WARM_UP_SHARE * seconds)
        return self.time_calls(seconds)


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a framework prints must not pass for a reply
    worker = None
    for line in sys.stdin:
        method, *args = json.loads(line)
        try:
            worker = worker or Worker(*sys.argv[1:])
            reply = {"value": getattr(worker, method)(*args)}
        except Exception:
            reply = {"error": traceback.format_exc()}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
