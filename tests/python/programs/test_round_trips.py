"""Each op of the table, saved and loaded, against the table's reference."""

import pytest
from op_table.rows import ROWS
from test_ops import check_in_graph, dense, each_row, few, samples

import cotan as ct
from cotan._nested import leaves, map_leaves, with_leaves
from cotan.testing._check_op import MODES
from programs.saving import loaded, round_trip, saved


class Gap:
    """Where a tensor goes."""


def through_a_file(function):
    def call(*args, **kwargs):
        gaps = map_leaves(lambda x: Gap() if isinstance(x, ct.Tensor) else x, (args, kwargs))

        def of_tensors(*tensors):
            given, named = with_leaves(gaps, Gap, tensors)
            return function(*given, **named)

        tensors = leaves((args, kwargs), ct.Tensor)
        program = round_trip(of_tensors, *tensors)
        result = program(*tensors)
        if "random_state" in (state := program.state_dict()):
            ct.set_rng_state(state["random_state"].view(ct.uint8))
        return result

    return call


@pytest.fixture(autouse=True)
def saved_mode(monkeypatch):
    monkeypatch.setitem(MODES, "saved", through_a_file)


def test_a_case_of_each_op():
    for name in ROWS:
        sample = max(samples(name), key=lambda sample: (sample.order, sample.size > 1))
        dtypes = few(sample.dtypes) or sample.dtypes
        check_in_graph(sample, dtypes[len(name) % len(dtypes)], dense, 0, "saved")


def test_dtypes_do_not_depend_on_the_default_where_it_is_loaded():
    def f(n, x):
        return n.asinh(), n.copysign(-0.5), x.copysign(-0.5)

    args = ct.arange(3), ct.tensor(2.0)
    content, expected = saved(f, *args), f(*args)
    ct.set_default_dtype(ct.float64)
    try:
        program = loaded(content)
    finally:
        ct.set_default_dtype(ct.float32)
    ct.testing.assert_close(program(*args), expected)


@pytest.mark.slow
@each_row
def test_every_case(row):
    for sample in samples(row.name):
        for dtype in few(sample.dtypes) or sample.dtypes:
            check_in_graph(sample, dtype, dense, 0, "saved")
