"""Which tests run on which devices.

A test that takes `device` runs once for each device, and puts its tensors there itself. With
`--device NAME`, the tests outside this folder run with that as the default device, unless they are
`cpu_only`. Without the option, the devices are USUAL, and only those in SAMPLE run there as well.
"""

import os
import warnings
from pathlib import Path

import pytest

import cotan as ct

ROOT = Path(__file__).parents[3]
PLUGIN = ROOT / os.environ.get("COTAN_BUILD", "build/release") / "examples/plugin/libcotan_toy.so"

USUAL = ["toy", "opencl"]

# The devices for the tests of a file, or for one test. OpenCL compiles each kernel, so it gets few.
SAMPLE = {
    "test_graph_numerics.py": ["toy"],
    "test_numerics.py::test_infinities_over_several_axes": ["toy"],
    "test_numerics.py::test_an_unused_masked_row_adds_no_nan": ["toy"],
    "test_numerics.py::test_other_squares_of_extreme_values": ["toy"],
    "test_numerics.py::test_clipping_gradients_whose_squares_overflow": ["toy"],
    "test_numerics.py::test_the_known_norms": USUAL,
    "test_optimizers.py::test_the_known_moments_of_adamax": ["toy"],
}

# The only ops that may run on the CPU for a device, as the docs say. Any other fails its test.
ON_THE_CPU_FOR_GPUS = "eigh|eigvalsh|linalg_svd|matrix_exp|qr|svdvals"
ON_THE_CPU_FOR_PLUGINS = (
    f"{ON_THE_CPU_FOR_GPUS}|cholesky_ex|cofactors|det|gamma_slope|igamma|igammac|lu_factor_ex|"
    "pivot_order|random_gamma|random_poisson|slogdet|solve_square|solve_triangle"
)


def add_options(parser):
    parser.addoption(
        "--device",
        action="append",
        default=[],
        help="run the tests on this device, such as cuda, opencl or toy; may be repeated",
    )


def give_devices(metafunc):
    named = metafunc.config.getoption("--device")
    file, name = Path(metafunc.module.__file__).name, metafunc.function.__name__
    if "device" in metafunc.fixturenames:
        only = metafunc.definition.get_closest_marker("usual_devices")
        metafunc.parametrize("device", named or (only.args if only else USUAL), indirect=True)
    elif named and Path(metafunc.module.__file__).parent != Path(__file__).parent:
        metafunc.parametrize("placed", named, indirect=True)
    elif sampled := SAMPLE.get(file, []) + SAMPLE.get(f"{file}::{name}", []):
        metafunc.parametrize("placed", ["cpu", *sampled], indirect=True)


def _only_suits_the_cpu(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    if parameters.get("placed", "cpu") == "cpu":
        return False
    is_other_isa = parameters.get("isa", ct.get_isa()) != ct.get_isa()
    return is_other_isa or item.get_closest_marker("cpu_only") is not None


def select_tests(items):
    items[:] = [item for item in items if not _only_suits_the_cpu(item)]


def opened(name):
    """The device, or a skip that says why it is missing."""
    kind = ct.device(name).type
    if kind == "toy":
        if not PLUGIN.exists():
            pytest.skip(f"the example plug-in is not built: {PLUGIN}")
        ct.load_plugin(PLUGIN)
    count, reason = ct._C.devices.count(kind)
    if not count:
        pytest.skip(f"{kind} is not available: {reason}")
    allowed = ON_THE_CPU_FOR_GPUS if kind in ("cuda", "opencl") else ON_THE_CPU_FOR_PLUGINS
    warnings.filterwarnings("ignore", f"({allowed}) has no kernel")
    return ct.empty(0, device=name).device


@pytest.fixture
def device(request):
    """A device that is not the default one, so that a stray tensor on the CPU shows."""
    return opened(request.param)


@pytest.fixture(autouse=True)
def placed(request):
    """Makes a device the default one. The file's constants and NumPy's arrays are copied there."""
    if getattr(request, "param", "cpu") == "cpu":
        yield
        return
    chosen = opened(request.param)
    numpy, array, from_numpy = ct.Tensor.numpy, ct.Tensor.__array__, ct.from_numpy
    with pytest.MonkeyPatch.context() as patch, chosen:
        patch.setattr(ct.Tensor, "numpy", lambda x, force=True: numpy(x, force=True))
        patch.setattr(ct.Tensor, "__array__", lambda x, *a, **k: array(x.cpu(), *a, **k))
        patch.setattr(ct, "from_numpy", lambda values: from_numpy(values).to(chosen))
        for name, constant in vars(request.module).items():
            if isinstance(constant, ct.Tensor):
                patch.setattr(request.module, name, constant.to(chosen))
        yield
