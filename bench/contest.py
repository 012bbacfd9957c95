"""Runs the contestants in turn, each in a process of its own, and checks that they agree."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from conditions import CORES, USUAL, Condition
from contestants import CONTESTANTS
from sizes import LARGE_STEPS, kind_of, work_of

# What a contestant is known to say when it cannot run a row. Any other failure ends the run.
REFUSALS = {(name, "pinn"): "double backward" for name in ("torch-compile", "torch-graphs")}
# ct.grad_norm gives Python floats from one kernel, so there is nothing to compile.
NOT_ENTERED = {("cotan-compile", "grad_norm"), *(("jax", row) for row in LARGE_STEPS)}
MEASURE_LIMITS = ("cotan", "torch")
TOLERANCE = 2e-4


class BenchError(Exception):
    pass


def check_agreement(row: str, results: dict[str, list]) -> None:
    """Compares each contestant's results with the first one's, relative to the largest of them."""
    (first, expected), *_ = results.items()
    for contestant, actual in results.items():
        if np.shape(actual) != np.shape(expected):
            raise BenchError(f"{row}: the results of {contestant} and {first} differ in shape")
        error = np.abs(np.subtract(actual, expected)).max() / (np.abs(expected).max() or 1)
        if not error <= TOLERANCE:
            raise BenchError(
                f"{row}: the results of {contestant} and {first} differ by {error:.1e}"
            )


@dataclass
class Result:
    """A row's figures, by contestant."""

    rounds: dict[str, list[float]]  # the seconds per call; one that refuses has none
    memory: dict[str, float] = field(default_factory=dict)  # the peak, in MiB over the idle size
    limit: float = 0  # the best speed of plain work in any round


@contextmanager
def busy_neighbour() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
        try:
            os.sched_setaffinity(neighbour.pid, CORES[-1:])
            yield
        finally:
            neighbour.kill()


@dataclass
class Process:
    """A worker. It is stopped between requests, so that its idle threads cannot spin."""

    contestant: str
    child: subprocess.Popen
    condition: Condition

    def time_round(self, seconds: float) -> float:
        with busy_neighbour() if self.condition.has_neighbour else nullcontext():
            return self.ask("round", seconds)

    def ask(self, *request: Any) -> Any:
        self.child.send_signal(signal.SIGCONT)
        with suppress(BrokenPipeError):  # no reply comes then
            os.write(self.child.stdin.fileno(), f"{json.dumps(request)}\n".encode())
        line = self.child.stdout.readline()
        if not line:
            raise BenchError(
                f"{self.contestant} ended with status {self.child.wait()} in {request}"
            )
        self.child.send_signal(signal.SIGSTOP)
        reply = json.loads(line)
        if "error" in reply:
            raise BenchError(f"{self.contestant} failed in {request}:\n{reply['error']}")
        return reply["value"]


@dataclass
class Contest:
    peers_python: str
    rounds: int
    seconds: float
    device: str = "cpu"

    def interpreter(self, contestant: str) -> str:
        # NumPy is the one beside Cotan: pip's has OpenBLAS, where conda's shares PyTorch's MKL.
        is_peer = CONTESTANTS[contestant].framework in ("torch", "jax")
        return self.peers_python if is_peer else sys.executable

    def environment(self) -> dict[str, str]:
        environment = {**os.environ, "JAX_PLATFORMS": "cpu"}
        for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they pin slower kernels
            environment.pop(name, None)
        # With any compiler but conda's own, its torch.compile silently does not vectorize.
        compiler = Path(self.peers_python).with_name("g++")
        if compiler.exists():
            environment["CXX"] = str(compiler)
        return environment

    @contextmanager
    def start(
        self, contestant: str, condition: Condition = USUAL, **variables: str
    ) -> Iterator[Process]:
        worker = Path(__file__).with_name("worker.py")
        with subprocess.Popen(
            [self.interpreter(contestant), worker, contestant, self.device],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=self.environment() | dict(condition.variables) | variables,
        ) as child:
            try:
                # It imports its framework, and starts its threads, only at the first request.
                os.sched_setaffinity(child.pid, condition.cores or CORES)
                process = Process(contestant, child, condition)
                process.ask("version")  # so that its import is over before anything is timed
                yield process
            finally:
                child.kill()

    def measure(
        self, rows: list[str], contestants: list[str], condition: Condition = USUAL
    ) -> dict[str, Result]:
        """The rows in turn, in the same processes."""
        with ExitStack() as stack:
            processes = {
                name: stack.enter_context(self.start(name, condition))
                for name in contestants
                if any((name, row) not in NOT_ENTERED for row in rows)
            }
            return {row: self.measure_row(row, processes) for row in rows}

    def measure_under(self, row: str, contestant: str, conditions: list[Condition]) -> Result:
        """One contestant against itself. The figures go by the conditions' titles."""
        with ExitStack() as stack:
            processes = {
                each.title: stack.enter_context(self.start(contestant, each)) for each in conditions
            }
            return self.measure_row(row, processes, with_limit=False)

    def measure_row(
        self, row: str, processes: dict[str, Process], with_limit: bool = True
    ) -> Result:
        print(f"timing {row}", file=sys.stderr, flush=True)
        result, outputs = Result({name: [] for name in processes}), {}
        with ThreadPoolExecutor() as pool:  # compiling takes long, and is not timed
            loads = {name: pool.submit(each.ask, "load", row) for name, each in processes.items()}
        for name, process in processes.items():
            try:
                loaded = loads[name].result()
                outputs[name], result.memory[name] = loaded["results"], loaded["memory"]
            except BenchError as error:
                refusal = REFUSALS.get((process.contestant, kind_of(row)))
                if not refusal or refusal not in str(error):
                    raise
        if outputs:
            check_agreement(row, outputs)
        order = list(outputs)
        for _ in range(self.rounds):
            for name in order:
                result.rounds[name].append(processes[name].time_round(self.seconds))
                if with_limit and name in MEASURE_LIMITS and work_of(row):
                    result.limit = max(result.limit, processes[name].ask("limit", row))
            order = order[1:] + order[:1]
        return result
