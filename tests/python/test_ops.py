"""Every op against its row of op_table/, by the machinery of `cotan.testing.check_op`.

Each case runs in each dtype: dense, with gaps and reversed axes, and broadcast; in place and with
`out=`; and on each instruction set. Small cases are differentiated twice. In graphs, a few of those
combinations run by default, and all of them under `make test-slow`.
"""

import functools
import inspect
from contextlib import nullcontext

import numpy as np
import pytest
from op_table.rows import ALL, FLOATS, ROWS, T

import cotan as ct
from cotan import _C
from cotan._nested import leaves, map_leaves
from cotan.testing._arrays import to_array
from cotan.testing._check_op import MODES, Expectation, Trial

OPS = {op["name"]: op for op in _C.op_table()}
MOST_DIFFERENTIATED_ELEMENTS = 64

each_row = pytest.mark.parametrize("row", ROWS.values(), ids=ROWS)


def function_of(row, form=None, mode="eager"):
    """The one place where a row's op is called. `form` makes another function of the op."""
    op = getattr(_C.ops, row.name)
    return row.around(MODES[mode](op if form is None else form(op)))


def target():
    device = ct.get_default_device()
    return ct.get_isa() if device.type == "cpu" else device


def dense(x):
    return x


def strided(x):
    """The same values, with the axes in the opposite order in memory, and gaps."""
    spaced = np.zeros((*x.shape[::-1], 2), x.dtype)[..., 0].T
    spaced[...] = x
    return spaced


def broadcast(x):
    """Other values: those of the first position along the first axis, with stride 0."""
    return np.broadcast_to(x[:1], x.shape) if x.ndim else x


class Sample:
    """A case of a row, with its values drawn."""

    def __init__(self, row, case):
        self.row, self.case = row, case
        random = np.random.default_rng(0)
        self._drawn = [spec.draw(random) for spec in leaves(case.args, T)]
        self._expectation = Expectation(row.reference, self._inputs(ct.float64), kwargs=case.kwargs)
        arrays = [operand.array for operand in self._expectation.operands]
        has_data = self._drawn or any(array.dtype.kind == "f" for array in arrays)
        self.dtypes = [d for d in row.takes if d in case.dtypes] if has_data else [None]
        self.size = sum(array.size for array in arrays)
        is_small = self.size <= MOST_DIFFERENTIATED_ELEMENTS
        self.order = case.order if is_small and "no_gradient" not in OPS[row.name]["flags"] else 0
        self.trial = functools.cache(self._trial)

    def _inputs(self, dtype, layout=dense):
        drawn = iter(self._drawn)

        def filled(leaf):
            if isinstance(leaf, T):
                values = np.asarray(next(drawn))
                return layout(values if dtype in FLOATS else leaf.to_integers(values, dtype))
            return strided(leaf) if isinstance(leaf, np.ndarray) and layout is strided else leaf

        return map_leaves(filled, self.case.args)

    def _trial(self, dtype, layout):
        asked = self.case.kwargs.get("dtype")
        return Trial(
            self._expectation.with_inputs(self._inputs(dtype, layout)),
            dtype if dtype in FLOATS else None,
            asked if asked in FLOATS else None,
        )

    def call(self, function, arguments):
        return function(*arguments, **self.case.kwargs)

    def check(self, dtype, layout=dense, order=2, form=None, mode="eager"):
        title = f"{self.row.name}{self.case} in {dtype}, {layout.__name__}, on {target()}"
        function = function_of(self.row, form, mode)
        self.trial(dtype, layout).check(function, min(order, self.order), f"{title}, {mode}")

    def first_argument_and_results(self, dtype):
        """As the op itself sees and gives them, whatever the row does around it."""
        seen = []

        def watched(op):
            def call(*args, **kwargs):
                seen.extend([args[0], op(*args, **kwargs)])
                return seen[-1]

            return call

        self.call(function_of(self.row, watched), self.trial(dtype, dense).arguments())
        return seen


