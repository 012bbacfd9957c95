"""Model.fit on several ranks."""

import contextlib
import io
import os
import signal

from checking import folder, raises
from training_checks import ROUNDING, optimizer_of, samples, wrapped_and_reference

import cotan as ct
from cotan import distributed as dist
from cotan import nn
from cotan.nn.parallel import DistributedDataParallel
from cotan.testing import assert_close
from cotan.training import Callback, NonFiniteError, SaveBest
from cotan.utils.data import DataLoader, DistributedSampler, TensorDataset


def model_of(net, **options):
    return ct.Model(net, nn.MSELoss(), optimizer_of(net), metrics=[nn.L1Loss()], **options)


def plain():
    return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1)).double()


class Joined:
    """The ranks' batches, joined."""

    def __init__(self, data, size):
        self.samplers = [DistributedSampler(data, size, rank) for rank in range(size)]
        self.loaders = [DataLoader(data, 3, sampler=each) for each in self.samplers]

    def set_epoch(self, epoch):
        for sampler in self.samplers:
            sampler.set_epoch(epoch)

    def __iter__(self):
        for batches in zip(*self.loaders):
            yield [ct.cat(column) for column in zip(*batches)]


def check_fit_equals_one_process(rank, size):
    data, (x, y) = TensorDataset(*samples(21)), samples(7)
    own = folder() / f"fit of {rank}"
    for compile in True, False:
        net, reference = wrapped_and_reference(rank, plain)
        model, shown = model_of(net, compile=compile), io.StringIO()
        with contextlib.redirect_stderr(shown):
            got = model.fit(
                DataLoader(data, 3, sampler=DistributedSampler(data)),
                2,
                validation=(x[rank::size], y[rank::size]),
                clip_grad_norm=0.3,
                log_every=1,
                checkpoint=own / "checkpoint",
                callbacks=[SaveBest(own / "best")],
            )
        alone = model_of(reference, compile=False)
        expected = alone.fit(
            Joined(data, size),
            2,
            validation=(x, y),
            clip_grad_norm=0.3,
            log_every=1,
            progress=False,
        )
        assert_close(net.module.state_dict(), reference.state_dict(), **ROUNDING)
        assert_close(got.state_dict(), expected.state_dict(), **ROUNDING)
        scores = model.evaluate((x[rank::size], y[rank::size]))
        assert_close(scores, alone.evaluate((x, y)), **ROUNDING)
        assert own.exists() == bool(shown.getvalue()) == (rank == 0)


