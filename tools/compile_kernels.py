"""Compiles GPU kernels with NVRTC and the library's own options, which needs no GPU.

The sources are the ones that a run on any GPU device leaves in the folder COTAN_DUMP_KERNELS names.
Without NVRTC nothing is checked, and the exit status is 77.
"""

import argparse
import ctypes
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

DECLARATIONS = Path(__file__).resolve().parents[1] / "src/backend/gpu/cuda/api.h"
ARCHITECTURES = ("sm_80", "sm_90")
SKIPPED = 77


def find_toolkit() -> Path | None:
    roots = (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda")
    return next((Path(root) for root in roots if root and Path(root, "include").is_dir()), None)


def find_library(name: str) -> Path | None:
    toolkit = find_toolkit()
    return max(toolkit.glob(f"lib*/{name}"), default=None) if toolkit else None


def library_options() -> list[str]:
    (definition,) = re.findall(r"#define CTI_NVRTC_OPTIONS (.*)", DECLARATIONS.read_text())
    return re.findall(r'"(.*?)"', definition)


class Compiler:
    def __init__(self, library: Path) -> None:
        for builtins in library.parent.glob("libnvrtc-builtins.so.*"):
            ctypes.CDLL(str(builtins))
        self.nvrtc = ctypes.CDLL(str(library))
        self.options = library_options()

    def read(self, program: ctypes.c_void_p, what: str) -> bytes:
        size = ctypes.c_size_t()
        self.nvrtc[f"nvrtcGet{what}Size"](program, ctypes.byref(size))
        content = ctypes.create_string_buffer(size.value)
        self.nvrtc[f"nvrtcGet{what}"](program, content)
        return content.raw

    def compile(self, source: str, architecture: str, what: str = "CUBIN") -> bytes:
        """Gives the "CUBIN" or the "PTX", or raises ValueError with the compiler's log."""
        options = [each.encode() for each in (f"--gpu-architecture={architecture}", *self.options)]
        program = ctypes.c_void_p()
        if self.nvrtc.nvrtcCreateProgram(
            ctypes.byref(program), source.encode(), None, 0, None, None
        ):
            raise MemoryError
        try:
            array = (ctypes.c_char_p * len(options))(*options)
            if self.nvrtc.nvrtcCompileProgram(program, len(options), array):
                raise ValueError(self.read(program, "ProgramLog").rstrip(b"\0").decode())
            return self.read(program, what)
        finally:
            self.nvrtc.nvrtcDestroyProgram(ctypes.byref(program))

    def fault_of(self, file: Path, architectures: list[str]) -> str | None:
        entry = file.stem.rpartition("-")[0]
        for architecture in architectures:
            try:
                cubin = self.compile(file.read_text(), architecture)
            except ValueError as error:
                return f"{file} for {architecture}:\n{error}"
            if f".text.{entry}\0".encode() not in cubin:
                return f"{file} has no kernel named {entry}"
        return None


def sample(files: list[Path], each_entry: int) -> list[Path]:
    by_entry: dict[str, list[Path]] = {}
    for file in files:
        by_entry.setdefault(file.stem.rpartition("-")[0], []).append(file)
    return [file for group in by_entry.values() for file in group[:each_entry]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--architectures", nargs="+", default=ARCHITECTURES)
    parser.add_argument("--sample", type=int, metavar="N", help="at most N sources of each kernel")
    args = parser.parse_args()

    library = find_library("libnvrtc.so.1[23]")
    if library is None:
        print("skipped: NVRTC was not found; set CUDA_HOME")
        return SKIPPED
    files = sorted(args.folder.glob("*.cl"))
    if not files:
        parser.error(f"{args.folder} holds no kernels")
    files = sample(files, args.sample or len(files))
    compiler = Compiler(library)
    failed = 0
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for fault in pool.map(lambda file: compiler.fault_of(file, args.architectures), files):
            if fault:
                failed += 1
                print(fault, flush=True)
    print(f"{len(files) - failed} of {len(files)} kernels compile for", *args.architectures)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
