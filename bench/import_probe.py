"""Prints what importing the named framework and running one op costs, on top of NumPy."""

import sys
import time


def peak_mib() -> float:
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


def native_libraries(name: str) -> list[str]:
    with open("/proc/self/maps") as maps:
        paths = {line.split(maxsplit=5)[-1].strip() for line in maps}
    return [path for path in paths if ".so" in path and name in "/".join(path.split("/")[-2:])]


def main() -> None:
    name = sys.argv[1]
    __import__("numpy")
    memory, start = peak_mib(), time.perf_counter()
    framework = __import__(name, fromlist=["numpy"] if name == "jax" else [])
    ones = (framework.numpy if name == "jax" else framework).ones(4)
    float((ones + ones)[0])
    print(time.perf_counter() - start, peak_mib() - memory, *native_libraries(name), sep="\n")


if __name__ == "__main__":
    main()
