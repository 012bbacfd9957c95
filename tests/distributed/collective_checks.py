"""Collectives against NumPy. Each rank can work out what the others hold."""

import itertools
import math
import os
from datetime import timedelta

import numpy as np
from checking import devices, folder, raises

import cotan as ct
from cotan import distributed as dist
from cotan.distributed import ReduceOp

INTEGERS = [ct.uint8, ct.int8, ct.int16, ct.int32, ct.int64]
FLOATS = [ct.float16, ct.bfloat16, ct.float32, ct.float64]
REFERENCES = {
    ReduceOp.SUM: np.sum,
    ReduceOp.AVG: np.mean,
    ReduceOp.PRODUCT: np.prod,
    ReduceOp.MIN: np.min,
    ReduceOp.MAX: np.max,
}


def values_of(rank, dtype):
    least = 0 if dtype in (ct.bool, ct.uint8) else -3
    return np.random.default_rng(rank).integers(least, 2 if dtype is ct.bool else 4, (3, 4))


def layouts(tensor):
    """Equal tensors: row-major, transposed, with gaps, and at an offset."""
    spaced = tensor.new_zeros(3, 8)[:, 1::2].copy_(tensor)
    return tensor.clone(), tensor.T.contiguous().T, spaced, ct.stack([tensor, tensor])[1]


def check_every_reduction_of_every_dtype_in_any_layout(rank, size):
    for dtype in [ct.bool, *INTEGERS, *FLOATS]:
        stack = np.stack([values_of(each, dtype) for each in range(size)])
        for op, reference in REFERENCES.items():
            tensors = layouts(ct.tensor(stack[rank]).to(dtype))
            if dtype is ct.bool and op is ReduceOp.AVG:
                with raises(ct.DTypeError, "bools have no average"):
                    dist.all_reduce(tensors[0], op)
                continue
            for tensor in tensors[rank % 2 :][:3]:  # the ranks' strides differ too
                dist.all_reduce(tensor, op)
                assert ct.equal(tensor, ct.tensor(reference(stack, 0)).to(dtype)), (dtype, op)


def check_hard_values(rank, size):
    half = ct.tensor([60000.0, 2048.0 if rank == 0 else 1.0], dtype=ct.float16)
    dist.all_reduce(half, ReduceOp.AVG)
    assert half.tolist() == [60000.0, float(np.float16((2048 + size - 1) / size))]
    for dtype in FLOATS:
        for op, extreme in (ReduceOp.MIN, 1.0 - size), (ReduceOp.MAX, 0.0):
            own = [math.nan if each == rank else math.inf for each in range(size)]
            tensor = ct.tensor([-rank, *own], dtype=dtype)
            dist.all_reduce(tensor, op)
            assert tensor[0] == extreme and tensor[1:].isnan().all()
    large = ct.tensor([2**60 + rank]), ct.tensor([200 if rank else 100], dtype=ct.uint8)
    for tensor in large:
        dist.all_reduce(tensor, ReduceOp.MAX)
    assert [tensor.item() for tensor in large] == [2**60 + size - 1, 200]
    dist.all_reduce(ct.empty(0, 3))


