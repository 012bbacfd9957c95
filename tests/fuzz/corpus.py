"""Writes the fuzzers' starting inputs and dictionaries into a folder, with Cotan's own writers."""

import argparse
import contextlib
import hashlib
import io
import random
import re
import tempfile
from pathlib import Path

import numpy as np
from fuzz import compare, grammar
from op_table.rows import ALL, FLOATS, ROWS
from programs import saving
from programs.test_round_trips import Gap
from test_ops import dense, function_of, samples, strided

import cotan as ct
from cotan import _C, nn
from cotan._nested import leaves, map_leaves, with_leaves
from cotan.testing._check_op import MODES

STORED = Path(__file__).parents[1] / "programs"
LONGEST = 8000
RANDOM_FUNCTIONS = 60
chance = random.Random(0)


class Saved(Exception):
    """Takes a file out of the code that expects a call's results."""


def saving_instead(compiled):
    def call(*args):
        raise Saved(saving.saved(compiled, *args))

    return call


def with_gradients(function):
    def call(*tensors):
        floats = [i for i, x in enumerate(tensors) if x.is_floating_point()]

        def total(*given):
            return sum(y.sum() for y in leaves(function(*given), ct.Tensor))

        return ct.grad(total, tuple(floats))(*tensors)

    return call


def saving_mode(around):
    def mode(function):
        def call(*args, **kwargs):
            gaps = map_leaves(lambda x: Gap() if isinstance(x, ct.Tensor) else x, (args, kwargs))

            def of_tensors(*tensors):
                given, named = with_leaves(gaps, Gap, tensors)
                return function(*given, **named)

            saving_instead(around(of_tensors))(*leaves((args, kwargs), ct.Tensor))

        return call

    return mode


def file_from(work, *args):
    """None for what no graph can hold."""
    try:
        with contextlib.suppress(ct.CompileError):
            work(*args)
    except Saved as saved:
        return saved.args[0]
    return None


def calls_of_ops():
    MODES.update(forward=saving_mode(lambda f: f), backward=saving_mode(with_gradients))
    for name, row in ROWS.items():
        cases = [sample for sample in samples(name) if sample.size < 5000]
        for sample in chance.sample(cases, min(len(cases), 3)):
            dtype = chance.choice([*sample.dtypes, sample.dtypes[0]])
            way = "backward" if sample.order and dtype in FLOATS else "forward"
            arguments = sample.trial(dtype, chance.choice([dense, strided])).arguments()
            way = chance.choice([way, "forward"])
            yield file_from(sample.call, function_of(row, mode=way), arguments)


def random_functions():
    def observe(f, plan):
        net = compare.State(np.random.default_rng(0))
        function, _ = compare.WAYS[plan.way](f, net, saving_instead)
        function(*(ct.rand(4, dtype=ct.float64) for _ in range(3)))

    ways = ["without gradients", "without gradients", "one derivative inside", "a training step"]
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(RANDOM_FUNCTIONS * len(ways)):
            with compare.loaded(grammar.source_of(grammar.random_tree(seed)), Path(folder)) as f:
                yield file_from(observe, f, compare.Plan(seed, ways[seed % len(ways)], {}, "cpu"))


def training_step(model, kind, x):
    optimizer = kind(model.parameters(), lr=0.01)

    def step(x):
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        print(f"{loss.item():+08.3f} {loss.item()}", loss)
        assert loss >= 0, "negative"
        return loss

    return saving.saved(step, x)


def training_steps():
    for name in ["SGD", "Adam", "AdamW", "Adamax", "RMSprop", "Adagrad", "Adadelta", "NAdam"]:
        yield training_step(nn.Linear(2, 3), getattr(ct.optim, name), ct.ones(2, 2))
    narrow = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 1))
    yield training_step(narrow, ct.optim.SGD, ct.ones(4096, 2))
    pooled = nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout())
    yield training_step(pooled, ct.optim.SGD, ct.ones(2, 1, 6, 6))


def loops():
    def halving(x, y):
        while x.sum() > 0.2:
            z = y
            while z.sum() > 0.4:
                z = z * x * 0.5
            x = x * 0.5 if z[0] > 0.1 else x * z
        return x.sum()

    first = ct.grad(halving)
    for function in [halving, first, ct.grad(lambda x, y: first(x, y).sum())]:
        yield saving.saved(function, ct.ones(3), ct.ones(3))


def program_texts():
    for text in (STORED / "calls-v1.txt").read_text().strip().split("\n\n"):
        results = re.findall(r"(%\d+)=\w+\*(\d+)", text.rpartition("->")[2])
        yield f"{text}\n" + "".join(f'output "{v}" {v}[{count}]\n' for v, count in results)
    for source in [calls_of_ops, random_functions, training_steps, loops]:
        for content in filter(None, source()):
            yield re.sub(r"(?m)^note .*\n", "", saving.text_of(content))


def file_of(value):
    file = io.BytesIO()
    ct.save(value, file)
    return file.getvalue()


def safetensors_files():
    yield file_of({})
    yield file_of({str(dtype): ct.ones(2, dtype=dtype) for dtype in ALL})
    for shape in [(), (0,), (3, 0, 2), (2, 3), (1,) * 16]:
        yield file_of({"x": ct.ones(shape), 'é\n"': ct.ones(shape, dtype=ct.bool)})
    yield file_of({"model": nn.Linear(2, 2).state_dict(), "epoch": 3})
    yield training_step(nn.Linear(1, 1), ct.optim.SGD, ct.ones(1, 1))
    yield from map(Path.read_bytes, sorted(STORED.with_name("stored").glob("*.safetensors")))
    yield from [b"version https://git-lfs", b"<html>", b"PK\3\4", b'{"a": 1}']


def write(folder, inputs, words):
    folder.mkdir(parents=True, exist_ok=True)
    for content in inputs:
        (folder / hashlib.sha1(content).hexdigest()).write_bytes(content)
    entries = ["".join(f"\\x{byte:02x}" for byte in word.encode()) for word in sorted(words)]
    folder.with_suffix(".dict").write_text("".join(f'"{entry}"\n' for entry in entries))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    ct.manual_seed(0)
    texts = [text for text in program_texts() if len(text) <= LONGEST]
    words = {word for text in texts for word in re.findall(r"\b[a-z_]{2,}\w*=?", text)}
    words |= {op["name"] for op in _C.op_table()} | {" -> ", " _", "^1", "{}", "{:+09.3e}", "\\0a"}
    write(folder / "program", [text.encode() for text in texts], words)
    keys = ["dtype", "shape", "data_offsets", "__metadata__", "cotan.version", "cotan.program"]
    words = {f'"{key}":' for key in keys} | {
        "null",
        "true",
        "1e3",
        "\\u0000",
        "\\u009b",
        "[]",
        "{}",
    }
    write(folder / "safetensors", safetensors_files(), words)


main()
