"""The `cotan` command, which is also `python -m cotan`."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from cotan import _C

_USAGE = """\
usage: cotan SCRIPT [ARG ...]
       cotan -m MODULE [ARG ...]
       cotan info
       cotan inspect FILE
       cotan --version

Runs a PyTorch program on Cotan: `torch` and `torchvision` then import Cotan.
`info` lists the CPU's features, the threads and the devices.
`inspect` lists the tensors in a file of weights or a checkpoint, or prints a saved program.
"""


def _complain(message: str, status: int) -> int:
    print(f"cotan: {message}", file=sys.stderr)
    return status


def _inspect(path: str) -> int:
    from cotan._inspect import inspect

    try:
        inspect(path)
    except (OSError, ValueError, RuntimeError) as error:
        return _complain(str(error), 1)
    return 0


def _run(target: str, args: list[str], is_module: bool) -> int:
    from cotan._runner import launch

    try:
        program = launch.find_module(target) if is_module else launch.find_script(target)
    except launch.NotRunnable as error:
        return _complain(str(error), 1 if is_module else 2)  # as Python does
    launch.run(program, args)
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    """Carries out a command line, by default that of the process, and returns the exit status."""
    # Everything after the script's name is the script's own, which argparse cannot express.
    match list(sys.argv[1:] if argv is None else argv):
        case ["-h" | "--help"]:
            print(_USAGE, end="")
        case ["-V" | "--version"]:
            print(f"cotan {_C.version}")
        case ["info"]:
            from cotan._info import print_info

            print_info()
        case ["inspect", path] if not path.startswith("-"):
            return _inspect(path)
        case ["-m", module, *args]:
            return _run(module, args, is_module=True)
        case [script, *args] if script not in ("info", "inspect") and not script.startswith("-"):
            return _run(script, args, is_module=False)
        case _:
            print(_USAGE, end="", file=sys.stderr)
            return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
