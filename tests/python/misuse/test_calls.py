"""Random sequences of public calls, with bad arguments. A call may raise, but must not crash, hang
or raise SystemError, and one that raises must leave every tensor as it was."""

import contextlib
import functools
import inspect
import io
import itertools
import operator
import random

import numpy as np
import pytest
from hypothesis import note
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from op_table.rows import ROWS
from test_ops import dense, samples, strided

import cotan as ct
from cotan import _C
from misuse.arguments import anything, nearly, new_tensor, subscript
from misuse.bounds import bounded, searching

pytestmark = [pytest.mark.cpu_only, pytest.mark.filterwarnings("ignore")]

POOL, MOST_ELEMENTS, CALLS_PER_RULE = 10, 512, 8
# These change the process or write files.
LEFT_OUT = ("set_", "use_", "save", "load", "from_file", "enable_", "no_grad", "inference_mode")
REPEATS = ("niter", "n_power_iterations")  # a long run is what a large one asks for
OPERATORS = """add sub mul truediv floordiv mod pow matmul and_ or_ xor lshift rshift lt eq contains
    iadd isub imul itruediv ifloordiv imod ipow imatmul iand ilshift"""
OPTIMIZERS = "SGD Adam AdamW Adamax NAdam RAdam RMSprop Adadelta Adagrad"


def public(owner):
    names = [name for name in dir(owner) if name[0] != "_"]
    names = [name for name in names if name == "set_" or not name.startswith(LEFT_OUT)]
    return [value for name in names if inspect.isroutine(value := getattr(owner, name))]


@functools.cache
def functions():
    modules = [ct, ct.nn.functional, ct.nn.init, ct.nn.utils, ct.linalg, ct.special]
    found = [function for owner in [*modules, ct.Tensor] for function in public(owner)]
    return [*dict.fromkeys(found), *(getattr(operator, name) for name in OPERATORS.split())]


@functools.cache
def parameters_of(function):
    with contextlib.suppress(ValueError, TypeError):
        return list(inspect.signature(function).parameters.values())
    return list(inspect.signature(lambda self, *args: None).parameters.values())


def is_small(x):
    """It is one that any op soon finishes, even if it has no elements."""
    return x.layout is ct.strided and max((x.numel(), *x.shape)) <= MOST_ELEMENTS


def snapshot(tensors):
    return [(x.dtype, x.shape, x.stride(), repr(x.tolist())) for x in tensors]


