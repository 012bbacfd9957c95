"""`python -m cotan`. Each test starts a process, so each checks several things."""

import os
import pickle
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import cotan as ct
from cotan import _runner
from cotan.__main__ import main
from cotan._runner.version import following


@pytest.fixture
def cotan(tmp_path):
    """Runs the command in a folder of these files, where a `torch` that fails is installed."""
    installed = tmp_path / "installed"
    (installed / "torch").mkdir(parents=True)
    (installed / "torch" / "__init__.py").write_text("raise SystemExit('the other torch')")
    (installed / "torch" / "fft.py").touch()
    search = os.pathsep.join([str(Path(ct.__file__).parents[1]), str(installed)])

    def run(*args, files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(textwrap.dedent(text).lstrip())
        return subprocess.run(
            [sys.executable, "-m", "cotan", *args],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": search},
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )

    return run


def test_a_script_runs_as_under_python_with_torch_mapped(cotan, tmp_path):
    script = """
        import importlib.util, pickle, sys
        import neighbour
        import torch, cotan
        import torch.nn.functional as F
        from torch.nn.modules.linear import Linear
        from torch.nn.parallel import DistributedDataParallel
        from torch.distributed import init_process_group

        from torchvision.transforms import v2
        import torchvision.datasets as datasets

        class Own: ...

        fake = datasets.FakeData(2, (1, 2, 2), transform=v2.ToTensor())
        [(images, _)] = torch.utils.data.DataLoader(fake, 2, num_workers=1)
        assert images.shape == (2, 1, 2, 2) and datasets is cotan.vision.datasets
        assert torch is cotan and F is cotan.nn.functional and Linear is cotan.nn.Linear
        assert type(pickle.loads(pickle.dumps(Own()))) is Own
        assert importlib.util.find_spec("torch") and torch.__version__ >= "2.2"
        print(__name__, __file__, sys.argv, sys.path[0])
        for use in [
            "torch.fft", "torch.nn.Nothing", "F.nothing", "import torch.fft",
            "from torch import fft", "import torch.linalg.nothing",
            "from torch.nn.functional import nothing", "from torchvision import ops",
        ]:
            try:
                exec(use)
            except (AttributeError, ImportError) as error:
                print(type(error).__name__, str(error).partition(",")[0])
        assert not hasattr(torch, "fft")
        sys.exit(7)
    """
    done = cotan("app/a.py", "-h", "--", "é", files={"app/a.py": script, "app/neighbour.py": ""})
    assert (done.returncode, done.stderr) == (7, "")
    assert done.stdout.splitlines() == [
        f"__main__ {tmp_path}/app/a.py ['app/a.py', '-h', '--', 'é'] {tmp_path}/app",
        "AttributeError Cotan lacks torch.fft",
        "AttributeError Cotan lacks torch.nn.Nothing",
        "AttributeError Cotan lacks torch.nn.functional.nothing",
        "ModuleNotFoundError Cotan lacks torch.fft",
        "ImportError Cotan lacks torch.fft",
        "ModuleNotFoundError Cotan lacks torch.linalg.nothing",
        "ImportError Cotan lacks torch.nn.functional.nothing",
        "ImportError Cotan lacks torchvision.ops",
    ]


def test_a_package_runs_and_its_traceback_is_its_own(cotan, tmp_path):
    files = {
        "pkg/__init__.py": "import torch",
        "pkg/__main__.py": "import sys\nfrom . import torch\nprint(sys.argv[1:])\ntorch.nothing",
    }
    done = cotan("-m", "pkg", "x", files=files)
    assert (done.returncode, done.stdout) == (1, "['x']\n")
    places = [line for line in done.stderr.splitlines() if line.startswith("  File")]
    assert places == [f'  File "{tmp_path}/pkg/__main__.py", line 4, in <module>']
    assert "Cotan lacks torch.nothing" in done.stderr


def test_workers_get_the_mapping(cotan):
    script = """
        import torch
        import torch.multiprocessing as mp

        def work(rank, method):
            print(method, torch.__name__, flush=True)
            assert method == "spawn"

        if __name__ == "__main__":
            for method in "spawn", "forkserver":
                mp.spawn(work, (method,), start_method=method)
    """
    done = cotan("a.py", files={"a.py": script})
    assert done.stdout == "spawn cotan\nforkserver cotan\n"
    assert done.stderr.endswith("RuntimeError: spawn: process 0 ended with status 1\n")


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [(["no.py"], 2, "can't open file"), (["-m", "no.such"], 1, "no module named 'no.such'")],
)
def test_a_missing_program(cotan, args, status, message):
    done = cotan(*args, files={})
    assert done.returncode == status
    assert done.stderr.startswith(f"cotan: {message}")


