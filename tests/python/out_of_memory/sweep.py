"""Makes some work meet each failed allocation in turn, as tests/c/allocation_support.h does."""

import atexit
import contextlib
import ctypes
import gc

import cotan as ct
from cotan._nested import map_leaves
from cotan.testing._arrays import to_array

NEVER = 2**31 - 1
_count, _first, _last = (
    ctypes.c_int.in_dll(ctypes.CDLL(None), name)
    for name in ("count", "first_refused", "last_refused")
)
injected = [0]

ct._C.set_cache_limit(0)
atexit.register(lambda: print(f"{injected[0]} failures were injected"))


@contextlib.contextmanager
def refusing(first, last):
    _count.value, _first.value, _last.value = 0, first, last
    try:
        yield
    finally:
        _first.value = NEVER


def bits(nested):
    def of(leaf):
        return (leaf.shape, to_array(leaf).tobytes()) if isinstance(leaf, ct.Tensor) else leaf

    return map_leaves(of, nested)


def _attempt(prepare, first, last):
    """Gives what came of the work, and how many allocations it asked for."""
    ct.manual_seed(0)
    run, state = prepare()
    before = bits(state())
    ct.manual_seed(1)
    try:
        with refusing(first, last):
            result = run()
        count = _count.value
    except ct.OutOfMemoryError as error:
        count = _count.value
        assert "out of memory" in str(error)
        assert ct.is_grad_enabled()
        assert bits(state()) == before, f"half of a change is left after: {error}"
        ct.manual_seed(1)
        result = run()
    injected[0] += count > first
    return bits([result, state()]), count


def _reserved():
    gc.collect()
    gc.freeze()  # so that the next collection is quick
    return ct._C.memory_reserved()


def fail_each_allocation(prepare, most=NEVER):
    """`prepare` gives the work, and a function for the state that a failure must leave alone.

    Of more than `most` allocations, an even sample fails.
    """
    _attempt(prepare, NEVER, NEVER)  # which fills the package's own caches
    expected, count = _attempt(prepare, NEVER, NEVER)
    reserved = _reserved()
    for position in range(0, count, count // most + 1):
        for last in position, NEVER:
            try:
                outcome, asked = _attempt(prepare, position, last)
                assert outcome == expected
            except Exception as error:
                error.add_note(f"allocations {position} to {last} of {count} failed")
                raise
            if asked == position + 1:
                break  # failing the later ones too would change nothing
    leaked = _reserved() - reserved
    assert leaked == 0, f"{leaked} bytes leaked"
    return count
