"""Runs the contestants in turn, each in a process of its own, and checks that they agree."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from contestants import CONTESTANTS

# What a contestant is known to say when it cannot run a row. Any other failure ends the run.
REFUSALS = {("torch-compile", "pinn"): "double backward"}
# ct.grad_norm gives Python floats from one kernel, so there is nothing to compile.
NOT_ENTERED = {("cotan-compile", "grad_norm")}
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
class Process:
    """A worker. It is stopped between requests, so that its idle threads cannot spin."""

    contestant: str
    child: subprocess.Popen

    def ask(self, *request: Any) -> Any:
        self.child.send_signal(signal.SIGCONT)
        print(json.dumps(request), file=self.child.stdin, flush=True)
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
    def start(self, contestant: str, **variables: str) -> Iterator[Process]:
        with subprocess.Popen(
            [self.interpreter(contestant), Path(__file__).with_name("worker.py"), contestant],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=self.environment() | variables,
        ) as child:
            try:
                process = Process(contestant, child)
                process.ask("version")  # so that its import is over before anything is timed
                yield process
            finally:
                child.kill()

    def measure(self, rows: list[str], contestants: list[str]) -> dict[str, dict[str, list[float]]]:
        """The seconds per call in each round, by row and contestant. One that refuses has none."""
        with ExitStack() as stack:
            processes = [stack.enter_context(self.start(name)) for name in contestants]
            return {row: self.measure_row(row, processes) for row in rows}

    def measure_row(self, row: str, processes: list[Process]) -> dict[str, list[float]]:
        print(f"timing {row}", file=sys.stderr, flush=True)
        processes = [each for each in processes if (each.contestant, row) not in NOT_ENTERED]
        times: dict[str, list[float]] = {process.contestant: [] for process in processes}
        results = {}
        for process in processes:
            try:
                results[process.contestant] = process.ask("load", row)["results"]
            except BenchError as error:
                refusal = REFUSALS.get((process.contestant, row))
                if not refusal or refusal not in str(error):
                    raise
        if results:
            check_agreement(row, results)
        order = [process for process in processes if process.contestant in results]
        for _ in range(self.rounds):
            for process in order:
                times[process.contestant].append(process.ask("round", self.seconds))
            order = order[1:] + order[:1]
        return times
