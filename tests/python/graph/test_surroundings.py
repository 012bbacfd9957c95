"""Where a function's source is, and the process around a compiled call."""

import gc
import importlib.util
import linecache
import os
import random
import signal
import threading
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from comparing import tensor

import cotan as ct

BRANCHING = "def f(x):\n    return x * 2 if x > 0 else x\n"


def without_source(text, **names):
    names |= {"ct": ct, "__name__": "session"}
    exec(compile(text, "<stdin>", "exec"), names)
    return names


def imported(path, text):
    path.write_text(text)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    exec(compile(text, str(path), "exec"), vars(module))
    return module


def test_a_notebook_cell(monkeypatch):
    name = "<cell 1>"
    monkeypatch.setitem(linecache.cache, name, (0, None, BRANCHING.splitlines(True), name))
    names = {}
    exec(compile(BRANCHING, name, "exec"), names)
    assert [ct.compile(names["f"])(tensor(value)).item() for value in (1.0, -1.0)] == [2, -1]


def test_lambdas_on_one_line():
    pair = (lambda x: x + 1 if x > 0 else x), (lambda x: x - 1 if x > 0 else x)
    assert [ct.compile(function)(tensor(5.0)).item() for function in pair] == [6, 4]


def test_source_that_has_changed_is_not_used(tmp_path):
    path = tmp_path / "edited.py"
    module = imported(path, BRANCHING + "def g(x):\n    return x * 2\n")
    path.write_text((BRANCHING + "def g(x):\n    return x * 2\n").replace("2", "3"))
    assert ct.compile(module.g)(tensor(1.0)) == 2
    with pytest.raises(ct.CompileError, match="has changed"):
        ct.compile(module.f)(tensor(1.0))
    assert ct.compile(imported(path, BRANCHING.replace("2", "40")).f)(tensor(1.0)) == 40


def test_without_source_reads_are_guarded(capsys):
    config = types.SimpleNamespace(scales=[2])
    text = "def g(x): return x + shift\ndef f(x):\n print('at', x)\n return g(x) * config.scales[0]"
    names = without_source(text, config=config, shift=1)
    compiled, x = ct.compile(names["f"]), ct.tensor(1)
    assert (compiled(x), compiled(x), compiled.trace_count) == (4, 4, 1)
    config.scales[0] = 3
    assert compiled(x) == 6
    names["shift"] = 2
    assert compiled(x) == 9
    assert capsys.readouterr().out == "at tensor(1)\n" * 4


def test_without_source_unnamed_attributes_are_guarded():
    config = types.SimpleNamespace(scale=2)
    names = without_source("f = lambda x: x * config.__dict__['scale']", config=config)
    compiled = ct.compile(names["f"])
    assert compiled(tensor(1.0)) == 2
    config.scale = 3
    assert compiled(tensor(1.0)) == 3


def test_without_source_a_step_compiles():
    net = ct.nn.Linear(1, 1, bias=False)
    ct.nn.init.ones_(net.weight)
    optimizer = ct.optim.SGD(net.parameters(), 0.5)
    text = "def step(x):\n optimizer.zero_grad()\n net(x).sum().backward()\n optimizer.step()"
    step = ct.compile(without_source(text, net=net, optimizer=optimizer)["step"])
    step(ct.ones(1))
    optimizer.param_groups[0]["lr"] = 2
    step(ct.ones(1))
    assert (net.weight.item(), step.trace_count) == (-1.5, 1)


def test_without_source_the_explicit_forms_work():
    names = without_source("f = lambda x: ct.cond(x > 0, lambda: x * 2, lambda: x)")
    assert [ct.compile(names["f"])(tensor(value)).item() for value in (1.0, -1.0)] == [2, -1]


@pytest.mark.parametrize(
    ("body", "match"),
    [
        ("x * 2 if x > 0 else x", "ct.cond"),
        ("x * getattr(log, 'scale', 1)", "getattr"),
        ("log.append(x)", "a change to a Python object"),
        ("x * random.random()", "new result at each call"),
    ],
)
def test_without_source_the_rest_is_refused(body, match):
    names = without_source(f"f = lambda x: {body}", log=[], random=random)
    with pytest.raises(ct.CompileError, match=f"<stdin>:1.*{match}"):
        ct.compile(names["f"])(tensor(1.0))
    assert names["log"] == []


def test_a_signal_interrupts_an_endless_loop():
    @ct.compile
    def spin(x):
        print("spinning", file=started)
        while x > 0:
            x = x + 1
        return x

    # The thread can only send the signal if the loop lets other threads run.
    timer = threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT))
    started = type("Starter", (), {"write": lambda self, text: text == "\n" and timer.start()})()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            spin(tensor(1.0))
    finally:
        signal.signal(signal.SIGINT, previous)


def test_threads_share_a_function():
    @ct.compile
    def count_up(box):
        x = box["x"]
        while x < 2000:
            x = x + 1
        return f"{x + box['x']}"

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda k: count_up({"x": ct.tensor(k)}), range(40)))
    assert results == [str(2000 + k) for k in range(40)]


def test_a_module_that_holds_its_compiled_method_is_collected():
    net = ct.nn.Linear(2, 2)
    net.fast = ct.compile(net.forward)
    net.fast(ct.ones(2))
    reference = weakref.ref(net)
    del net
    gc.collect()
    assert reference() is None
