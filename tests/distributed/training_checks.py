"""Data-parallel training against one process that trains on the ranks' batches joined."""

import contextlib
import copy
import dataclasses
import gc
import itertools

from checking import devices, folder, raises

import cotan as ct
from cotan import distributed as dist
from cotan import nn
from cotan.nn.parallel import DistributedDataParallel
from cotan.testing import assert_close
from cotan.utils.data import DataLoader, DistributedSampler, TensorDataset

MODES = {"eager": lambda function: function, "compiled": ct.compile}
ROUNDING = {"rtol": 1e-9, "atol": 1e-11}  # of float64, after some steps
TINY_BUCKETS = 100 / 2**20


class Branching(nn.Module):
    """Its path and its count of trips depend on the batch."""

    def __init__(self):
        super().__init__()
        self.first, self.again = nn.Linear(3, 4), nn.Linear(4, 4)
        self.left, self.right, self.never = (nn.Linear(4, 4) for _ in range(3))
        self.frozen = nn.Linear(4, 4).requires_grad_(False)
        self.last = nn.Linear(4, 1)
        self.double()

    def forward(self, x):
        h, trips = self.first(x).tanh(), x[0, 1].abs() * 2 - 0.5
        while trips > 0:
            h, trips = self.again(h).tanh(), trips - 1
        h = self.left(h) if x[0, 0] > 0 else self.right(h).sin()
        if x[0, 2] > 100:
            h = self.never(h)
        return self.last(self.frozen(h))


def loss_of(net, x, y):
    return (net(x) - y).square().mean()


def samples(count):
    return ct.randn(count, 3, dtype=ct.float64), ct.randn(count, 1, dtype=ct.float64)


def wrapped_and_reference(rank, make=Branching, **options):
    """The ranks start from different weights, and the reference from rank 0's."""
    ct.manual_seed(rank)
    net = make()
    ct.manual_seed(0)
    return DistributedDataParallel(net, **options), make()


def assert_same_gradients(net, reference, **tolerance):
    for (name, got), expected in zip(net.named_parameters(), reference.parameters()):
        assert (got.grad is None) == (expected.grad is None), name
        if got.grad is not None:
            assert_close(got.grad.cpu(), expected.grad, **tolerance or ROUNDING)


def optimizer_of(net):
    return ct.optim.AdamW(net.parameters(), 0.01, weight_decay=0.1)


def check_ranks_end_where_one_process_does(rank, size):
    data = TensorDataset(*samples(21))  # which neither 2 nor 4 divides
    for mode, bucket_cap_mb in itertools.product([*MODES, "forward"], (TINY_BUCKETS, None)):
        net, reference = wrapped_and_reference(rank, bucket_cap_mb=bucket_cap_mb)
        optimizer, joint = optimizer_of(net), optimizer_of(reference)
        called = ct.compile(net) if mode == "forward" else net

        def step(x, y, net=called, optimizer=optimizer):
            optimizer.zero_grad()
            loss_of(net, x, y).backward()
            norm = nn.utils.clip_grad_norm_(net.parameters(), 0.3)
            optimizer.step()
            return norm

        step, partly_used = MODES.get(mode, MODES["eager"])(step), 0
        samplers = [DistributedSampler(data, size, each) for each in range(size)]
        samplers[rank] = DistributedSampler(data)
        for epoch in range(2):
            for sampler in samplers:
                sampler.set_epoch(epoch)
            for batches in zip(*(DataLoader(data, 2, sampler=each) for each in samplers)):
                joint.zero_grad()
                (sum(loss_of(reference, *batch) for batch in batches) / size).backward()
                norm = nn.utils.clip_grad_norm_(reference.parameters(), 0.3)
                joint.step()
                assert_close(step(*batches[rank]), norm, **ROUNDING)
                assert_same_gradients(net, reference)
                partly_used += len({bool(x[0, 0] > 0) for x, _ in batches}) == 2
        assert partly_used and net.module.never.weight.grad is None
        assert_close(net.module.state_dict(), reference.state_dict(), **ROUNDING)