@pytest.mark.parametrize("args", [[], ["-m"], ["inspect"], ["inspect", "a", "b"], ["--what"]])
def test_a_wrong_command_line(args, capsys):
    assert main(args) == 2
    assert capsys.readouterr().err.startswith("usage: cotan")


def test_importing_cotan_maps_nothing():
    assert not _runner.is_active
    assert sys.modules.get("torch") is not ct


def test_the_version_compares_as_one():
    version = following("2.13.0")
    assert version == f"2.13.0+cotan.{ct.__version__}"
    assert "2.2" < version < "10" and (2, 9) <= version <= (2, 13) and version > "1.13.1+cpu"
    assert type(pickle.loads(pickle.dumps(version))) is str


def positive_sum(x, calls):
    x += 1
    calls.append(len(calls))
    return x[x > 0].sum()


def test_under_the_runner_a_refusal_is_one_warning(monkeypatch):
    monkeypatch.setattr(_runner, "is_active", True)
    compiled, x, calls = ct.compile(positive_sum), ct.tensor([-5.0, 1.0]), []
    with pytest.warns(UserWarning, match="runs eagerly: .*test_runner.py") as caught:
        assert compiled(x, calls) == 2
    assert [warning.filename for warning in caught] == [__file__]
    assert compiled(x, calls) == 3
    assert calls == [0, 1]
    with pytest.raises(ct.CompileError):
        ct.compile(fullgraph=True)(positive_sum)(x, calls)


def test_under_the_runner_a_mistake_is_raised_and_endless_tracing_stops(monkeypatch):
    monkeypatch.setattr(_runner, "is_active", True)
    compiled = ct.compile(lambda x, count: x.view(2) * count)
    with pytest.raises(ct.ShapeError):
        compiled(ct.ones(3), 0)
    with pytest.warns(UserWarning) as caught:
        assert [compiled(ct.ones(2), count)[0] for count in range(70)] == list(range(70))
    assert compiled.trace_count == 64 and "runs eagerly" in str(caught[-1].message)


@pytest.mark.parametrize("under_the_runner", [False, True])
def test_under_the_runner_only_calling_a_compiled_module_traces(monkeypatch, under_the_runner):
    class Doubler(ct.nn.Module):
        def forward(self, x):
            return ct.cat([x, x])

        def generate(self, x):
            return self(self(x))

    monkeypatch.setattr(_runner, "is_active", under_the_runner)
    compiled = ct.compile(Doubler())
    assert compiled.eval() is compiled
    assert compiled.generate(ct.ones(1)).tolist() == [1] * 4
    assert compiled.trace_count == (0 if under_the_runner else 2)
    compiled(ct.ones(3))
    assert compiled.trace_count == (1 if under_the_runner else 3)


def test_pytorchs_options_of_compile():
    net = ct.nn.Linear(2, 2)
    compiled = ct.compile(net, mode="max-autotune", dynamic=True, backend="eager", options={})
    assert compiled._orig_mod is net
    assert ct.compile(net, disable=True) is net
    for _ in range(2):
        compiled(ct.ones(2))
        ct.compiler.reset()
    assert compiled.trace_count == 2
    with pytest.raises(ValueError, match="'fastest'"):
        ct.compile(net, mode="fastest")
    with pytest.raises(NotImplementedError, match="backend"):
        ct.compile(net, backend=print)


def test_a_disabled_function_is_never_traced():
    disabled = ct.compiler.disable(reason="it counts")(ct.compiler.is_compiling)
    assert ct.compile(disabled)() is False
    with pytest.raises(ct.CompileError, match="it counts"):
        ct.compile(lambda: not disabled())()
