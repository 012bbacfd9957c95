"""The conditions under which a contestant can run, beside the usual ones."""

import os
from pathlib import Path
from typing import NamedTuple

THREADS_PER_CORE = 4
# From a cache that it filled with AVX-512, torch.compile gives NaN under AVX2.
AVX2_CACHE = Path(__file__).resolve().parents[1] / "build" / "inductor-avx2"


class Condition(NamedTuple):
    title: str
    variables: tuple[tuple[str, str], ...] = ()
    cores: frozenset[int] | None = None  # all, if None
    has_neighbour: bool = False  # another process spins on one core


def thread_count(count: int) -> tuple[tuple[str, str], ...]:
    names = ("COTAN_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS")
    return tuple((name, str(count)) for name in names)


CORES = sorted(os.sched_getaffinity(0))
USUAL = Condition("usual")
# Under these, the contestants are compared with one another.
HANDICAPS = {
    "avx2": Condition(
        "AVX2 only",
        (
            ("COTAN_ISA", "avx2"),
            ("ATEN_CPU_CAPABILITY", "avx2"),
            ("TORCHINDUCTOR_CACHE_DIR", str(AVX2_CACHE)),
            ("ONEDNN_MAX_CPU_ISA", "AVX2"),
            ("MKL_ENABLE_INSTRUCTIONS", "AVX2"),
            ("XLA_FLAGS", "--xla_cpu_max_isa=AVX2"),
        ),
    ),
    "one-thread": Condition("one thread", thread_count(1), frozenset(CORES[:1])),
}
# Under these, each is compared with itself.
DISTURBANCES = {
    "busy": Condition("a busy neighbour", has_neighbour=True),
    "crowded": Condition(
        f"{THREADS_PER_CORE} threads a core", thread_count(THREADS_PER_CORE * len(CORES))
    ),
}