def check_a_plain_network_equals_one_large_batch(rank, size):
    def make():
        return nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(), nn.Flatten(), nn.Linear(8, 1))

    x, y = ct.randn(4 * size, 1, 4, 4), ct.randn(4 * size, 1)
    for prepare, device in itertools.product(MODES.values(), devices()):
        net, reference = wrapped_and_reference(rank, make)
        net = DistributedDataParallel(net.module.to(device), [device], bucket_cap_mb=0)
        step = prepare(lambda x, y, net=net: loss_of(net, x, y).backward())
        for _ in range(3):  # without zero_grad, so they add up
            step(x[rank::size], y[rank::size].to(device))
            loss_of(reference, x, y).backward()
        assert_same_gradients(net, reference, rtol=1e-5, atol=1e-6)


def check_buckets_leave_while_the_pass_goes_on(rank, size):
    net = DistributedDataParallel(Branching(), bucket_cap_mb=TINY_BUCKETS)
    x, y = samples(2)
    ops = ct.compile(lambda: loss_of(net, x, y).backward()).graph().ops
    sent, products = (
        [place for place, op in enumerate(ops) if op == name]
        for name in ("average_gradients", "matmul")
    )
    assert sum(place < products[-1] for place in sent) >= 3 and products[-1] < ops.index("wait")

    transport, seen = net.process_group._transport, []
    start = transport.all_reduce
    transport.all_reduce = lambda *args: (seen.append("exchange"), start(*args))
    x.requires_grad_().register_hook(lambda _: seen.append("input"))
    loss_of(net, x, y).backward()
    del transport.all_reduce
    assert seen[0] == "exchange" and "input" in seen


def check_accumulation_without_syncing(rank, size):
    batches = [[samples(2) for _ in range(size)] for _ in range(3)]
    for prepare, is_whole in itertools.product(MODES.values(), (False, True)):
        net, reference = wrapped_and_reference(rank, bucket_cap_mb=TINY_BUCKETS)
        alone = copy.deepcopy(reference)

        def add(x, y, net=net):
            loss_of(net, x, y).backward()

        inner = add if is_whole else prepare(add)

        def accumulate(own, net=net, add=inner):
            for number, batch in enumerate(own):
                with net.no_sync() if number < 2 else contextlib.nullcontext():
                    add(*batch)

        own = [row[rank] for row in batches]
        for _ in range(2):
            net.zero_grad()
            (prepare(accumulate) if is_whole else accumulate)(own)
        (sum(loss_of(reference, *each) for row in batches for each in row) / size).backward()
        assert_same_gradients(net, reference)
        assert net.require_backward_grad_sync
        net.zero_grad()
        net.require_backward_grad_sync = False
        prepare(add)(*own[0])
        loss_of(alone, *own[0]).backward()
        assert_same_gradients(net, alone)


def check_one_compiled_step_for_several_models(rank, size):
    @ct.compile
    def step(net, weight, syncs):
        net.require_backward_grad_sync = syncs
        (weight * (rank + 1)).sum().backward()

    nets = [DistributedDataParallel(nn.Linear(1, 1)) for _ in range(2)]
    for syncs, net in itertools.product((False, True, False), nets):
        net.zero_grad()
        step(net, net.module.weight, syncs)
        assert net.module.weight.grad == ((size + 1) / 2 if syncs else rank + 1)
        assert net.require_backward_grad_sync == syncs


def check_a_rank_that_uses_no_parameter(rank, size):
    class Optional(nn.Linear):
        def forward(self, x, is_used):
            return {"y": super().forward(x) if is_used else 2 * x}

    for prepare in MODES.values():
        net = DistributedDataParallel(Optional(2, 2))
        prepare(lambda net=net: net(ct.ones(1, 2), rank == 1)["y"].sum().backward())()
        assert ct.equal(net.module.weight.grad, ct.full((2, 2), 1 / size))
        net.zero_grad()
        prepare(lambda net=net: net(ct.ones(1, 2), False)["y"].sum().backward())()
        assert net.module.weight.grad is None


