"""The profiler."""

import gc
import gzip
import json
import threading

import pytest

import cotan as ct
import cotan.nn.functional as F
from cotan.profiler import ProfilerAction, ProfilerActivity, profile, record_function, schedule


def rows_of(recorded, **options):
    return {row.key: row for row in recorded.key_averages(**options)}


def test_ops_are_counted_with_their_work():
    a, b = ct.ones(30, 40), ct.ones(40, 50)
    images, filters = ct.ones(2, 4, 8, 8), ct.ones(6, 2, 3, 3, requires_grad=True)
    with profile(activities=[ProfilerActivity.CPU]) as recorded:
        for _ in range(3):
            a @ b
        a + a[0]
        F.conv2d(images, filters, groups=2).sum().backward()
    a @ b
    rows = rows_of(recorded)
    assert (rows["matmul"].count, rows["matmul"].flops) == (3, 3 * 2 * 30 * 40 * 50)
    assert rows["matmul"].bytes == 3 * 4 * (30 * 40 + 40 * 50 + 30 * 50)
    assert (rows["add"].flops, rows["add"].bytes) == (1200, 4 * (1200 + 40 + 1200))
    for name in ("convolution", "convolution_weight_grad"):
        assert rows[name].flops == 2 * (2 * 6 * 6 * 6) * (2 * 3 * 3)


def test_a_compiled_call_shows_its_fused_kernels():
    @ct.compile
    def function(x):
        with record_function("inside"):
            for _ in range(2):
                x = (x @ x).sum(0).exp().sin() * x
        return x

    x = ct.zeros(8, 8)
    with profile() as first:
        function(x)
    with profile() as second:
        function(x)
    for rows in (rows_of(first), rows_of(second)):
        assert rows["compiled call"].count == 1
        assert rows["matmul"].count == 2
        assert [row.count for name, row in rows.items() if "exp+sin" in name] == [2]
        assert "inside" not in rows


def test_each_trip_of_a_compiled_loop_counts():
    @ct.compile
    def halve(x):
        while x.sum() > 1:
            x = x @ half
        return x

    half = ct.full((1, 1), 0.5)
    with profile() as recorded:
        halve(ct.full((1, 1), 32.0))
    assert rows_of(recorded)["matmul"].count == 5


def test_labels_nest_and_include_their_kernels():
    x = ct.ones(16, 16)

    @record_function("recursive")
    def multiply(depth):
        x @ x
        if depth > 0:
            multiply(depth - 1)

    with profile() as recorded, record_function("matmul"):
        multiply(1)
    outer, first, product, second, _ = events = recorded.events()
    assert [event.name for event in events] == ["matmul", *["recursive", "matmul"] * 2]
    assert (outer.flops, second.flops) == (2 * product.flops, product.flops)
    assert first.self_nanoseconds == first.nanoseconds - product.nanoseconds - second.nanoseconds
    assert sum(event.self_nanoseconds for event in events) == outer.nanoseconds
    assert len(recorded.key_averages()) == 3


def test_rows_can_be_split_by_shape():
    small, large = ct.ones(2, 3), ct.ones(5)
    with profile(record_shapes=True) as recorded:
        small.exp(), large.exp(), large.exp()
    assert rows_of(recorded)["exp"].count == 3
    split = recorded.key_averages(group_by_input_shape=True)
    assert [(row.input_shapes, row.count) for row in split] == [([[2, 3]], 1), ([[5]], 2)]
    header, row, _ = split.table(sort_by="count", row_limit=1).splitlines()
    assert header.endswith("Input shapes")
    assert (row.split()[:2], row.split()[-1]) == (["exp", "2"], "[5]")
    with pytest.raises(ValueError, match="sort_by"):
        split.table(sort_by="cuda_time_total")


def test_peak_memory_outlasts_the_tensor_and_leaves_out_the_events():
    gc.collect()  # other tests' tensors must not go in the midst of this one
    x = ct.ones(1)
    with profile() as idle:
        for _ in range(5000):
            x.neg()
    with profile() as busy:
        ct.ones(1 << 20).neg()
        x.exp()
    assert 8 << 20 <= busy.peak_memory - idle.peak_memory + (64 << 10) < 9 << 20


