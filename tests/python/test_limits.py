"""The limits of docs/limits.md. tests/c/test_limits.c has those that need a small stack in C."""

import io
import json
import resource
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import cotan as ct
from cotan import nn

# ---- Past a limit ----


def framed(header):
    text = json.dumps(header).encode()
    return io.BytesIO(len(text).to_bytes(8, "little") + text)


def nested(depth, value=1, wrap=lambda inner: [inner]):
    for _ in range(depth):
        value = wrap(value)
    return value


def with_long_header(folder):
    with open(folder / "long", "wb") as file:
        file.write((100_000_008).to_bytes(8, "little") + b"{")
        file.truncate(200_000_000)
    return folder / "long"


def descend(x, depth):
    return descend(x, depth - 1) if depth and x > 0 else x + 1


def refusals(folder):
    entry = {"dtype": "U8", "data_offsets": [0, 0]}
    deep_object = {"cotan.object": '{"list":[' * 200 + "]}" * 200}
    return [
        ("16", lambda: ct.zeros([1] * 17)),
        ("16", lambda: ct.tensor(nested(100_000))),
        ("16", lambda: ct.load(framed({"x": entry | {"shape": [0] * 100_000}}))),
        ("too many elements", lambda: ct.empty(2**40, 2**40)),
        ("memory", lambda: ct.empty(2**40)),
        ("limit is 100000000", lambda: ct.load(with_long_header(folder))),
        ("limit is 100000000", lambda: ct.save("x" * 100_000_000, folder / "never")),
        ("150 deep", lambda: ct.save(nested(100_000), folder / "never")),
        ("150 deep", lambda: ct.load(framed({"__metadata__": deep_object}))),
        ("200|recursion", lambda: ct.compile(descend)(ct.ones(()), 10**6)),
    ]


def refuse_all(folder):
    ct.set_num_threads(1)
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
    for message, attempt in refusals(Path(folder)):
        with pytest.raises((ValueError, RuntimeError, MemoryError), match=message):
            attempt()
    assert not Path(folder, "never").exists()


def in_new_process(function, *args):
    """So that a crash or a cap is this test's alone."""
    code = f"import sys; sys.path[:] = {sys.path}\nimport test_limits\n"
    code += f"test_limits.{function.__name__}(*{args})"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]


def test_refusals_come_within_a_gigabyte_and_seconds(tmp_path):
    in_new_process(refuse_all, str(tmp_path))


# ---- Within the limits ----


def deepest_inputs():
    for value in nested(149), nested(45, nn.ReLU(), nn.Sequential):
        ct.save(value, file := io.BytesIO())
        assert repr(ct.load(io.BytesIO(file.getvalue()))) == repr(value)
    assert ct.compile(ct.grad(descend))(ct.ones(()), 60).item() == 1
    x = ct.ones(1, requires_grad=True)
    nested(20_000, x, lambda y: y.view(1) + 1).backward()
    assert x.grad.item() == 1


def on_a_small_stack():
    threading.stack_size(256 << 10)
    ThreadPoolExecutor().submit(deepest_inputs).result()


def test_deep_inputs_on_a_small_stack():
    in_new_process(on_a_small_stack)


def test_a_clash_among_many_tensors_that_have_moved():
    """Past 64 of them, a sort looks for the clash."""

    def add_to_last(parts):
        parts[-1].add_(1)
        return parts[-2] + 0

    compiled, whole = ct.compile(lambda *parts: add_to_last(parts)), ct.zeros(3)
    calls = [[ct.zeros(2) for _ in range(100)] for _ in range(4)]
    calls[1][:2] = whole[:2], whole[1:]  # both are only read
    assert [compiled(*parts).tolist() for parts in calls[:2]] == [[0, 0]] * 2
    assert compiled.trace_count == 1
    calls[2][-2:] = whole[:2], whole[1:]
    assert compiled(*calls[2]).tolist() == [0, 1]
    calls[3][-2:] = whole[1:], whole[:2]
    assert compiled(*calls[3]).tolist() == [2, 1]


def test_a_cache_limit_that_is_no_size():
    for limit in -1, 2**64:
        with pytest.raises(ct.ArgumentError, match="set_cache_limit: the limit must be from 0"):
            ct.set_cache_limit(limit)
    with pytest.raises(TypeError, match="'limit' must be an int, not float"):
        ct.set_cache_limit(1e9)