def check_broadcast_and_gathering(rank, size):
    for dtype in ct.bool, ct.int16, ct.bfloat16, ct.float64:
        each = [ct.tensor(values_of(other, dtype)).to(dtype) for other in range(size)]
        for tensor in layouts(each[rank]):
            got = [ct.empty_like(tensor) for _ in range(size)]
            dist.all_gather(got, tensor)
            joined = ct.empty(4, 3 * size, dtype=dtype).T
            dist.all_gather_into_tensor(joined, tensor)
            assert all(map(ct.equal, got, each)) and ct.equal(joined, ct.cat(each))
            dist.broadcast(tensor, size - 1)
            assert ct.equal(tensor, each[-1])
    total, got = ct.tensor(rank + 1), [ct.tensor(0) for _ in range(size)]
    dist.gather(total, got if rank == 1 else None, dst=1)
    assert rank != 1 or [each.item() for each in got] == list(range(1, size + 1))
    dist.reduce(total, 1)
    assert total == (size * (size + 1) // 2 if rank == 1 else rank + 1)


def check_objects(rank, size):
    got = [None] * size
    dist.all_gather_object(got, {"name": "é" * 100 * rank, "tensor": ct.tensor(rank)})
    assert [(len(each["name"]), each["tensor"]) for each in got] == [
        (100 * each, each) for each in range(size)
    ]
    given = ["of", rank]
    dist.broadcast_object_list(given, src=1)
    assert given == ["of", 1]


def check_work_goes_on_in_order(rank, size):
    first, second = ct.ones(100_000), ct.full((2, 2), rank).T
    works = dist.all_reduce(first, async_op=True), dist.broadcast(second, 1, async_op=True)
    assert works[1].wait() and works[0].is_completed()
    assert (first == size).all() and (second == 1).all()
    # Starting does not wait for the others: they come only once rank 0 has gone on.
    sign = folder() / "started"
    while rank and not sign.exists():
        os.sched_yield()
    work = dist.barrier(async_op=True)
    if rank == 0:
        assert not work.is_completed()
        sign.touch()
    work.wait()


def check_disagreement_fails_on_all_ranks_and_changes_nothing(rank, size):
    tensor = ct.ones(2 + (rank == 1))
    with raises(RuntimeError, "all_reduce: the ranks' sizes differ: from 2 to 3 elements"):
        dist.all_reduce(tensor)
    assert (tensor == 1).all()
    with raises(RuntimeError, "dtypes differ: int32 and float32"):
        dist.all_reduce(ct.ones(2, dtype=ct.int32 if rank else ct.float32))
    with raises(RuntimeError, "roots differ"):
        dist.broadcast(ct.ones(1), rank)
    with raises(RuntimeError, "reductions differ"):
        dist.all_reduce(ct.ones(1), ReduceOp.MAX if rank else ReduceOp.SUM)
    with raises(RuntimeError, "one is in barrier while another is in all_reduce"):
        dist.all_reduce(ct.ones(1)) if rank else dist.barrier()
    with raises(ValueError, f"no rank {size}"):
        dist.broadcast(ct.ones(1), size)
    with raises(RuntimeError, "single memory location"):
        dist.all_reduce(ct.ones(1).expand(3))
    with raises(ValueError, "exists already"):
        dist.init_process_group("mpi")
    dist.barrier()


def check_a_group_of_some_ranks(rank, size):
    odd = dist.new_group(range(1, size, 2), timeout=timedelta(minutes=5))
    tensor = ct.tensor([float(rank)])
    dist.all_reduce(tensor, group=odd)
    assert tensor == ((size // 2) ** 2 if rank % 2 else rank)
    assert dist.get_rank(odd) == (rank // 2 if rank % 2 else -1)
    dist.broadcast(tensor.fill_(rank), size - 1, odd)
    assert tensor == (size - 1 if rank % 2 else rank)


def check_collectives_in_a_graph(rank, size):
    @ct.compile
    def grow(x):
        x, trips = x.clone(), ct.zeros(())
        while trips < 3:  # the same operands on each trip, which must not be hoisted or shared
            first, second = ct.ones(2) * (dist.get_rank() + 1), ct.ones(2) * (dist.get_rank() + 1)
            dist.all_reduce(first)
            dist.all_reduce(second, ReduceOp.MAX, async_op=True).wait()
            x, trips = x + first + second, trips + 1
        dist.broadcast(x[:1], 1)
        rows = [ct.empty(2) for _ in range(dist.get_world_size())]
        dist.all_gather(rows, x)
        dist.barrier()
        return ct.stack(rows)

    gain = 3 * (size * (size + 1) // 2 + size)
    for start in 0.0, 10.0:
        got = grow(ct.full((2,), start + rank))
        assert got.tolist() == [[start + 1 + gain, start + each + gain] for each in range(size)]
    assert grow.trace_count == 1
    with raises(NotImplementedError, "saved program cannot communicate"):
        grow.save(folder() / "refused", ct.ones(2))
    with raises(ct.CompileError, "only while tracing"):
        ct.compile(lambda: dist.broadcast_object_list([0]))()


def check_tensors_on_a_device(rank, size):
    def exchange(x):
        x = x * 2
        dist.all_reduce(x.T, ReduceOp.AVG)
        return x + 1

    for device, function in itertools.product(devices(), (exchange, ct.compile(exchange))):
        got = function(ct.arange(6.0, device=device).view(2, 3) + rank)
        assert got.device.type == device
        assert ct.equal(got.cpu(), 2 * ct.arange(6.0).view(2, 3) + size)


def check_waiting_in_one_group_moves_the_others(rank, size):
    other, x, y = dist.new_group(timeout=timedelta(seconds=30)), ct.ones(1), ct.ones(1)
    work = dist.all_reduce(x, async_op=True)
    if rank == 0:
        work.wait()
    dist.all_reduce(y, group=other)
    assert work.wait() and x == y == size


def check_timeouts_and_places_in_a_group(rank, size):
    if rank:
        rest = dist.new_group(range(1, size), use_local_synchronization=True)
        dist.broadcast(tensor := ct.tensor(rank), group=rest, group_src=0)
        assert tensor == 1
    other, x = dist.new_group(), ct.ones(1)
    if rank == 0:
        work = dist.all_reduce(x, group=other, async_op=True)
        with raises(RuntimeError, "timed out"):
            work.wait(timedelta(milliseconds=10))
    dist.barrier()
    if rank:
        work = dist.all_reduce(x, group=other, async_op=True)
    assert work.wait(timedelta(minutes=1)) and x == size
