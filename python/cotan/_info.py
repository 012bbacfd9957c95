"""`cotan info`: what this machine offers."""

from __future__ import annotations

import platform
from collections.abc import Iterator

from cotan import _C
from cotan._C import devices


def _describe(name: str) -> str:
    try:
        found = devices.open(name)
    except RuntimeError as error:
        return str(error)
    total = devices.get_usage(found)["total"]
    return devices.description(found) + (f", {total / 2**30:.1f} GiB" if total else "")


def _rows() -> Iterator[tuple[str, str]]:
    yield "cotan", _C.version
    isas = ", ".join(_C.available_isas())
    yield "cpu", f"{platform.machine()}, using {_C.get_isa()} (it can run {isas})"
    yield "threads", str(_C.get_num_threads())
    for kind in devices.kinds()[1:]:
        count, reason = devices.count(kind)
        if not count:
            yield kind, f"not available: {reason}"
        for index in range(count):
            yield f"{kind}:{index}", _describe(f"{kind}:{index}")


def print_info() -> None:
    rows = list(_rows())
    width = max(len(name) for name, _ in rows)
    for name, text in rows:
        print(f"{name:<{width}}  {text}")
