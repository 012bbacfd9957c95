"""Runs a random function eagerly and compiled, in one of several ways, and compares all it does."""

import contextlib
import importlib.util
import io
import itertools
import random
import re
import sys
from typing import NamedTuple

import numpy as np

import cotan as ct
from fuzz.grammar import region_depth, smaller_trees, source_of
from fuzz.rules import Bent

CALLS = 4
TOLERANCE = 1e-9
WEIGHTS = ct.tensor([0.9, -0.7, 1.1, 0.6], dtype=ct.float64)


class State(ct.nn.Module):
    """`p` and `kept` are assigned. `rare` is seldom used, so its gradient is often None."""

    def __init__(self, values):
        super().__init__()
        for name, shape in {"p": 4, "q": 4, "rare": 4, "m": (4, 4), "k": ()}.items():
            setattr(self, name, ct.nn.Parameter(ct.tensor(np.array(values.uniform(-1, 1, shape)))))
        self.register_buffer("kept", ct.tensor(values.uniform(-1, 1, 4)))
        self.register_buffer("total", ct.zeros((), dtype=ct.float64))
        self.register_buffer("count", ct.zeros((), dtype=ct.int64))
        self.bent = Bent()


def as_loss(f, net):
    """A function that gives a scalar to differentiate, and a list of tensors to compare."""

    def loss(x, y, z):
        vector, scalar = f(net, x, y, z)
        return (vector * WEIGHTS.to(x.device)).sum() + scalar, [vector * 1, scalar * 1]

    return loss


def derived(loss, net):
    """The same for the next order. The list grows by the gradients of arguments and parameters."""
    gradients = ct.grad(loss, (0, 1), list(net.parameters()), has_aux=True)

    def next_loss(x, y, z):
        ((dx, dy), (dp, dq, drare, dm, dk)), seen = gradients(x, y, z)
        mixed = dx + dy * 0.8 - dp * 0.7 + dq * 0.6 + drare * 0.5 + dm.mean(0)
        return (mixed * WEIGHTS.to(x.device)).sum() + dk, [*seen, dx, dy, dp, dq, drare, dm, dk]

    return next_loss


def derivatives(inside):
    """Three orders, of which the first `inside` are taken in the compiled function."""

    def way(f, net, compiler):
        function = as_loss(f, net)
        for _ in range(inside):
            function = derived(function, net)
        function = compiler(function)
        for _ in range(3 - inside):
            function = derived(function, net)
        return (lambda *args: function(*args)[1]), None

    return way


def training(whole):
    """Steps of an optimizer, with the whole step compiled or else the loss alone."""

    def way(f, net, compiler):
        # The usual eps would turn a gradient that is only rounding into a full step.
        optimizer = ct.optim.AdamW(net.parameters(), lr=0.05, eps=1e-3, weight_decay=0.3)
        loss = as_loss(f, net) if whole else compiler(as_loss(f, net))

        def step(x, y, z):
            optimizer.zero_grad()
            value, seen = loss(x, y, z)
            (value + net.k.square()).backward()
            ct.nn.utils.clip_grad_norm_(net.parameters(), 1.5)
            optimizer.step()
            return seen

        return (compiler(step) if whole else step), optimizer

    return way


def inference(f, net, compiler):
    return ct.no_grad()(compiler(lambda *args: f(net, *args))), None


WAYS = {
    "all three derivatives inside": derivatives(3),
    "all three derivatives outside": derivatives(0),
    "one derivative inside": derivatives(1),
    "two derivatives inside": derivatives(2),
    "a training step": training(True),
    "backward from outside": training(False),
    "without gradients": inference,
}
WAY_WEIGHTS = [3, 3, 1, 1, 2, 1, 0.5]
OPTIONS = [{}, {}, {}, {"fuse": False}, {"decompose": True}]
FIRST_OF_THIRD_ORDER = 2 + 2 * 7


class Outcome(NamedTuple):
    """`verdict` is "same", "refused", "invalid" (eager mode rejects it) or "wrong"."""

    verdict: str
    detail: str = ""
    paths_differ: bool = False
    nests: bool = False
    has_third_derivative: bool = False
    gradients_come_and_go: bool = False


class Plan(NamedTuple):
    seed: int
    way: str
    options: dict
    device: str

    def __str__(self):
        return f"seed {self.seed}, {self.way}, options {self.options}, on {self.device}"


def plan_for(seed, device="cpu"):
    source = random.Random(f"plan {seed}")
    return Plan(seed, source.choices(list(WAYS), WAY_WEIGHTS)[0], source.choice(OPTIONS), device)


_serial = itertools.count()


@contextlib.contextmanager
def loaded(source, folder):
    """The source's `f`, from a file of its own."""
    path = folder / f"function_{next(_serial)}.py"
    path.write_text(source)
    try:
        spec = importlib.util.spec_from_file_location(path.stem, path)
        module = importlib.util.module_from_spec(spec)
        exec(compile(source, path, "exec"), vars(module))
        yield module.f
    finally:
        path.unlink()