def test_large_kernels_have_many_tasks():
    before = ct.get_num_threads()
    ct.set_num_threads(2)
    try:
        x = ct.ones(1 << 22)
        with profile() as recorded:
            x.exp()
            x[:4].sin()
    finally:
        ct.set_num_threads(before)
    rows = rows_of(recorded)
    assert rows["exp"].tasks >= 64
    assert rows["exp"].threads in (1, 2)
    assert (rows["sin"].tasks, rows["sin"].threads) == (0, 1)


def test_other_threads_are_recorded():
    x = ct.ones(4)
    with profile() as recorded:
        x.exp()
        thread = threading.Thread(target=x.sin)
        thread.start()
        thread.join()
    assert len({event.thread for event in recorded.events()}) == 2


def test_a_label_stays_text_in_the_table_and_the_trace(tmp_path):
    label = '"},{"\\ %s <b>\N{SNOWMAN}\n\x1b[2J'
    x = ct.ones(4)
    with profile() as recorded, record_function(label):
        x.exp()
    recorded.export_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    outer, inner = (event for event in events if event["ph"] == "X")
    assert (outer["name"], inner["name"]) == (label, "exp")
    assert outer["ts"] <= inner["ts"] <= inner["ts"] + inner["dur"] <= outer["ts"] + outer["dur"]
    table = recorded.key_averages().table()
    assert len(table.splitlines()) == 4
    assert '"},{"\\ %s <b>\N{SNOWMAN}\\x0a\\x1b[2J' in table


def test_events_past_the_limit_still_count():
    x = ct.ones(4)
    with profile(max_events=2) as recorded:
        for _ in range(5):
            x.exp()
    assert rows_of(recorded)["exp"].count == 5
    with pytest.warns(UserWarning, match="of 5 calls"):
        assert len(recorded.events()) == 2


def test_a_schedule_records_its_active_steps():
    plan, x, seen = schedule(skip_first=1, wait=1, warmup=1, active=2, repeat=2), ct.ones(1), []
    assert [plan(step) for step in range(1, 5)] == list(ProfilerAction)
    with profile(schedule=plan, on_trace_ready=lambda p: seen.append(list(rows_of(p)))) as recorded:
        for step in range(14):
            with record_function(str(step)):
                x.detach()
            recorded.step()
    assert seen == [["3", "4"], ["7", "8"]]


@pytest.mark.parametrize("use_gzip", [False, True])
def test_a_handler_writes_each_cycle_to_a_file(tmp_path, use_gzip):
    write, steps = ct.profiler.tensorboard_trace_handler(tmp_path / "new", "w", use_gzip), []

    def on_ready(recorded):
        steps.append(recorded.step_num)
        write(recorded)

    with profile(
        schedule=schedule(wait=1, warmup=1, active=2), on_trace_ready=on_ready
    ) as recorded:
        for step in range(8):
            with record_function(str(step)):
                pass
            recorded.step()
    assert steps == [4, 8]  # as in PyTorch
    names = []
    for path in sorted(tmp_path.glob("new/w.*.pt.trace.json" + ".gz" * use_gzip)):
        with (gzip.open if use_gzip else open)(path) as file:
            names.append([event["name"] for event in json.load(file)["traceEvents"]])
    assert names == [["2", "3"], ["6", "7"]]


def test_misuse_is_refused():
    with profile() as recorded:
        with pytest.raises(RuntimeError, match="another profile"), profile():
            pass
        with pytest.raises(RuntimeError, match="no recording has ended"):
            recorded.key_averages()
    with pytest.raises(NotImplementedError, match="with_stack"):
        profile(with_stack=True)
    with pytest.raises(ValueError, match="max_events"):
        profile(max_events=-1).start()


def test_the_older_profile_can_be_turned_off():
    with ct.autograd.profiler.profile(False) as off, ct.autograd.profiler.profile() as on:
        ct.ones(2).exp()
    assert off is None and "exp" in rows_of(on)
