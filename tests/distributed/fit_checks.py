"""Model.fit on several ranks."""

import contextlib
import io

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
