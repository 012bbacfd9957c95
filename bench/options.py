"""The options that every benchmark takes."""

import argparse
import os
import shutil


def positive_int(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be positive")
    return int(text)


def positive_float(text: str) -> float:
    if not float(text) > 0:
        raise argparse.ArgumentTypeError("must be positive")
    return float(text)


def interpreter(text: str) -> str:
    if not (path := shutil.which(text)):
        raise argparse.ArgumentTypeError(f"there is no interpreter {text}")
    return os.path.abspath(path)


def add_to(parser: argparse.ArgumentParser, rounds: int, seconds: float, peers: str | None) -> None:
    """Takes the defaults."""
    for option, kind, default, meaning in (
        ("--rounds", positive_int, rounds, "in which each has a turn"),
        ("--seconds", positive_float, seconds, "of each turn"),
        ("--peers-python", interpreter, peers, "the one that has the peers"),
    ):
        parser.add_argument(
            option, type=kind, default=default, help=f"{meaning} (default: %(default)s)"
        )
