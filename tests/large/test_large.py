"""Tensors of more than 2^31 elements, and checkpoints of more than 4 GiB.

They need 10 GiB of memory and 5 GiB of disk. Every expected value follows from `PERIOD`: element i
of the long vector is i % PERIOD, and no power of 2 is a multiple of that.
"""

import ctypes
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest

import cotan as ct

PERIOD = 101
ROWS = 2**31 // PERIOD + 1000
COUNT = ROWS * PERIOD
PLACES = [0, 2**31 - 1, 2**31, 2**31 + 1, COUNT - 1]
AT_PLACES = [place % PERIOD for place in PLACES]
LIBRARY = Path(__file__).parents[2] / os.environ.get("COTAN_BUILD", "build/release") / "libcotan.so"


def periodic(dtype=ct.uint8):
    return ct.arange(PERIOD).to(dtype).repeat(ROWS)


def at_places(vector, places=PLACES):
    """Read by NumPy, so that Cotan's own indexing has no part in it."""
    return vector.numpy()[places].tolist()


@pytest.fixture(autouse=True)
def emptied_cache():
    yield
    ct.empty_cache()


@pytest.fixture
def path(tmp_path):
    yield tmp_path / "large"
    for each in tmp_path.iterdir():
        each.unlink()


def test_elementwise():
    x = periodic()
    assert (x.numel(), at_places(x)) == (COUNT, AT_PLACES)
    assert at_places(x + 7) == [value + 7 for value in AT_PLACES]
    assert at_places(x > 33) == [value > 33 for value in AT_PLACES]
    assert at_places(x.half().mul_(0.5)) == [value / 2 for value in AT_PLACES]
    rows = x.view(ROWS, PERIOD)
    assert not (rows - rows[0]).any()


def test_a_compiled_function():
    x = periodic()
    y, total = ct.compile(lambda x: (x * 2 + 1, (x > 99).sum()))(x)
    assert (at_places(y), total.item()) == ([2 * value + 1 for value in AT_PLACES], ROWS)


def test_reductions():
    x = periodic()
    assert x.sum().item() == ROWS * sum(range(PERIOD))
    assert x.view(ROWS, PERIOD).sum(0).tolist() == [ROWS * value for value in range(PERIOD)]
    assert x.view(ROWS, PERIOD).amax(1).eq(PERIOD - 1).all()
    x[COUNT - 5] = 200
    assert (x.max().item(), x.argmax().item()) == (200, COUNT - 5)
    assert x.view(ROWS, PERIOD).argmax(1)[-2:].tolist() == [PERIOD - 1, PERIOD - 5]
    assert x.half().mean().item() == pytest.approx(50, rel=1e-3)


def test_indexing():
    x, places = periodic(), ct.tensor(PLACES)
    for taken in x[places], x.gather(0, places), x.index_select(0, places):
        assert taken.tolist() == AT_PLACES
    assert x.view(ROWS, PERIOD)[[-1, 0], [7, 9]].tolist() == [7, 9]
    x[places] = 200
    x.index_add_(0, places[2:], ct.ones(3, dtype=ct.uint8))
    assert at_places(x) == [200, 200, 201, 201, 201]
    mask = x > 199
    assert (mask.nonzero().flatten().tolist(), x[mask].tolist()) == (PLACES, at_places(x))


def test_views_and_their_copies():
    x = periodic()
    assert x[2**31 :][:2].tolist() == AT_PLACES[2:4]
    assert x[:: 2**31].tolist() == [0, 2**31 % PERIOD]
    assert at_places(x.view(ROWS, PERIOD).flip(1).view(-1)) == [100 - each for each in AT_PLACES]
    columns = x.view(ROWS, PERIOD).t().contiguous()
    assert at_places(columns.view(-1)) == [place // ROWS for place in PLACES]


def test_cat():
    x = periodic()
    assert at_places(ct.cat([x[:3], x])[3:]) == AT_PLACES
    rows = x.view(ROWS, PERIOD)
    assert ct.cat([rows, rows[:, 5:6]], 1)[-1].tolist() == [*range(PERIOD), 5]


def test_matmul():
    rows = periodic(ct.float32).view(ROWS, PERIOD)
    rows[-1] = 1
    sums = rows @ ct.eye(PERIOD)[:, [3, 100]]
    assert sums[:-1].eq(ct.tensor([3, 100])).all() and sums[-1].tolist() == [1, 1]
    last_two = ct.zeros(ROWS)
    last_two[-2:] = 1
    assert (last_two @ rows).tolist() == list(range(1, PERIOD + 1))
    del rows, sums
    ct.empty_cache()
    outer = ct.ones(ROWS, 2) @ ct.arange(PERIOD).float().expand(2, -1)
    assert at_places(outer.view(-1)) == [2 * value for value in AT_PLACES]


# ---- Checkpoints: one tensor of over 4 GiB, and another after it ----


def check_loaded(found):
    assert (found["big"].shape, at_places(found["big"])) == ((COUNT,), AT_PLACES)
    assert found["big"].sum().item() == ROWS * sum(range(PERIOD))
    assert found["after"].tolist() == [1, 2, 3]


def test_a_checkpoint_from_python_through_c(path):
    ct.save({"big": periodic(ct.int16), "after": ct.tensor([1, 2, 3], dtype=ct.int8)}, path)
    assert path.stat().st_size > 2**32
    ct.empty_cache()
    check_loaded(ct.load(path))
    ct.empty_cache()

    c, pointer = ctypes.CDLL(str(LIBRARY)), ctypes.c_void_p
    c.ct_file_open.restype = c.ct_file_read.restype = pointer
    c.ct_error.restype = ctypes.c_char_p
    names, file = (ctypes.c_char_p * 2)(b"big", b"after"), pointer(c.ct_file_open(bytes(path)))
    tensors = (pointer * 2)(*(c.ct_file_read(file, name) for name in names))
    c.ct_file_close(file)
    path.unlink()
    assert c.ct_save(bytes(path), names, tensors, 2, None) == 0, c.ct_error()
    for tensor in tensors:
        c.ct_release(pointer(tensor))
    c.ct_empty_cache()
    with path.open("rb") as opened:
        check_loaded(ct.load(opened))


def pickled_tensor(key, storage, count):
    """The calls by which PyTorch rebuilds a vector."""
    return (
        f"ctorch._utils\n_rebuild_tensor_v2\n((Vstorage\nctorch\n{storage}\nV{key}\nVcpu\nL{count}L\n"
        f"tQK\0(L{count}L\nt(K\1tK\0}}tR"
    )


def test_a_checkpoint_of_pytorchs_in_zip64(path):
    big, after = pickled_tensor(0, "ShortStorage", COUNT), pickled_tensor(1, "CharStorage", 3)
    block = np.tile(np.arange(PERIOD, dtype="<i2"), 10_000)
    with zipfile.ZipFile(path, "w") as archive:
        with archive.open("archive/data/0", "w", force_zip64=True) as member:
            for start in range(0, COUNT, len(block)):
                member.write(block[: COUNT - start].tobytes())
        archive.writestr("archive/data/1", bytes([1, 2, 3]))
        archive.writestr("archive/data.pkl", f"}}(Vbig\n{big}Vafter\n{after}u.")
    check_loaded(ct.load(path))