@contextlib.contextmanager
def lines_run(code):
    lines = []

    def on_line(frame, event, arg):
        lines.append(frame.f_lineno)
        return on_line

    previous = sys.gettrace()
    sys.settrace(lambda frame, event, arg: on_line if frame.f_code is code else None)
    try:
        yield lines
    finally:
        sys.settrace(previous)


def observe(f, plan, compiler, watch=contextlib.nullcontext):
    """For each call, all that it gave, printed and left behind, by name; and what `watch` gave."""
    values = np.random.default_rng(plan.seed)
    net = State(values)
    function, optimizer = WAYS[plan.way](f, net, compiler)
    ct.manual_seed(plan.seed)
    calls, watched = [], []
    for _ in range(CALLS):
        x, y, z = (ct.tensor(values.uniform(-1.5, 1.5, size)) for size in (4, 8, 6))
        args = x.requires_grad_(optimizer is not None), y[::2], z[1:5]
        with contextlib.redirect_stdout(io.StringIO()) as printed, watch() as seen:
            results = function(*args)
        tensors = {f"result {place}": result for place, result in enumerate(results)}
        tensors |= {"x": x, "x.grad": x.grad, "y": y, "z": z, "the next draw": ct.rand(1)}
        tensors |= net.state_dict()
        for name, parameter in net.named_parameters():
            tensors[f"{name}.grad"] = parameter.grad
            state = optimizer.state.get(parameter, {}) if optimizer else {}
            # A graph makes the state of every parameter that may get a gradient.
            if state and state["step"] > 0:
                tensors |= {f"{key} of {name}": value for key, value in state.items()}
        arrays = {
            name: None if t is None else t.cpu().numpy().copy() for name, t in tensors.items()
        }
        calls.append({"the printed text": printed.getvalue(), **arrays})
        watched.append(seen)
    return calls, watched


def agree(found, expected):
    if not (isinstance(found, np.ndarray) and isinstance(expected, np.ndarray)):
        return type(found) is type(expected) and found == expected
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return False
    return abs(found - expected).max() <= TOLERANCE * (1 + abs(expected).max())


def first_difference(found, expected):
    for call, (ours, theirs) in enumerate(zip(found, expected)):
        for name in theirs | ours:
            if not agree(ours.get(name), theirs.get(name)):
                return (
                    f"a difference\nin {name} of call {call}:\n"
                    f"compiled {ours.get(name)!r}\neager    {theirs.get(name)!r}"
                )
    return None


def check(tree, plan, folder):
    with contextlib.ExitStack() as stack, ct.device(plan.device):
        try:
            f = stack.enter_context(loaded(source_of(tree), folder))
            expected, paths = observe(f, plan, lambda g: g, lambda: lines_run(f.__code__))
        except Exception as error:
            return Outcome("invalid", f"{type(error).__name__}: {error}")
        compiled = []

        def compiler(function):
            compiled.append(ct.compile(function, **plan.options))
            return compiled[0]

        try:
            found, _ = observe(f, plan, compiler)
        except ct.CompileError as error:
            return Outcome("refused", str(error))
        except Exception as error:
            return Outcome("wrong", f"{type(error).__name__}: {error}")
    if difference := first_difference(found, expected):
        return Outcome("wrong", difference)
    # Adding to a `.grad` that was None before the call, or was not, takes another graph.
    if compiled[0].trace_count > 1 + ("backward" in source_of(tree)):
        return Outcome("wrong", f"{compiled[0].trace_count} traces")
    thirds = [call.get(f"result {FIRST_OF_THIRD_ORDER}", 0) for call in expected]
    absent = {tuple(name for name in call if call[name] is None) for call in expected}
    return Outcome(
        "same",
        paths_differ=len(set(map(tuple, paths))) > 1,
        nests=region_depth(tree) > 1,
        has_third_derivative=any(np.max(np.abs(third)) > 1e-6 for third in thirds),
        gradients_come_and_go=len(absent) > 1,
    )


def symptom(outcome):
    """What two failures of one cause have in common."""
    return outcome.verdict, re.sub(r"\S*\.py\S*|\d+", "", outcome.detail.partition("\n")[0])[:120]


def report(tree, plan, outcome, run):
    """Describes a failure, on the smallest function that `run` still finds it in."""
    # Going on from the same place, not from the start, saves retrying what has just failed.
    place, shrunk = 0, False
    while True:
        smaller = next(itertools.islice(smaller_trees(tree), place, None), None)
        if smaller is None and not shrunk:
            source = source_of(tree).partition("\n\n\n")[2]
            return f"{plan}: {outcome.verdict}: {outcome.detail}\n\n{source}"
        if smaller is None:
            place, shrunk = 0, False
        elif symptom(result := run(smaller)) == symptom(outcome):
            tree, outcome, shrunk = smaller, result, True
        else:
            place += 1
