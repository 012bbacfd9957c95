"""Trains for a long time on shapes that keep changing, and fails unless memory stays flat.

No cache is emptied during the run. Its first quarter fills them, and the last quarter is compared
with the second. Once all is dropped, the allocator must also hold just what it held at the start.
"""

import argparse
import contextlib
import gc
import io
import random
import resource
import statistics
import sys
import tempfile
import threading
import time
import warnings
from pathlib import Path

import numpy as np

import cotan as ct
import cotan.nn.functional as F

MIB = 1 << 20
ROUNDS_PER_SAMPLE = 10
FEWEST_SAMPLES = 200  # the C library's heap settles within the first 50


class Net(ct.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.convolution = ct.nn.Conv1d(4, width, 3, padding=1)
        self.norm = ct.nn.BatchNorm1d(width)
        self.recurrent = ct.nn.GRU(width, width, batch_first=True)
        self.attention = ct.nn.MultiheadAttention(width, 2, dropout=0.1, batch_first=True)
        self.head = ct.nn.Linear(width, 5)

    def forward(self, x):
        x, _ = self.recurrent(self.norm(self.convolution(x)).relu().transpose(1, 2))
        x = self.attention(x, x, x, need_weights=False)[0].mean(1)
        if x.mean() > 0:
            x = x.tanh()
        while x.abs().max() > 0.25:
            x = x * 0.5
        return self.head(x)


class Trainer:
    def __init__(self, width):
        self.net = Net(width)
        self.optimizer = ct.optim.AdamW(self.net.parameters())
        self.compiled_step = ct.compile(self.step)
        self.compiled_net = ct.compile(self.net)

    def step(self, x, y):
        self.optimizer.zero_grad()
        loss = F.cross_entropy(self.net(x), y)
        loss.backward()
        ct.nn.utils.clip_grad_norm_(self.net.parameters(), 1.0)
        self.optimizer.step()
        return loss.detach()


class Doubled(ct.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return grad * 2


def must_fail(kind, call, *args):
    try:
        call(*args)
    except kind:
        return
    raise AssertionError(f"{call} raised no {kind.__name__}")


class Workload:
    """Each public method is one kind of work. One trainer lasts for the whole run."""

    def __init__(self, folder):
        self.folder = folder
        self.random = random.Random(0)
        self.trainer = Trainer(16)

    def _batch(self):
        rows, length = self.random.randint(2, 24), self.random.randint(1, 24)
        return ct.randn(rows, 4, length), ct.randint(0, 5, (rows,))

    def eager(self):
        assert self.trainer.step(*self._batch()).isfinite()

    def compiled(self):
        batch = self._batch()
        for _ in range(3):
            assert self.trainer.compiled_step(*batch).isfinite()

    def backward_from_outside(self):
        self.trainer.compiled_net(self._batch()[0]).sum().backward()

    def second_derivatives(self):
        x = ct.randn(self.random.randint(1, 500), requires_grad=True)
        x.register_hook(lambda grad: grad + 1)
        Doubled.apply(x).sin().sum().backward(create_graph=True)
        x.grad.square().sum().backward()

    def large_tensors(self):
        count = int(2 ** self.random.uniform(10, 21))
        (ct.from_numpy(np.ones(count, np.float32)) * 2).numpy()

    def checkpoints(self):
        path = self.folder / "checkpoint"
        ct.save([self.trainer.net.state_dict(), self.trainer.optimizer.state_dict()], path)
        weights, state = ct.load(path)
        self.trainer.net.load_state_dict(weights)
        self.trainer.optimizer.load_state_dict(state)

    def new_model_and_program(self):
        trainer, batch = Trainer(2 * self.random.randint(1, 16)), self._batch()
        trainer.compiled_step.save(self.folder / "program", *batch)
        program = ct.load_program(self.folder / "program")
        assert program(*batch).isfinite()
        program.cancel()
        must_fail(RuntimeError, program, *batch)

    def errors(self):
        x, y = self._batch()
        must_fail(ValueError, self.trainer.step, x[:, :3], y)
        must_fail(ValueError, self.trainer.compiled_step, x[:, :3], y)
        must_fail(IndexError, self.trainer.compiled_step, x, y + 5)
        must_fail(ct.CompileError, ct.compile(lambda x: x[x > 0]), x)
        must_fail(ct.serialization.LoadError, ct.load, io.BytesIO(self.random.randbytes(99)))

    def profile_and_print(self):
        with ct.profiler.profile(record_shapes=True) as profile:
            self.eager()
        with contextlib.redirect_stdout(io.StringIO()):
            ct.print(profile.key_averages().table(), self._batch()[0])

    def passing_thread(self):
        losses, batch = [], self._batch()
        thread = threading.Thread(target=lambda: losses.append(self.trainer.step(*batch)))
        thread.start()
        thread.join()
        assert losses[0].isfinite()


KINDS = [work for name, work in vars(Workload).items() if not name.startswith("_")]


def sample():
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return (
        pages * resource.getpagesize() / MIB,
        ct.memory_reserved() / MIB,
        sys.getallocatedblocks(),
    )


def run(folder, seconds, fewest_samples):
    workload, samples, end = Workload(folder), [], time.monotonic() + seconds
    while time.monotonic() < end or len(samples) < fewest_samples:
        for work in KINDS * ROUNDS_PER_SAMPLE:
            work(workload)
        samples.append(sample())
    return samples


def bytes_left():
    gc.collect()
    ct.empty_cache()
    return ct.memory_reserved()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    minutes = parser.parse_args().minutes
    warnings.filterwarnings("ignore", message=".*traced")
    ct.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        run(Path(folder), 0, 1)
        before = bytes_left()
        samples = run(Path(folder), minutes * 60, FEWEST_SAMPLES)
        after = bytes_left()

    print(f"{len(samples) * ROUNDS_PER_SAMPLE} rounds, {time.process_time():.0f} s of CPU time")
    faults, quarter = [], len(samples) // 4
    measures = ["resident MiB", "allocator's MiB", "Python's blocks"]
    for name, values in zip(measures, zip(*samples)):
        medians = [statistics.median(values[i * quarter :][:quarter]) for i in range(4)]
        print(f"{name:16} by quarter:", *(f"{median:10.1f}" for median in medians))
        if medians[3] > 1.05 * medians[1]:
            faults.append(f"{name} grew by over 5%")
    print(f"with all dropped, the allocator held {before} bytes before and {after} after")
    if after != before:
        faults.append("the allocator's count is not what it was")
    sys.exit("; ".join(faults) or None)


if __name__ == "__main__":
    main()