def check_mixed_dtypes_hooks_and_two_models(rank, size):
    class Scales(nn.Module):
        def __init__(self):
            super().__init__()
            dtypes = ct.float16, ct.float64, ct.bfloat16, ct.float32
            self.all = nn.ParameterList(nn.Parameter(ct.ones(2, dtype=each)) for each in dtypes)

        def forward(self, x):
            return sum((each.float() * x).sum() for each in self.all)

    first, second = (DistributedDataParallel(Scales()) for _ in range(2))
    seen = []
    first.module.all[3].register_hook(lambda grad: grad * 0.5)
    first.module.all[1].register_post_accumulate_grad_hook(lambda p: seen.append(p.grad[0].item()))
    x = 2.0**15 if rank else 0.0  # a sum in float16 would overflow
    (first(x) + second(x) if rank else second(x) + first(x)).backward()
    mean = 2.0**15 * (size - 1) / size
    assert [each.grad[0].item() for each in first.parameters()] == [mean] * 3 + [mean / 2]
    assert [each.grad[0].item() for each in second.parameters()] == [mean] * 4 and seen == [mean]


def check_checkpointed_layers(rank, size):
    from cotan.utils.checkpoint import checkpoint

    batches = [samples(2) for _ in range(size)]
    net, reference = wrapped_and_reference(rank, bucket_cap_mb=TINY_BUCKETS)
    loss_of(lambda x: checkpoint(net, x, use_reentrant=False), *batches[rank]).backward()
    (sum(loss_of(reference, *batch) for batch in batches) / size).backward()
    assert_same_gradients(net, reference)


def check_buffers_follow_rank_0(rank, size):
    batches = ct.randn(size, 5, 3)
    for prepare, shares in itertools.product(MODES.values(), (None, False)):
        norm, reference = nn.BatchNorm1d(3), nn.BatchNorm1d(3)
        norm.running_mean += rank
        net = DistributedDataParallel(norm, broadcast_buffers=shares)
        step = prepare(lambda x, net=net: net(x).square().sum().backward())
        for _ in range(2):
            step(batches[rank])
            reference(batches[rank if shares is False else 0])
        assert_close(norm.state_dict(), reference.state_dict())


def check_sync_batch_norm_sees_the_joined_batch(rank, size):
    def make():
        return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 1)).double()

    x, y = samples(3 * size)
    for prepare, is_whole in itertools.product(MODES.values(), (False, True)):
        net, reference = wrapped_and_reference(rank, make)
        net = DistributedDataParallel(
            nn.SyncBatchNorm.convert_sync_batchnorm(net.module), bucket_cap_mb=0
        )
        own = x[rank::size], y[rank::size]
        if is_whole:
            prepare(lambda net, own: loss_of(net, *own).backward())(net, own)
        else:
            loss_of(prepare(net), *own).backward()
        loss_of(reference, x, y).backward()
        assert_same_gradients(net, reference)
        assert_close(net.module.state_dict(), reference.state_dict(), **ROUNDING)


def check_refusals(rank, size):
    with raises(RuntimeError, "models differ"):
        DistributedDataParallel(nn.Linear(2, 3, False) if rank else nn.Linear(3, 2, False))
    with raises(ValueError, "no parameters"):
        DistributedDataParallel(nn.ReLU())
    net, x = DistributedDataParallel(nn.Linear(2, 2)), ct.ones(2)
    with raises(NotImplementedError, "create_graph"):
        net(x).sum().backward(create_graph=True)
    with raises(NotImplementedError, "saved program cannot communicate"):
        ct.compile(lambda x: net(x).sum().backward()).save(folder() / "refused", x)
    with raises(TypeError, r"use its \.module"):
        copy.deepcopy(net)
    with raises(RuntimeError, "one is in barrier while another is in average_gradients"):
        net(x).sum().backward() if rank else dist.barrier()
    net.module.bias.requires_grad_(rank == 0)
    with raises(RuntimeError, "parameters that the backward pass trains"):
        net(x).sum().backward()
    assert net.module.weight.grad is None

    # These involve no other rank.
    module, step = net.module, ct.compile(lambda module: module(x).sum().backward())
    step.graph(module)
    if rank == 0:
        with ct.no_grad():
            ct.compile(net).save(folder() / "inference", x)
        assert ct.autograd.grad(net(x).sum(), module.weight)[0].tolist() == [[1, 1], [1, 1]]
        step(nn.Linear(2, 2))
        net = None
        gc.collect()
        step(module)
    dist.barrier()


