"""Times two data-parallel ranks on `cnn` against two unconnected processes, and prints Markdown.

Each has one thread, a core of its own and the row's batch. Without --peers-python, PyTorch is
left out.
"""

import argparse
import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import mpich
import options
import sizes
from conditions import thread_count

RANK = Path(__file__).with_name("data_parallel_rank.py")
BATCH = sizes.MODELS["cnn"].batch
TITLES = {"cotan": "Cotan", "torch": "PyTorch"}


class Network(NamedTuple):
    link: str  # the interface, which has this name for both ranks
    prefixes: list[list[str]]  # of each rank's command
    settings: dict[str, str]  # for MPICH


@contextlib.contextmanager
def two_namespaces() -> Iterator[Network]:
    """They are joined by a virtual cable, and to nothing else."""
    names, link = [f"cotan-{os.getpid()}-{rank}" for rank in range(2)], "cable"

    def ip(words: str) -> None:
        subprocess.run(["ip", *words.split()], check=True)

    with contextlib.ExitStack() as undo:
        for name in names:
            ip(f"netns add {name}")
            undo.callback(ip, f"netns delete {name}")
        ip(f"link add {link} netns {names[0]} type veth peer name {link} netns {names[1]}")
        for rank, name in enumerate(names):
            ip(f"-n {name} address add 192.0.2.{rank + 1}/24 dev {link}")
            ip(f"-n {name} link set {link} up")
            ip(f"-n {name} link set lo up")
        for name in names:  # MPI passes over a link whose carrier the kernel has not yet noticed
            while b"state UP" not in subprocess.check_output(["ip", "-n", name, "link"]):
                time.sleep(0.1)
        over_tcp = {"MPIR_CVAR_NOLOCAL": "1", "UCX_TLS": "self,tcp", "UCX_NET_DEVICES": link}
        yield Network(link, [["ip", "netns", "exec", name] for name in names], over_tcp)


def run_ranks(framework: str, python: str, network: Network, args: argparse.Namespace) -> list:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as running:
        settings = os.environ | dict(thread_count(1)) | {"GLOO_SOCKET_IFNAME": network.link}
        rest = [str(args.rounds), str(args.seconds), folder, network.link]
        commands = [
            [*prefix, python, str(RANK), framework, str(rank), *rest]
            for rank, prefix in enumerate(network.prefixes)
        ]
        if framework == "cotan":
            settings |= network.settings | mpich.library_settings(Path(folder))
            first, second = (["-n", "1", *command] for command in commands)
            commands = [[mpich.MPIEXEC, *mpich.LOCALLY, *first, ":", *second]]
        jobs = []
        for command in commands:
            job = subprocess.Popen(command, env=settings, stdin=subprocess.DEVNULL)
            jobs.append(running.enter_context(job))
            running.callback(job.terminate)
        if any(job.wait(120 + 20 * args.rounds * args.seconds) for job in jobs):
            sys.exit(f"data_parallel.py: the ranks of {framework} failed")
        return [json.loads(Path(folder, f"{rank}.json").read_text()) for rank in range(2)]


def step_rows(title: str, ranks: list) -> Iterator[str]:
    for mode in ranks[0]["steps"]:
        apart, in_time, connected = (
            [
                sum(BATCH / seconds for seconds in both)
                for both in zip(*(rank["steps"][mode][kind] for rank in ranks))
            ]
            for kind in ("apart", "in time", "connected")
        )
        shares = [joined / alone for alone, joined in zip(apart, connected)]
        bounds = [waiting / alone for alone, waiting in zip(apart, in_time)]
        added = [2e3 * BATCH * (1 / joined - 1 / alone) for alone, joined in zip(apart, connected)]
        yield (
            f"| {title}, {mode} | {statistics.median(apart):,.0f} "
            f"| {statistics.median(connected):,.0f} "
            f"| {statistics.median(shares):.1%} ({min(shares):.0%} to {max(shares):.0%}) "
            f"| {statistics.median(bounds):.1%} "
            f"| {2e3 * BATCH / statistics.median(apart):.2f} | {statistics.median(added):.2f} |"
        )


def cost_row(title: str, rank: dict, shows_link: bool) -> str:
    rate = rank["bytes"] / max(rank["whole"] - rank["small"], 1e-9)
    return (
        f"| {title} | {1e6 * rank['small']:,.0f} | {1e6 * rank['whole']:,.0f} | {rate / 1e9:.2f} "
        f"| {format(rank['sent'], ',.0f') if shows_link else '-'} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    options.add_to(parser, rounds=9, seconds=0.4, peers=None)
    parser.add_argument(
        "--namespaces", action="store_true", help="over TCP between two that it makes; needs root"
    )
    args = parser.parse_args()
    if not mpich.MPIEXEC:
        parser.error("it needs MPICH's mpiexec")
    if args.namespaces and os.geteuid() != 0:
        parser.error("--namespaces needs root")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # so it cleans up
    here = contextlib.nullcontext(Network("lo", [[], []], mpich.SHARED_MEMORY))
    with two_namespaces() if args.namespaces else here as network:
        results = {
            TITLES[framework]: run_ranks(framework, python, network, args)
            for framework, python in [("cotan", sys.executable), ("torch", args.peers_python)]
            if python
        }

    titles = "apart, samples/s | connected, samples/s | share | with a barrier alone"
    print(f"| | {titles} | step apart, ms | added, ms |\n|---|--:|--:|--:|--:|--:|--:|")
    for title, ranks in results.items():
        print("\n".join(step_rows(title, ranks)))
    size = results["Cotan"][0]["bytes"]
    print(
        f"\n| `all_reduce` | of 4 bytes, µs | of {size:,} bytes, µs | GB/s | bytes on the cable |"
    )
    print("|---|--:|--:|--:|--:|")
    for title, ranks in results.items():
        print(cost_row(title, ranks[0], args.namespaces))
    versions = ", ".join(f"{title} {ranks[0]['version']}" for title, ranks in results.items())
    print(f"\n{versions}. Medians of {args.rounds} rounds, and the share's range.")


if __name__ == "__main__":
    main()
