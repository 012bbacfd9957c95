"""Every op of the table, with each allocation failing in turn."""

from out_of_memory.sweep import fail_each_allocation
from test_ops import (
    OPS,
    dense,
    each_row,
    few,
    function_of,
    has_dynamic_shape,
    in_place_only,
    rows_where,
    samples,
    strided,
)

import cotan as ct
from cotan._nested import leaves


def derivatives(function, arguments, order):
    tensors = leaves(arguments, ct.Tensor)
    found = results = leaves(function(*arguments), ct.Tensor)
    xs = [x for x in tensors if x.requires_grad]
    for _ in range(order):
        if ys := [y for y in found if y is not None and y.requires_grad]:
            found = ct.autograd.grad(ys, xs, ys, create_graph=True, allow_unused=True)
            results = [*results, *found]
    return results


def fail_in_op(sample, dtype, layout, order, mode="eager", **options):
    trial = sample.trial(dtype, layout)

    def prepare():
        op = function_of(sample.row, mode=mode)

        def function(*arguments):
            return sample.call(op, arguments)

        def run():
            # Some ops write their arguments, so each try has its own.
            arguments = next(spares)
            return derivatives(function, arguments, min(order, sample.order))

        spares = iter([with_gradients(trial, min(order, sample.order)) for _ in range(2)])
        return run, tuple

    fail_each_allocation(prepare, **options)


def with_gradients(trial, order):
    arguments = trial.arguments()
    tensors = leaves(arguments, ct.Tensor)
    for place in trial._variables if order else ():
        tensors[place].requires_grad_()
    return arguments


def usual_dtype(sample):
    return ct.float32 if ct.float32 in sample.dtypes else sample.dtypes[0]


def main_sample(row):
    return max(samples(row.name), key=lambda sample: (sample.order, sample.size > 1))


@each_row
def test_every_case_of_an_op(row):
    sample = main_sample(row)
    fail_in_op(sample, usual_dtype(sample), dense, 2)
    for turn, sample in enumerate(samples(row.name)):
        dtypes = few(sample.dtypes) or sample.dtypes
        fail_in_op(sample, dtypes[turn % len(dtypes)], strided, 1)


@each_row
def test_an_op_in_a_graph(row):
    sample = main_sample(row)
    if not has_dynamic_shape(sample):
        fail_in_op(sample, usual_dtype(sample), dense, 0, "decomposed", most=8)


@rows_where(lambda name: "in_place" in OPS[name]["flags"])
def test_an_op_in_place_changes_all_or_nothing(row):
    sample = main_sample(row)

    def prepare():
        arguments = sample.trial(usual_dtype(sample), strided).arguments()
        function = function_of(row, in_place_only)
        return lambda: sample.call(function, arguments), lambda: arguments

    x, result = sample.first_argument_and_results(usual_dtype(sample))
    if isinstance(x, ct.Tensor) and (x.shape, x.dtype) == (result.shape, result.dtype):
        fail_each_allocation(prepare)
