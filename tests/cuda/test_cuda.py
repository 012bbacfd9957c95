"""What can be checked of the CUDA dialect without a GPU."""

import ctypes
import re
import subprocess
import sys

import on_stand_in
import pytest
from on_stand_in import HERE, run_compiler

from compile_kernels import DECLARATIONS, Compiler, find_library

ROOT = HERE.parents[1]

pytestmark = pytest.mark.skipif(
    on_stand_in.what_is_missing() is not None, reason=str(on_stand_in.what_is_missing())
)


def check_declarations(source_folder):
    return run_compiler("-fsyntax-only", "-I", source_folder, HERE / "declarations.c")


def compile_kernels(*arguments):
    command = [sys.executable, ROOT / "tools/compile_kernels.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_the_declarations_agree_with_the_headers():
    checked = check_declarations(ROOT / "src")
    assert checked.returncode == 0, checked.stderr


def test_wrong_declarations_are_caught(tmp_path):
    changed = tmp_path / DECLARATIONS.relative_to(ROOT / "src")
    changed.parent.mkdir(parents=True)
    text = DECLARATIONS.read_text().replace("cuMemFree, _v2,", "cuMemFree, ,")
    text = text.replace("(cu_address *, size_t)", "(cu_address *, int)")
    changed.write_text(text.replace("CUDA_R_16BF, 14", "CUDA_R_16BF, 15"))
    faults = re.findall(r'"(the \w+ of \w+)"', check_declarations(tmp_path).stderr)
    assert set(faults) == {
        "the symbol of cuMemFree",
        "the type of cuMemAlloc",
        "the value of CUDA_R_16BF",
    }


@pytest.mark.parametrize(
    ("calls", "name"),
    [
        ("DRIVER", "stubs/libcuda.so"),
        ("NVRTC", "libnvrtc.so.1[23]"),
        ("CUBLAS", "libcublas.so.1[23]"),
        ("CUDNN", "libcudnn.so.[89]"),
    ],
)
def test_the_libraries_have_the_symbols(calls, name):
    if not (library := find_library(name)):
        pytest.skip(f"the toolkit has no {name}")
    (listed,) = re.findall(
        rf"#define CTI_{calls}_CALLS\(X\)(.*?)\n\n", DECLARATIONS.read_text(), re.S
    )
    wanted = {name + suffix for name, suffix in re.findall(r"X\([^,]+, (\w+), (\w*),", listed)}
    exported = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    assert len(wanted) == listed.count("X(")
    assert not wanted - set(re.findall(r" [TW] (\w+)", exported))


def test_the_options_neither_contract_nor_approximate():
    source = 'extern "C" __global__ void f(float *x) { x[0] = sqrt(x[1] * x[2] + x[3]) / x[4]; }'
    ptx = Compiler(find_library("libnvrtc.so.1[23]")).compile(source, "compute_90", "PTX").decode()
    arithmetic = re.findall(r"\b(?:add|mul|fma|mad|div|sqrt|rcp)\S*f32", ptx)
    assert arithmetic == ["mul.rn.f32", "add.rn.f32", "sqrt.rn.f32", "div.rn.f32"]


def test_each_kernel_that_does_not_compile_is_reported(tmp_path):
    (tmp_path / "good-0.cl").write_text('extern "C" __global__ void good() {}')
    (tmp_path / "mangled-0.cl").write_text("__global__ void mangled() {}")
    (tmp_path / "wrong-0.cl").write_text('extern "C" __global__ void wrong() { get_local_id(0); }')
    result = compile_kernels(tmp_path)
    assert result.returncode == 1
    for part in ("has no kernel named mangled", '"get_local_id" is undefined', "1 of 3 kernels"):
        assert part in result.stdout


def test_a_missing_driver_is_named():
    import cotan as ct

    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        with pytest.raises(ct.DeviceError, match="cuda:0 is not available: NVIDIA's driver is not"):
            ct.zeros(1, device="cuda")
    else:
        pytest.skip("there is a driver")


def test_on_the_stand_in(tmp_path):
    """The kernels that ran there as PTX are then compiled for real cards."""
    environment = on_stand_in.build(tmp_path)
    environment["COTAN_CACHE_DIR"] = str(tmp_path / "cache")
    environment["COTAN_DUMP_KERNELS"] = str(tmp_path / "kernels")
    command = [sys.executable, "-m", "pytest", "-qs", "-p", "no:cacheprovider"]
    result = subprocess.run(
        [*command, HERE / "stand_in_cases.py"],
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    result = compile_kernels(tmp_path / "kernels", "--sample", "1")
    assert result.returncode == 0, result.stdout + result.stderr