@functools.cache
def samples(name):
    row = ROWS[name]
    return [Sample(row, case) for case in row.cases if case.error is None]


def rows_where(condition):
    chosen = {name: row for name, row in ROWS.items() if name in OPS and condition(name)}
    return pytest.mark.parametrize("row", chosen.values(), ids=chosen)


def few(dtypes):
    """One wide float, one half, and one that is no float, as far as there are such."""
    kinds = [FLOATS[:2], FLOATS[2:], [d for d in dtypes if d not in FLOATS]]
    return [d for kind in kinds for d in [d for d in dtypes if d in kind][-1:]]


def test_the_table_and_the_registry_name_the_same_ops():
    assert sorted(ROWS) == sorted(OPS)


def test_each_op_of_floats_has_a_case_small_enough_to_differentiate():
    for name in ROWS:
        of_floats = [sample for sample in samples(name) if ct.float64 in sample.dtypes]
        if of_floats and "no_gradient" not in OPS[name]["flags"]:
            assert any(sample.order == 2 and sample.size > 1 for sample in of_floats), name


@each_row
def test_values_and_derivatives(row):
    for sample in samples(row.name):
        for dtype in sample.dtypes:
            sample.check(dtype)


@each_row
def test_other_layouts(row):
    for sample in samples(row.name):
        for dtype in few(sample.dtypes):
            sample.check(dtype, strided, order=2 if dtype == ct.float32 else 0)
            sample.check(dtype, broadcast, order=0)


@pytest.fixture(params=[isa for isa in ct.available_isas() if isa != ct.get_isa()])
def other_isa(request):
    usual = ct.get_isa()
    ct.set_isa(request.param)
    yield
    ct.set_isa(usual)


@pytest.mark.cpu_only
@each_row
def test_other_instruction_sets(row, other_isa):
    for sample in samples(row.name):
        for dtype in sample.dtypes:
            sample.check(dtype, order=1 if dtype == ct.float32 else 0)


@each_row
def test_mistakes_are_named_and_change_nothing(row):
    def check(sample, dtype, error):
        forms = [None, in_place_only] if "in_place" in OPS[row.name]["flags"] else [None]
        for form in forms:
            arguments = sample.trial(dtype, dense).arguments()
            before = [to_array(x).copy() for x in leaves(arguments, ct.Tensor)]
            with pytest.raises(error, match=f"^{row.name}"):
                sample.call(function_of(row, form), arguments)
                pytest.fail(f"{row.name}{sample.case} in {dtype} raised nothing")
            for x, old in zip(leaves(arguments, ct.Tensor), before):
                np.testing.assert_array_equal(to_array(x), old)

    for dtype in ALL:
        if dtype not in row.takes:
            check(samples(row.name)[0], dtype, ct.DTypeError)
    for case in row.cases:
        if case.error is not None:
            sample = Sample(row, case)
            for dtype in few(sample.dtypes):
                check(sample, dtype, case.error)


def category(dtype):
    return 2 if dtype in FLOATS else int(dtype != ct.bool)


def in_place_only(op):
    return getattr(_C.ops, f"{op.__name__}_")


def in_place(result):
    def form(op):
        def call(x, *args, **kwargs):
            target = x.clone()
            assert in_place_only(op)(target, *args, **kwargs) is target
            return target.to(result.dtype)

        return call

    return form


@rows_where(lambda name: "in_place" in OPS[name]["flags"])
def test_in_place(row):
    for sample in samples(row.name):
        for dtype in few(sample.dtypes):
            x, result = sample.first_argument_and_results(dtype)
            if not isinstance(x, ct.Tensor):
                continue
            fits = x.shape == result.shape or "view" in OPS[row.name]["flags"]
            if fits and category(result.dtype) <= category(x.dtype):
                sample.check(dtype, strided, 2 if dtype == ct.float32 else 0, in_place(result))
            else:
                with pytest.raises((ct.ShapeError, ct.DTypeError), match="but the output|cast"):
                    sample.check(dtype, form=in_place(result))


