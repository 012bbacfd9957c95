"""Runs the recorded samples in Cotan, and counts how they end."""

import argparse
import collections
import contextlib
import fnmatch
import multiprocessing
import pickle
import sys
import warnings
from pathlib import Path

import cotan
from samples import calls, differences, judge
from samples.portable import Named, Strided, find, rebuild

LEAST_ENTRIES = 250
LEAST_SHARE = 0.97
SECONDS_PER_ENTRY = 300

PASSED, REFUSED, ON_PURPOSE, UNPORTABLE = "pass", "refused", "differ on purpose", "cannot be fed"
WRONG, CRASHED = "WRONG", "CRASHED"


def brief(value):
    if isinstance(value, Strided):
        return f"<{value.dtype}{list(value.shape)}>"
    if isinstance(value, Named):
        return f"{value.path}{brief([value.args, value.kwargs]) if value.args else ''}"
    return rebuild(value, brief)


def compiled(function):
    def call(*args, **kwargs):  # ct.compile takes no builtin
        return function(*args, **kwargs)

    return cotan.compile(call)


def outcome(entry, sample, wrap):
    if sample.arguments is None:
        return UNPORTABLE, ""
    for path, expected in sample.expected.items():
        try:
            found = calls.run(cotan, entry, path, sample.arguments, wrap)
        except Exception as error:
            return REFUSED, f"{path or entry}: {type(error).__name__}: {error}"
        if text := judge.difference(found, expected, sample.dtype, sample.is_random):
            on_purpose = differences.is_on_purpose(entry, sample, found, expected)
            return ON_PURPOSE if on_purpose else WRONG, f"{path or entry}: {text}"
    return PASSED, ""


def replay(entry, args, pipe):
    warnings.simplefilter("ignore")
    wrap = compiled if args.compiled else lambda function: function
    for sample in pickle.loads((args.folder / f"{entry}.pickle").read_bytes()):
        shown = sample.arguments
        if shown and entry.startswith("nn.") and None in sample.expected:
            shown = shown[0], {"training": shown[2]}, shown[3]
        pipe.send(f"{sample.dtype} {brief(shown)}".replace("'", ""))
        pipe.send(outcome(entry, sample, wrap))


def outcomes(entry, args):
    """Yields (kind, what happened, the sample), from a process that may crash."""
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    process = context.Process(target=replay, args=(entry, args, writer))
    process.start()
    writer.close()
    sample = None
    with contextlib.suppress(EOFError):
        while reader.poll(SECONDS_PER_ENTRY):
            sample = reader.recv()
            if not reader.poll(SECONDS_PER_ENTRY):
                break
            yield *reader.recv(), sample
        process.kill()
    process.join()
    if process.exitcode:
        yield CRASHED, f"exit code {process.exitcode}", sample


def is_present(path):
    with contextlib.suppress(AttributeError):
        return path is not None and find(cotan, path) is not None
    return False


def replay_entry(entry, args):
    counts, shown = collections.Counter(), collections.Counter()
    lines = []
    for kind, text, sample in outcomes(entry, args):
        counts[kind] += 1
        similar = kind, text[:50]
        if text and not shown[similar] and len(lines) < args.verbose * 6:
            lines.append(f"    {kind}: {text:.300}\n        on {sample:.400}")
        shown[similar] += 1
    if counts.keys() - {PASSED}:
        print(f"{entry}: {summary(counts)}", *lines, sep="\n", flush=True)
    return counts


def summary(counts):
    return ", ".join(f"{count:,} {kind}" for kind, count in counts.most_common())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("patterns", nargs="*", help="entries, such as 'linalg.*'; by default, all")
    parser.add_argument("-v", "--verbose", action="count", default=0, help="show what went wrong")
    parser.add_argument("--compiled", action="store_true", help="call through ct.compile")
    parser.add_argument("--absent", action="store_true", help="list the entries that Cotan lacks")
    args = parser.parse_intermixed_args()
    index = pickle.loads((args.folder / "index").read_bytes())

    def is_wanted(entry):
        names = (entry, entry.partition("@")[0], entry.partition("@")[0].rpartition(".")[2])
        return any(fnmatch.filter(names, pattern) for pattern in args.patterns or ["*"])

    is_met = True
    for table in ("op_db", "module_db"):
        total, covered, absent = collections.Counter(), 0, []
        for entry in filter(is_wanted, index[table]):
            if is_present(index[table][entry]) and (args.folder / f"{entry}.pickle").exists():
                counts = replay_entry(entry, args)
                total += counts
                covered += counts[PASSED] > 0
            else:
                absent.append(entry)
        if absent and (args.absent or args.patterns):
            print("Cotan lacks:", *absent)
        share = total[PASSED] / max(total.total(), 1)
        print(
            f"== {table} of PyTorch {index['version']}: {covered} of {len(index[table])} entries, "
            f"{total.total():,} samples: {summary(total)} ({share:.2%} pass)"
        )
        is_met &= not total[WRONG] and not total[CRASHED]
        if not args.patterns and not args.compiled:
            is_met &= share >= LEAST_SHARE and (table != "op_db" or covered >= LEAST_ENTRIES)
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