def check_parameters_that_would_not_be_averaged_are_refused(rank, size):
    x = ct.full((1, 2), rank + 1.0)
    for prepare, change in itertools.product(MODES.values(), ("shared", "assigned", "head")):
        net = DistributedDataParallel(nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1)))
        step = prepare(lambda net: net(x).sum().backward())
        step(net)
        if change == "shared":
            later = DistributedDataParallel(net.module[0])
        elif change == "assigned":
            net.load_state_dict(copy.deepcopy(net.state_dict()), assign=True)
        else:
            net.module[1] = nn.Linear(2, 1)
        if change == "assigned" and prepare is ct.compile:  # the graph takes them as its inputs
            net.zero_grad()
            step(net)
            assert_close(
                net.module[0].weight.grad,
                net.module[1].weight.T.expand(2, 2).detach() * (size + 1) / 2,
            )
        else:
            with raises(RuntimeError, "later data-parallel" if change == "shared" else "replaced"):
                step(net)
        later = DistributedDataParallel(net.module)
        later.zero_grad()
        (later(x) * rank).sum().backward()
        assert later.module[1].bias.grad == (size - 1) / 2


def check_replaced_buffers_follow_rank_0(rank, size):
    class Tracking(nn.Linear):
        def forward(self, x):
            self.seen = self.seen / 2 + x.mean()
            return super().forward(x)

    x = ct.full((2, 1), rank + 1.0, dtype=ct.float64)
    for mode in *MODES, "forward":
        module = nn.Sequential(nn.BatchNorm1d(1, momentum=0.5)), Tracking(1, 1)
        module[1].register_buffer("seen", ct.zeros(()))
        for each in module:
            net = DistributedDataParallel(each).double()
            called = ct.compile(net) if mode == "forward" else net
            step = MODES.get(mode, MODES["eager"])(lambda net: net(x).sum().backward())
            for _ in range(3):
                step(called)
        assert module[0][0].running_mean == 0.875 and module[1].seen == 1.75, mode


def check_sync_batch_norm_of_one_value_or_none(rank, size):
    for prepare in MODES.values():
        norm = nn.SyncBatchNorm(2)
        prepare(norm)(ct.ones(0, 2)).sum().backward()
        with raises(ct.ShapeError, "more than 1 value"):
            prepare(norm)(ct.ones(int(rank == 0), 2))
        assert norm.running_mean.tolist() == norm.weight.grad.tolist() == [0, 0]
        assert norm.running_var.tolist() == [1, 1] and norm.num_batches_tracked == 1


def check_sync_batch_norm_after_different_branches(rank, size):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem, self.norm = nn.Linear(3, 3), nn.SyncBatchNorm(3)
            self.extra = nn.Linear(3, 3)
            self.double()

        def start(self, x, rank):
            return self.stem(x) if rank else self.extra(self.stem(x))

        def forward(self, x):
            return self.norm(self.start(x, rank))

    batches = ct.randn(size, 2, 3, dtype=ct.float64)
    for prepare in MODES.values():
        net, reference = wrapped_and_reference(rank, Net, bucket_cap_mb=0)
        prepare(lambda net: net(batches[rank]).sin().mean().backward())(net)
        joined, norm = ct.cat(list(map(reference.start, batches, range(size)))), reference.norm
        nn.functional.batch_norm(
            joined, None, None, norm.weight, norm.bias, True
        ).sin().mean().backward()
        assert_same_gradients(net, reference)


def check_outputs_of_a_rank_that_uses_no_parameter(rank, size):
    @dataclasses.dataclass(frozen=True)
    class Output:
        y: ct.Tensor
        other: object

    class Optional(nn.Linear):
        def forward(self, x, has_other):
            y = super().forward(x) if rank == 1 else 2 * x
            return Output(y, [self.bias * 1] if has_other else None)

    for prepare, has_other in itertools.product(MODES.values(), (False, True)):
        net = DistributedDataParallel(Optional(2, 2), find_unused_parameters=has_other)
        prepare(lambda net, other: net(ct.ones(1, 2), other).y.sum().backward())(net, has_other)
        assert ct.equal(net.module.weight.grad, ct.full((2, 2), 1 / size))