def into(make, results):
    def form(op):
        def call(*args, **kwargs):
            outs = [make(y) for y in leaves(results)]
            returned = op(*args, **kwargs, out=outs if len(outs) > 1 else outs[0])
            assert list(map(id, leaves(returned))) == list(map(id, outs))
            return returned

        return call

    return form


def with_gaps(like):
    return ct.ones(*like.shape, 2, dtype=like.dtype)[..., 1]


def of_another_shape(like):
    return ct.empty(7, 0, dtype=like.dtype)


@rows_where(lambda name: "out" in inspect.signature(getattr(_C.ops, name)).parameters)
def test_out(row):
    for sample in samples(row.name):
        dtype = ct.float32 if ct.float32 in sample.dtypes else sample.dtypes[0]
        _, results = sample.first_argument_and_results(dtype)
        sample.check(dtype, order=1, form=into(with_gaps, results))
        sample.check(dtype, order=0, form=into(of_another_shape, results))


GRAPH_MODES = [mode for mode in MODES if mode != "eager"]


def check_in_graph(sample, dtype, layout, order, mode, form=None):
    refused = pytest.raises(ct.CompileError) if has_dynamic_shape(sample) else nullcontext()
    with refused:
        sample.check(dtype, layout, order, form, mode)


def has_dynamic_shape(sample):
    """Whether the values in the case's tensors decide a shape."""
    name, args = sample.row.name, sample.case.args
    if name == "one_hot":
        return len(args) + len(sample.case.kwargs) == 1
    if name == "arange":
        return bool(leaves(args, (T, np.ndarray)))
    return name == "nonzero" or sample.case.has_dynamic_shape


@each_row
def test_a_few_cases_in_graphs(row):
    """Each case runs once, in a mode, a dtype and a layout that go round."""
    for turn, sample in enumerate(samples(row.name), len(row.name)):
        dtypes = few(sample.dtypes) or sample.dtypes
        layout = strided if turn % 2 else dense
        check_in_graph(sample, dtypes[turn // 3 % len(dtypes)], layout, 0, GRAPH_MODES[turn % 3])
    first = max(samples(row.name), key=lambda sample: (sample.order, sample.size > 1))
    for mode in GRAPH_MODES:
        check_in_graph(first, first.dtypes[0], dense, 0 if mode == "unfused" else 2, mode)


@pytest.mark.slow
@pytest.mark.parametrize("mode", GRAPH_MODES)
@each_row
def test_every_case_in_graphs(row, mode):
    for sample in samples(row.name):
        for dtype in sample.dtypes:
            check_in_graph(sample, dtype, dense, 2, mode)
        for dtype in few(sample.dtypes):
            check_in_graph(sample, dtype, strided, 2 if dtype == ct.float32 else 0, mode)
            check_in_graph(sample, dtype, broadcast, 0, mode)
            if "in_place" in OPS[row.name]["flags"]:
                x, result = sample.first_argument_and_results(dtype)
                if isinstance(x, ct.Tensor) and (x.shape, x.dtype) == (result.shape, result.dtype):
                    order = 2 if dtype == ct.float32 else 0
                    check_in_graph(sample, dtype, strided, order, mode, in_place(result))


# These return their argument, or views of it, where they can.
MAY_SHARE = {
    "broadcast_to",
    "reshape",
    "flatten",
    "unflatten",
    "movedim",
    "contiguous",
    "to_dtype",
    "dropout",
}


@rows_where(lambda name: not (name in MAY_SHARE or ROWS[name].may_share) and OPS[name]["outputs"])
def test_only_views_share_memory_with_their_input(row):
    is_view = bool({"view", "returns_list"} & OPS[row.name]["flags"])
    for sample in samples(row.name):
        for dtype in few(sample.dtypes):
            inputs, results = sample.first_argument_and_results(dtype)
            for x in leaves(inputs, ct.Tensor):
                for y in leaves(results):
                    storage = x._whole_storage().data_ptr(), y._whole_storage().data_ptr()
                    assert y.numel() == 0 or (storage[0] == storage[1]) == is_view, sample.case
