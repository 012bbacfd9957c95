"""Logs for TensorBoard. tests/conformance has TensorBoard itself read them."""

import os
import struct

import pytest
from tensorboardX.proto.event_pb2 import Event

import cotan as ct
from cotan import nn
from cotan.utils.tensorboard import SummaryWriter
from cotan.utils.tensorboard.summary import hparams


def summaries(folder):
    """A record is a length of 8 bytes and then an event, each with a checksum of 4."""
    for path in sorted(folder.glob("events.*")):
        data = path.read_bytes()
        while data:
            end = 12 + struct.unpack_from("<Q", data)[0]
            event, data = Event.FromString(data[12:end]), data[end + 4 :]
            yield from ((value.tag, event.step, value) for value in event.summary.value)


def scalars(folder):
    return [(tag, step, value.simple_value) for tag, step, value in summaries(folder)]


def test_events_are_written_at_once_and_no_writer_overwrites_another(tmp_path):
    with SummaryWriter(tmp_path) as first, SummaryWriter(tmp_path) as second:
        first.add_scalar("a", ct.tensor([1.5], requires_grad=True), 1)
        second.add_scalar("b", 2, 2)
        first.close()
        first.add_scalar("c", 3, 3)
        assert scalars(tmp_path) == [("a", 1, 1.5), ("b", 2, 2), ("c", 3, 3)]


def test_only_flush_waits_for_the_disk(tmp_path, monkeypatch):
    waits = []
    monkeypatch.setattr(os, "fsync", waits.append)
    with SummaryWriter(tmp_path) as writer:
        for step in range(20):
            writer.add_scalar("a", 1, step)
        assert len(scalars(tmp_path)) == 20
        before = len(waits)
        writer.flush()
        assert before <= 1 and len(waits) > before  # tensorboardX's own thread may wait once


def test_tensors_go_wherever_arrays_do(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        writer.add_histogram("weights", values=ct.arange(4.0).bfloat16())
        writer.add_image("image", ct.ones(3, 4, 5))
        with pytest.warns(UserWarning, match="no graph"):
            writer.add_graph(nn.ReLU(), ct.ones(1))
        assert not hasattr(writer, "add_onnx_graph")
    histogram, image = (value for _, _, value in summaries(tmp_path))
    assert (histogram.histo.sum, image.image.height, image.image.width) == (6, 4, 5)


def test_records_that_are_made_already_go_through_the_file_writer(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        for record in hparams({"width": ct.tensor(3)}, metric_dict={"loss": 0}):
            writer.file_writer.add_summary(record)
    parts = ("experiment", "session_start_info", "session_end_info")
    assert [tag for tag, _, _ in summaries(tmp_path)] == [f"_hparams_/{part}" for part in parts]


def test_what_fit_logs(tmp_path):
    net = nn.Linear(1, 1, bias=False)
    nn.init.ones_(net.weight)
    model = ct.Model(net, nn.L1Loss(), ct.optim.SGD(net.parameters(), 0.25))
    batches = [(ct.ones(1, 1), ct.zeros(1, 1))] * 3
    model.fit(batches, validation=batches, log_dir=tmp_path, log_every=3, progress=False)
    assert scalars(tmp_path) == [
        *(("step/loss", 1, 1), ("step/lr", 1, 0.25), ("step/loss", 3, 0.5), ("step/lr", 3, 0.25)),
        *(("epoch/loss", 3, 0.75), ("epoch/val_loss", 3, 0.25)),
    ]
