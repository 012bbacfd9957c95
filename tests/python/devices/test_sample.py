"""A quick pass over the table of ops. `make test-devices` runs all of test_ops.py."""

import pytest
from op_table.rows import ROWS
from test_ops import check_in_graph, dense, samples, strided

import cotan as ct

# One of each kind of kernel.
ON_OPENCL = "add sum logsumexp matmul gather cumsum".split()  # noqa: SIM905


def float_sample(name):
    """The case that differentiates furthest, and a dtype that it takes."""
    sample = max(samples(name), key=lambda sample: (sample.order, sample.size > 1))
    return sample, ct.float32 if ct.float32 in sample.dtypes else sample.dtypes[0]


@pytest.mark.usual_devices("toy")
@pytest.mark.parametrize("name", ROWS)
def test_each_op(device, name):
    sample, dtype = float_sample(name)
    with device:
        sample.check(dtype, strided, order=1)


@pytest.mark.usual_devices("opencl")
@pytest.mark.parametrize("name", ON_OPENCL)
def test_a_few_ops_in_both_modes(device, name):
    sample, dtype = float_sample(name)
    with device:
        sample.check(dtype, order=1)
        check_in_graph(sample, ct.bfloat16, dense, 0, "compiled")