def check_all_stop_together_and_resume_with_their_own_randomness(rank, size):
    class Stop(Callback):
        def on_step_end(self, run, logs):
            if run.step == 5 and run.rank == 1:
                run.stop()

    def fit(seed, group=None, epochs=3, **options):
        ct.manual_seed(seed + rank)
        net = DistributedDataParallel(nn.Sequential(nn.Dropout(0.3), plain()), process_group=group)
        history = model_of(net, compile=False).fit(
            own, epochs, batch_size=2, log_every=1, progress=False, **options
        )
        return net.state_dict(), history.state_dict()

    ct.manual_seed(rank)
    own, path = samples(6), folder() / f"stopped of {rank}"  # so only rank 0 has the file
    whole, stopped = fit(0), fit(0, checkpoint=path, callbacks=[Stop()])
    assert ct.load(folder() / "stopped of 0")["position"]["step"] == 5
    assert not ct.equal(*(each[0]["module.1.0.weight"] for each in (whole, stopped)))
    assert_close(fit(50, checkpoint=path, resume=True), whole, rtol=0, atol=0)

    # With half of the ranks: between epochs, but not within one.
    half = dist.new_group(range(size // 2))
    fit(0, checkpoint=folder() / "within", callbacks=[Stop()])
    if rank < size // 2:
        fit(0, half, 4, checkpoint=path, resume=True)
        assert ct.load(folder() / "stopped of 0")["position"]["step"] == 12
        with raises(ValueError, f"epoch of {size} processes"):
            fit(0, half, resume=folder() / "within")


def check_trouble_on_one_rank_raises_on_all(rank, size):
    model, (x, y) = model_of(DistributedDataParallel(plain()), compile=False), samples(4)
    with raises(ValueError, "equally many batches"):
        model.fit((x, y), batch_size=2 if rank else 4)
    with raises(FileNotFoundError, "missing"):
        model.fit((x, y), resume=folder() / "missing")
    with raises(NonFiniteError, "at step 1"):
        model.fit((x, y / (rank != 1)), progress=False)
    with raises(ValueError, "equally many batches.* ended after 1"):
        model.fit(iter([(x, y)] * (2 if rank else 1)), progress=False)


def check_a_rank_with_nothing_to_evaluate(rank, size):
    (x, y), (net, reference) = samples(4), wrapped_and_reference(rank, plain)
    own = (x, y) if rank == 1 else (x[:0], y[:0])
    assert_close(model_of(net).evaluate(own), model_of(reference).evaluate((x, y)), **ROUNDING)
    with raises(ValueError, "no samples"):
        model_of(net).evaluate((x[:0], y[:0]))


def check_parameters_of_the_loss_are_averaged(rank, size):
    class Scaled(nn.Module):
        def __init__(self, start):
            super().__init__()
            self.scale = nn.Parameter(ct.tensor(start, dtype=ct.float64))

        def forward(self, output, target):
            return (output * self.scale - target).square().mean()

    def fit(net, loss, data, compile):
        optimizer = ct.optim.SGD([*net.parameters(), loss.scale], 0.1)
        model = ct.Model(net, loss, optimizer, compile=compile)
        model.fit([data], 3, clip_grad_norm=0.3, progress=False)
        return [*net.parameters(), loss.scale]

    x, y = samples(2 * size)
    for compile in True, False:
        net, reference = wrapped_and_reference(rank, plain)
        got = fit(net, Scaled(rank + 1), (x[rank::size], y[rank::size]), compile)
        assert_close(got, fit(reference, Scaled(1), (x, y), False), **ROUNDING)


def check_each_rank_resumes_with_its_own_buffers_and_callbacks(rank, size):
    class Count(Callback):
        total = 0

        def on_step_end(self, run, logs):
            self.total += rank

        def state_dict(self):
            return {"total": self.total}

        def load_state_dict(self, state_dict):
            self.total = state_dict["total"]

    def fit(epochs, is_wrapped=True, **options):
        net = nn.BatchNorm1d(3).double()
        given = DistributedDataParallel(net, broadcast_buffers=False) if is_wrapped else net
        callbacks = [count := Count(), *[SaveBest(best, "loss")] * is_wrapped]
        model = model_of(given, compile=False)
        model.fit([(x, x)], epochs, callbacks=callbacks, progress=False, **options)
        return net.state_dict(), count.total

    x, path, best = samples(4)[0] + rank, folder() / "own state", folder() / "own best"
    whole, early = fit(3), fit(2, checkpoint=path)
    assert_close(fit(3, resume=path), whole, rtol=0, atol=0)
    if rank == 0:  # both files also serve the network without its wrapper
        assert_close(fit(2, False, resume=path), early, rtol=0, atol=0)
        assert ct.load(best).keys() == early[0].keys()


def check_a_signal_that_also_ends_a_loader_leaves_a_checkpoint(rank, size):
    def batches(fails_at):
        for number in range(3):
            if number == fails_at:
                os.kill(os.getpid(), signal.SIGINT)
                raise RuntimeError("a worker was killed")
            yield samples(2)

    class Data:
        def __init__(self, fails_at):
            self.fails_at = fails_at if rank == 1 else None

        def __iter__(self):
            return batches(self.fails_at)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    for data, validation, step in (Data(2), None, 2), (Data(None), Data(1), 3):
        model, path = model_of(DistributedDataParallel(plain()), compile=False), folder() / "cut"
        with raises(KeyboardInterrupt, "") if rank == 1 else contextlib.nullcontext():
            model.fit(data, validation=validation, checkpoint=path, progress=False)
        position = ct.load(path)["position"]
        assert (position["epoch"], position["step"]) == (0, step)
        dist.barrier()
    signal.signal(signal.SIGINT, before)
