"""What a user waits for before the first result, and how large the native code is."""

import os
import subprocess
import tempfile
from pathlib import Path
from statistics import median

from contest import Contest
from contestants import CONTESTANTS
from report import duration


def stripped_bytes(library: str) -> int:
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "stripped")
        subprocess.run(["strip", "-o", copy, library], check=True, stderr=subprocess.DEVNULL)
        return copy.stat().st_size


def first_step(contest: Contest, contestant: str, row: str) -> float:
    with (
        tempfile.TemporaryDirectory() as cache,
        contest.start(contestant, TORCHINDUCTOR_CACHE_DIR=cache) as process,
    ):
        return process.ask("load", row)["first_call"]


def measure_startup(contest: Contest, contestant: str) -> dict[str, str]:
    probe = Path(__file__).with_name("import_probe.py")
    command = [contest.interpreter(contestant), probe, CONTESTANTS[contestant].framework]
    runs = [
        subprocess.check_output(command, text=True, env=contest.environment()).splitlines()
        for _ in range(contest.rounds)
    ]
    seconds, memory = (median(float(run[field]) for run in runs) for field in (0, 1))
    library = max(runs[0][2:], key=os.path.getsize)
    return {
        "import and one op, over NumPy": duration(seconds),
        "peak memory for that, over NumPy": f"{memory:.1f} MiB",
        "first step, `tiny`": duration(first_step(contest, contestant, "tiny")),
        "first step, `gpt`": duration(first_step(contest, contestant, "gpt")),
        "largest native library, stripped": f"{stripped_bytes(library) / 1e6:.1f} MB",
    }