class Calls(RuleBasedStateMachine):
    """Hypothesis picks the rules, and a seed for the arguments of each."""

    @initialize(seed=st.integers(0, 2**32))
    def start(self, seed):
        ct.manual_seed(seed)
        self.chance = random.Random(seed)
        self.tensors = [new_tensor(self.chance) for _ in range(POOL)]

    def tensor(self):
        return self.chance.choice(self.tensors)

    def anything(self):
        return anything(self.chance, self.tensors)

    def attempt(self, function, /, *args, **kwargs):
        given = [x for x in (*args, *kwargs.values()) if isinstance(x, ct.Tensor)]
        watched = [x for x in (*self.tensors, *given) if is_small(x)]
        watched += [x.grad for x in watched if x.is_leaf and x.grad is not None]
        before = snapshot(watched)
        try:
            result = function(*args, **kwargs)
        except SystemError:
            note(f"{function} on {args} and {kwargs}")
            raise
        except Exception as error:
            assert snapshot(watched) == before, f"{function} on {args} and {kwargs}: {error!r}"
            return None
        self.tensors = [x if is_small(x) else new_tensor(self.chance) for x in self.tensors]
        for x in result if isinstance(result, tuple) else [result]:
            if isinstance(x, ct.Tensor) and is_small(x):
                self.tensors[self.chance.randrange(POOL)] = x
        return result

    def any_arguments(self, function):
        args, kwargs = [], {}
        for place, each in enumerate(parameters_of(function)):
            if each.kind == each.VAR_POSITIONAL:
                args += [self.anything() for _ in range(self.chance.randrange(3))]
            elif each.default is each.empty and each.kind < each.VAR_POSITIONAL:
                is_tensor = place == 0 and self.chance.random() < 0.9
                args.append(self.tensor() if is_tensor else self.anything())
            elif (
                each.kind != each.VAR_KEYWORD
                and each.name not in REPEATS
                and self.chance.random() < 0.3
            ):
                kwargs[each.name] = nearly(self.chance, each.default, self.tensors)
        return args, kwargs

    def spoiled(self, args, kwargs):
        args, kwargs = list(args), dict(kwargs)
        places = [(args, at) for at in range(len(args))] + [(kwargs, key) for key in kwargs]
        for holder, key in self.chance.sample(places, min(len(places), self.chance.randint(1, 2))):
            holder[key] = nearly(self.chance, holder[key], self.tensors)
        return args, kwargs

    def spoiled_case(self):
        """An op, and a case of the table's with an argument or two changed."""
        name = self.chance.choice(list(ROWS))
        sample = self.chance.choice(samples(name))
        if sample.size > MOST_ELEMENTS or not sample.dtypes:
            return self.spoiled_case()
        trial = sample.trial(
            self.chance.choice(sample.dtypes), self.chance.choice([dense, strided])
        )
        calls = []

        def record(*args, **kwargs):
            calls.append((args, kwargs))
            return getattr(_C.ops, name)(*args, **kwargs)

        sample.call(ROWS[name].around(record), trial.arguments())
        args, kwargs = calls[0]
        for each in parameters_of(getattr(_C.ops, name))[len(args) :]:
            if each.default is not each.empty and self.chance.random() < 0.3:
                kwargs.setdefault(each.name, each.default)
        return name, *self.spoiled(args, kwargs)

    def call_a_function(self):
        function = self.chance.choice(functions())
        args, kwargs = self.any_arguments(function)
        self.attempt(function, *args, **kwargs)

    def call_an_op(self):
        name, args, kwargs = self.spoiled_case()
        forms = [name, name, f"{name}_"]
        op = getattr(_C.ops, self.chance.choice(forms), getattr(_C.ops, name))
        if self.chance.random() < 0.1 and hasattr(ct, name):
            kwargs["out"] = self.tensor()
        result = self.attempt(op, *args, **kwargs)
        if isinstance(result, ct.Tensor) and result.requires_grad and is_small(result):
            self.attempt(result.backward, ct.ones_like(result))

    def index(self):
        key = tuple(subscript(self.chance, self.tensors) for _ in range(self.chance.randrange(4)))
        self.attempt(operator.getitem, self.tensor(), key)
        self.attempt(operator.setitem, self.tensor(), key, self.anything())

    def differentiate(self):
        y, flags = self.tensor(), {"create_graph": self.chance.random() < 0.3}
        cotangent = self.chance.choice([None, ct.ones_like(y), ct.ones_like(y), self.anything()])
        self.attempt(y.backward, cotangent, **flags)
        self.attempt(ct.autograd.grad, y, self.anything(), cotangent, **flags)
        name = self.chance.choice(["grad", "data", "requires_grad"])
        self.attempt(setattr, self.tensor(), name, self.anything())

    def optimize(self):
        kind = getattr(ct.optim, self.chance.choice(OPTIMIZERS.split()))
        params = [new_tensor(self.chance, None, ct.float32).requires_grad_() for _ in range(2)]
        for place, param in enumerate(params):
            param.grad, self.tensors[place] = ct.ones_like(param), param
        settings = self.any_arguments(kind)[1] if self.chance.random() < 0.3 else {}
        if (optimizer := self.attempt(kind, params, **settings)) is None:
            return
        self.attempt(optimizer.step)
        holder = self.chance.choice([*optimizer.param_groups, *optimizer.state.values()])
        if holder:
            key = self.chance.choice(list(holder))
            holder[key] = nearly(self.chance, holder[key], self.tensors)
        self.attempt(optimizer.step)

    def compile(self):
        name, args, kwargs = self.spoiled_case()
        op = getattr(_C.ops, self.chance.choice([name, f"{name}_"]), getattr(_C.ops, name))
        self.attempt(ct.compile(op, decompose=self.chance.random() < 0.3), *args, **kwargs)

    @rule(
        action=st.sampled_from(
            [*[call_a_function, call_an_op] * 4, index, differentiate, optimize, compile]
        ),
        seed=st.integers(0, 2**32),
    )
    def act(self, action, seed):
        self.chance.seed(f"{seed} {self.chance.random()}")
        with bounded(256), contextlib.redirect_stdout(io.StringIO()):
            for _ in range(CALLS_PER_RULE):
                action(self)


def test_random_calls():
    threads = ct.get_num_threads()
    ct.set_num_threads(1)
    try:
        run_state_machine_as_test(Calls, settings=searching(20, stateful_step_count=20))
    finally:
        ct.set_num_threads(threads)


def test_a_refused_requires_grad_leaves_out_alone():
    out = ct.tensor([7], dtype=ct.uint8)
    with pytest.raises(ct.DTypeError, match="only tensors of floating point"):
        ct.ones(2, 3, out=out, requires_grad=True)
    assert out.tolist() == [7]


def test_a_triangle_takes_no_time_over_empty_rows():
    with bounded(16):
        for _ in range(100):
            assert ct.triu_indices(2**31 - 1, 2).tolist() == [[0, 0, 1], [0, 1, 1]]
            assert ct.tril_indices(2**31 - 1, 2, 2 - 2**31).tolist() == [[2**31 - 2], [0]]
            assert ct.tril_indices(2**31 - 1, 0).shape == (2, 0)
    for rows, columns, offset in itertools.product(range(4), range(4), range(-5, 6)):
        for name in "tril_indices", "triu_indices":
            expected = np.stack(getattr(np, name)(rows, offset, columns))
            assert getattr(ct, name)(rows, columns, offset).tolist() == expected.tolist()
