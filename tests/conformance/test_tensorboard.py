"""TensorBoard itself reads what Cotan logs."""

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import cotan as ct
from cotan import nn
from cotan.utils.tensorboard import SummaryWriter


def read(folder):
    return EventAccumulator(str(folder)).Reload()


def series(events, tag):
    return [(event.step, event.value) for event in events.Scalars(tag)]


def test_each_kind_of_summary(tmp_path):
    weights = ct.arange(6.0).requires_grad_()
    with SummaryWriter(tmp_path) as writer:
        writer.add_scalar("größe", weights.sum(), ct.tensor(3))
        writer.add_scalars("pair", {"a": 1, "b": ct.tensor([2.0])}, 4)
        writer.add_histogram("weights", weights.bfloat16(), 5)
        writer.add_image("image", ct.rand(3, 4, 5), 6)
        writer.add_images("images", ct.rand(2, 1, 4, 5), 6)
        writer.add_text("text", "naïve", 7)
        writer.add_pr_curve("curve", ct.tensor([0, 1]), ct.tensor([0.25, 0.75]), 8)
        writer.add_hparams({"lr": 0.1}, {"score": ct.tensor(0.5)}, run_name="trial")
        writer.add_embedding(ct.eye(2), ["x", "y"])
        events = read(tmp_path)  # before it is closed
    assert series(events, "größe") == [(3, 15)]
    assert series(read(tmp_path / "pair_b"), "pair") == [(4, 2)]
    histogram = events.Histograms("weights")[0].histogram_value
    assert (histogram.num, histogram.sum, histogram.max) == (6, 15, 5)
    assert [(events.Images(tag)[0].width) for tag in ("image", "images")] == [5, 10]
    assert events.Tensors("text/text_summary")[0].tensor_proto.string_val == ["naïve".encode()]
    assert events.Tensors("curve")[0].step == 8
    assert series(read(tmp_path / "trial"), "score") == [(0, 0.5)]
    assert (tmp_path / "00000/default/metadata.tsv").read_text().split() == ["x", "y"]


def test_a_run_that_crashed_and_was_resumed_logs_each_step_once(tmp_path):
    class Crash(ct.training.Callback):
        def on_step_end(self, run, logs):
            if run.step == 7:
                raise OSError

    def train(*callbacks):
        net = nn.Linear(2, 1)
        model = ct.Model(net, nn.MSELoss(), ct.optim.SGD(net.parameters(), 0.1))
        data = ct.randn(8, 2), ct.ones(8, 1)
        options = {
            "checkpoint": tmp_path / "run",
            "resume": True,
            "log_dir": tmp_path,
            "log_every": 1,
        }
        return model.fit(
            data,
            2,
            batch_size=2,
            validation=data,
            track_grad_norm=2,
            callbacks=callbacks,
            **options,
        )

    with pytest.raises(OSError):
        train(Crash())
    history, events = train(), read(tmp_path)
    for tag, name in ("step/loss", "loss"), ("grad_2.0_norm/bias", "grad_2.0_norm/bias"):
        assert series(events, tag) == [
            (i, pytest.approx(history.steps[name][i])) for i in range(1, 9)
        ]
    assert dict(series(events, "epoch/val_loss")) == pytest.approx(
        dict(zip([4, 8], history["val_loss"]))
    )
