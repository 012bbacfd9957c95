"""Runs a command on a stand-in for NVIDIA's driver, cuBLAS and cuDNN, with the real NVRTC.

This is no run on a GPU: stand_in/card.h says what it shows. Without the CUDA toolkit nothing runs,
and the exit status is 77.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parents[1] / "tools"))

from compile_kernels import SKIPPED, find_library, find_toolkit  # noqa: E402

HEADERS = ("cuda.h", "nvrtc.h", "cublas_v2.h", "cudnn.h")
SYSTEM_HEADERS = ("/usr/include", "/usr/include/x86_64-linux-gnu", "/usr/include/aarch64-linux-gnu")


def what_is_missing():
    if not find_library("libnvrtc.so.1[23]"):
        return "the CUDA toolkit was not found"
    folders = (find_toolkit() / "include", *SYSTEM_HEADERS)
    for header in HEADERS:
        if not any(Path(folder, header).exists() for folder in folders):
            return f"{header} was not found"
    return None


def run_compiler(*arguments):
    flags = ["-std=gnu11", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Wno-deprecated-declarations"]
    flags += ["-isystem", find_toolkit() / "include"]
    command = [os.environ.get("CC", "cc"), *flags, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def link(library, *inputs):
    flags = ["-O2", "-frounding-math", "-ffp-contract=off", "-fPIC", "-shared", "-Wl,-Bsymbolic"]
    built = run_compiler(*flags, *inputs, "-lm", "-o", library)
    assert built.returncode == 0, built.stderr


def build(folder):
    """Gives the environment to run in. The libraries are laid out as NVIDIA's wheels are."""
    driver, wheel = folder / "driver/libcuda.so.1", folder / "site/nvidia/stand_in/lib"
    driver.parent.mkdir()
    wheel.mkdir(parents=True)
    nvrtc = find_library("libnvrtc.so.1[23]")
    for file in (nvrtc, *nvrtc.parent.glob("libnvrtc-builtins.so.*")):
        (wheel / file.name).symlink_to(file)
    sources = HERE / "stand_in"
    link(driver, sources / "driver.c", sources / "narrow.c", *sources.glob("ptx_*.c"))
    link(wheel / f"libcublas.so{nvrtc.suffix}", sources / "cublas.c", driver)
    link(wheel / "libcudnn.so.9", sources / "cudnn.c", driver)
    for part in ("graph", "ops", "cnn"):
        (wheel / f"libcudnn_{part}.so.9").symlink_to("libcudnn.so.9")

    def ahead(name, path):
        return os.pathsep.join(filter(None, [str(path), os.environ.get(name)]))

    return os.environ | {
        "LD_LIBRARY_PATH": ahead("LD_LIBRARY_PATH", driver.parent),
        "PYTHONPATH": ahead("PYTHONPATH", folder / "site"),
        "CUDA_CACHE_DISABLE": "1",  # NVRTC's own cache is in the driver
    }


def main():
    if len(sys.argv) < 2:
        sys.exit(f"usage: {sys.argv[0]} COMMAND...\n\n{__doc__}")
    if missing := what_is_missing():
        print("skipped:", missing)
        return SKIPPED
    with tempfile.TemporaryDirectory() as folder:
        return subprocess.run(sys.argv[1:], env=build(Path(folder)), check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
