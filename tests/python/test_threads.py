"""Python's threads, forked children, deep graphs, start-up and shutdown."""

import os
import subprocess
import sys
import textwrap
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import cotan as ct
from cotan._compile import source as sources


def run_python(source, **variables):
    """The output of a fresh interpreter, which must end well."""
    path = str(Path(ct.__file__).parent.parent)
    done = subprocess.run(
        [sys.executable, "-c", "import cotan as ct\n" + textwrap.dedent(source)],
        env={**os.environ, "PYTHONPATH": path, **variables},
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def test_grad_mode_belongs_to_a_thread():
    with ct.no_grad(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(ct.is_grad_enabled).result()


def test_threads_differentiate_through_shared_weights():
    weight = ct.ones(300, 300, requires_grad=True)

    def gradient(scale):
        x = ct.from_numpy(np.full((300, 300), scale, np.float32))
        (grad,) = ct.autograd.grad((x @ weight).sum(), weight)
        return grad.min().item(), grad.max().item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(gradient, range(40))) == [(300 * n, 300 * n) for n in range(40)]


@pytest.fixture
def four_threads():
    """They take turns as often as Python allows."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(4) as pool:
        yield pool
    sys.setswitchinterval(interval)


def test_threads_trace_train_and_save_at_once(four_threads, tmp_path):
    def train(name):
        net = ct.nn.Linear(256, 256)
        ct.nn.init.eye_(net.weight)
        ct.nn.init.zeros_(net.bias)
        optimizer = ct.optim.Adam(net.parameters())

        def step(x):
            optimizer.zero_grad()
            loss = net(x).square().mean()
            while loss > 1:
                loss = loss / 2
            loss.backward()
            optimizer.step()
            return loss.detach()

        x, compiled = ct.arange(256 * 256.0).sin().view(256, 256) * 9, ct.compile(step)
        losses = [function(x).item() for function in (step, compiled, compiled)]
        compiled.save(tmp_path / name, x)
        return [*losses, ct.load_program(tmp_path / name)(x).item()]

    together = list(four_threads.map(train, "abcd"))
    assert together == [train("alone")] * 4


def test_threads_differentiate_one_compiled_function(four_threads):
    weight = ct.ones(256, 256, requires_grad=True)

    @ct.compile
    def total(x):
        return (x @ weight).sum() if x[0, 0] >= 0 else x.sum()

    def gradient(scale):
        (grad,) = ct.autograd.grad(total(ct.full((256, 256), float(scale))), weight)
        return grad.min().item(), grad.max().item()

    assert list(four_threads.map(gradient, range(40))) == [(256 * n, 256 * n) for n in range(40)]


def test_threads_that_trace_leave_the_filters_of_warnings_alone(monkeypatch):
    before, find = list(warnings.filters), sources._candidates
    both_inside, first_is_done = threading.Barrier(2, timeout=60), threading.Event()

    def first(x):
        return x + 1

    def second(x):
        return x + 2

    other, one = ct.compile(second), ct.ones(1)

    def find_in_step(code, text):
        if code in (first.__code__, second.__code__) and not first_is_done.is_set():
            if code is first.__code__:
                pool.submit(other, one)
            both_inside.wait()
            assert code is first.__code__ or first_is_done.wait(60)
        return find(code, text)

    monkeypatch.setattr(sources, "_candidates", find_in_step)
    with ThreadPoolExecutor(1) as pool:
        assert ct.compile(first)(one).item() == 2
        first_is_done.set()
    assert warnings.filters == before


def test_only_a_large_kernel_lets_other_threads_run():
    small, large, ran, go = ct.ones(4), ct.ones(512, 512), [], threading.Event()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)
    try:
        other = threading.Thread(target=lambda: ran.append(go.wait()))
        other.start()
        go.set()
        for _ in range(10_000):
            small + small
        assert not ran
        assert any((large @ large, ran)[1] for _ in range(2000))
    finally:
        sys.setswitchinterval(interval)
    other.join()


def test_the_number_of_threads_changes_no_bit():
    x = ct.randn(700, 501, generator=ct.Generator())
    before, results = ct.get_num_threads(), []
    try:
        for count in (1, 2, 5):
            ct.set_num_threads(count)
            assert ct.get_num_threads() == count
            results.append((x.sum().item(), (x.T @ x).logsumexp(0).tolist()))
    finally:
        ct.set_num_threads(before)
    assert results[0] == results[1] == results[2]
    with pytest.raises(ValueError, match="threads"):
        ct.set_num_threads(0)


def test_settings_come_from_the_environment():
    source = "print(ct.get_num_threads(), ct.get_isa(), ct.available_isas()[-1])"
    assert run_python(source, COTAN_NUM_THREADS="3", COTAN_ISA="portable") == "3 portable portable"
    with pytest.raises(RuntimeError, match="sse1"):
        ct.set_isa("sse1")


def test_a_forked_child_finishes_a_threaded_op():
    source = """
        import os, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        x = ct.ones(512, 512)
        expected = (x @ x).sum().item()
        if os.fork() == 0:
            os._exit(7 if (x @ x).sum().item() == expected == 512**3 else 1)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run_python(source, COTAN_NUM_THREADS="4") == "7"


@pytest.mark.parametrize(
    "step",
    ["y = y + x", "y = y.view(1) + x", "y[0] = y[0] + x[0]", "y[[0]] += x", "y = Add.apply(y, x)"],
)
def test_deep_graphs_need_no_stack(step):
    source = f"""
        import threading

        class Add(ct.autograd.Function):
            @staticmethod
            def forward(ctx, y, x):
                ctx.earlier = y
                return y + x

            @staticmethod
            def backward(ctx, grad):
                return grad, grad

        def chain(x):
            y = ct.zeros(1)
            for _ in range(100_000):
                {step}
            return y

        def main():
            x = ct.ones(1, requires_grad=True)
            chain(x)
            chain(x).backward()
            print(x.grad.item())

        threading.stack_size(1 << 20)
        threading.Thread(target=main).start()
    """
    assert run_python(source) == "100000.0"


def test_the_import_loads_nothing_heavy():
    source = """
        import sys
        ct.ones(4) + 1
        print([name for name in ("numpy", "cotan.nn", "cotan.optim") if name in sys.modules])
        print(ct.nn.Linear.__name__, "optim" in dir(ct), hasattr(ct, "missing"))
    """
    assert run_python(source) == "[]\nLinear True False"


def test_the_interpreter_may_end_while_tensors_hold_python_objects():
    source = """
        import threading, numpy

        class Same(ct.autograd.Function):
            forward = backward = staticmethod(lambda ctx, x: x * 1)

        def multiply_forever():
            while True:
                x @ x

        x = ct.from_numpy(numpy.ones((300, 300))).requires_grad_()
        ct.kept = Same.apply(x)
        threading.Thread(target=multiply_forever, daemon=True).start()
        print(ct.kept.sum().item())
    """
    assert run_python(source) == "90000.0"


@pytest.mark.parametrize("count", ["0", "-2", "many", "2x", "1025"])
def test_a_bad_thread_count_in_the_environment_is_an_error(count):
    source = """
        try:
            ct.ones(2).exp()
        except ValueError as error:
            print(error)
        ct.set_num_threads(1)
        print(ct.ones(2).sum().item())
    """
    message, total = run_python(source, COTAN_NUM_THREADS=count).splitlines()
    assert f"COTAN_NUM_THREADS is '{count}'" in message
    assert total == "2.0"
