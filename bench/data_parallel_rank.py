"""One rank of data_parallel.py. It leaves its measurements in FOLDER, as JSON.

usage: data_parallel_rank.py FRAMEWORK RANK ROUNDS SECONDS FOLDER LINK
"""

import importlib
import json
import os
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import problems
import sizes
import workloads

ROW = "cnn"
KINDS = "apart", "connected"
EXCHANGES = 30


def make_step(fw, rank, is_connected, compiles):
    """A step of `ROW`, a function that restores its weights, and their count."""
    model, _ = workloads.cnn(fw, sizes.MODELS[ROW])
    weights = {
        name: fw.tensor(problems.initial_value(name, tuple(value.shape)))
        for name, value in model.named_parameters()
    }
    net = fw.nn.parallel.DistributedDataParallel(model) if is_connected else model
    optimizer = fw.optim.AdamW(model.parameters(), problems.LEARNING_RATE, fused=True)
    x, y = map(fw.tensor, problems.batch(ROW))

    def step(x, y):
        optimizer.zero_grad()
        fw.nn.functional.cross_entropy(net(x), y).backward()
        optimizer.step()

    run = partial(fw.compile(step) if compiles else step, x.roll(rank, -1), y)
    return run, partial(model.load_state_dict, weights), sum(map(fw.numel, weights.values()))


def seconds_each(dist, function, count):
    dist.barrier()
    start = time.perf_counter()
    for _ in range(count):
        function()
    return (time.perf_counter() - start) / count


def time_steps(fw, rank, compiles, rounds, seconds):
    """The kinds of step take turns, so that all meet the same noise."""
    dist = fw.distributed
    steps = {name: make_step(fw, rank, name == "connected", compiles) for name in KINDS}
    for run, rewind, _ in steps.values():
        rewind()
        seconds_each(dist, run, 3)
    alone, *rest = steps["apart"]
    steps["in time"] = (lambda: (alone(), dist.barrier()), *rest)  # what waiting alone costs
    count = fw.tensor(max(2, round(seconds / seconds_each(dist, steps["apart"][0], 3))))
    dist.broadcast(count, 0)
    times = {name: [] for name in steps}
    for _ in range(rounds):
        for name, (run, rewind, _) in steps.items():
            rewind()
            times[name].append(seconds_each(dist, run, int(count)))
    return times, steps["apart"][2]


def main(framework, rank, rounds, seconds, folder, link):
    rank, cores = int(rank), sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {cores[rank % len(cores)]})
    fw, dist = map(importlib.import_module, (framework, f"{framework}.distributed"))
    fw.set_num_threads(1)
    if framework == "cotan":
        dist.init_process_group("mpi", rank=rank, world_size=2)
    else:
        dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    result = {"steps": {}, "version": str(fw.__version__)}
    for compiles in (False, True) if framework == "cotan" else (False,):
        mode = "compiled" if compiles else "eager"
        result["steps"][mode], count = time_steps(fw, rank, compiles, int(rounds), float(seconds))
    sent = Path("/sys/class/net", link, "statistics/tx_bytes")
    for name, length in ("small", 1), ("whole", count):
        exchange, before = partial(dist.all_reduce, fw.zeros(length)), int(sent.read_text())
        result[name] = statistics.median(seconds_each(dist, exchange, EXCHANGES) for _ in range(3))
        result["sent"] = (int(sent.read_text()) - before) / (3 * EXCHANGES)
    result["bytes"] = sizes.FLOAT_BYTES * count
    Path(folder, f"{rank}.json").write_text(json.dumps(result))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
