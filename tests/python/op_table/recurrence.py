"""The references take one sequence at a time, step by step."""

import numpy as np

import cotan as ct

from .attention import WIDE, S, wide
from .draws import dropout, seeded
from .rows import FLOATS, Case, row

GATES = {"tanh": 1, "relu": 1, "lstm": 4, "gru": 3}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def step(cell, x, product, hidden, memory):
    """The hidden state, the memory and the gates. It also takes complex numbers."""
    sums = x + product
    if cell == "lstm":
        write, keep, candidate, show = np.split(sums, 4)
        gates = sigmoid(write), sigmoid(keep), np.tanh(candidate), sigmoid(show)
        memory = gates[1] * memory + gates[0] * gates[2]
        return gates[3] * np.tanh(memory), memory, np.concatenate(gates)
    if cell == "gru":
        reset, update, _ = np.split(sigmoid(sums), 3)
        memory = np.split(product, 3)[2]
        candidate = np.tanh(np.split(x, 3)[2] + reset * memory)
        hidden = (1 - update) * candidate + update * hidden
        return hidden, memory, np.concatenate([reset, update, candidate])
    return np.tanh(sums) if cell == "tanh" else sums * (sums.real > 0), sums[:0], sums[:0]


def rows_of_each_sequence(rows, batch, batch_sizes, reverse):
    sizes = batch_sizes or [batch] * (rows // batch)
    starts = np.cumsum([0, *sizes])
    order = slice(None, None, -1 if reverse else 1)
    return [[at + i for at, size in zip(starts, sizes) if i < size][order] for i in range(batch)]


def recurrence(x, state, weight, cell, batch_sizes, reverse, bias, projection=None):
    results = {}
    for i, rows in enumerate(rows_of_each_sequence(len(x), len(state[0]), batch_sizes, reverse)):
        hidden, memory = state[0][i], state[-1][i]
        for at in rows:
            product = weight @ hidden + (0 if bias is None else bias)
            hidden, memory, gates = step(cell, x[at], product, hidden, memory)
            hidden = hidden if projection is None else projection @ hidden
            results[at] = hidden, memory, gates
    return tuple(map(np.array, zip(*(results[at] for at in range(len(x))))))


def gradient_of_input(x, state, weight, cell, batch_sizes, reverse, *grads):
    """By complex steps, which are exact. The derivatives of `recurrence` check the rest."""

    def slope(nudge):
        moved = x + 1e-30j * nudge.reshape(x.shape)
        results = recurrence(moved, state, weight, cell, batch_sizes, reverse, None)
        return sum((y.imag * grad).sum() for y, grad in zip(results, grads) if grad is not None)

    return np.reshape([slope(nudge) for nudge in np.eye(x.size)], x.shape) * 1e30


def after_the_forward_pass(op):
    def call(x, state, weight, *args):
        results = ct._C.ops.recurrence(wide(x), [*map(wide, state)], wide(weight), *args[:3], None)
        return op(results, state, weight, *args)[0]

    return call


def recurrent(x, weights, cell, hidden=None, memory=None, layers=1, both=False, p=0.0, sizes=()):
    batch, directions = sizes[0] if sizes else x.shape[1], 1 + both
    each = len(weights) // (layers * directions)
    widths = weights[1].shape[1], len(weights[1]) // GATES[cell]
    initial = [
        np.zeros((layers * directions, batch, width)) if given is None else given
        for given, width in zip((hidden, memory), widths)
    ]
    rows, last = x.reshape(-1, x.shape[-1]), []
    for layer in range(layers):
        inputs, sides = dropout(rows, p, layer > 0 and p > 0), []
        for reverse in range(directions):
            unit = layer * directions + reverse
            of_input, of_hidden, *rest = weights[unit * each :][:each]
            biases = rest[:2] if each >= 4 else (0, None)
            projection = rest[-1] if each % 2 else None
            state, weighted = [part[unit] for part in initial], inputs @ of_input.T + biases[0]
            y = recurrence(weighted, state, of_hidden, cell, sizes, reverse, biases[1], projection)
            ends = [own[-1] for own in rows_of_each_sequence(len(rows), batch, sizes, reverse)]
            last.append((y[0][ends], y[1][ends]))
            sides.append(y[0])
        rows = np.hstack(sides)
    hidden, memory = map(np.array, zip(*last))
    return rows.reshape(*x.shape[:-1], -1), hidden, memory if cell == "lstm" else np.zeros(0)


def recurrent_cell(x, weights, cell, *state):
    _, hidden, memory = recurrent(x[None], weights, cell, *(part[None] for part in state))
    return hidden[0], memory[0] if cell == "lstm" else memory


def layer(cell, rows, batch, width):
    columns = GATES[cell] * width
    return S(rows, columns), [S(batch, width)] * (1 + (cell == "lstm")), S(columns, width), cell


def weights(cell, inputs, width, biases=True):
    rows = GATES[cell] * width
    return [S(rows, inputs), S(rows, width), *[S(rows)] * (2 * biases)]


row(
    "recurrence",
    recurrence,
    Case(*layer("lstm", 3, 2, 1), (2, 1), False, None),
    Case(*layer("gru", 3, 2, 1), (2, 1), True, S(3)),
    Case(*layer("tanh", 2, 1, 2), (), False, None),
    Case(*layer("relu", 9, 3, 19), (), True, S(19)),
    Case(*layer("lstm", 15, 7, 19), (7, 7, 1), True, S(76)),
    Case(*layer("gru", 7, 7, 19), (), False, None),
    Case(*layer("tanh", 3, 2, 2), (), False, None).raises(ct.ShapeError),
    Case(*layer("tanh", 3, 1, 2), (1, 2), False, None).raises(ct.ShapeError),
    takes=WIDE,
)
row(
    "recurrence_backward",
    gradient_of_input,
    Case(*layer("lstm", 2, 1, 1), (), False, S(2, 1), S(2, 1), S(2, 4)),
    Case(*layer("gru", 5, 3, 3), (3, 2), True, S(5, 3), S(5, 3), S(5, 9)).values_only(),
    Case(*layer("relu", 4, 2, 3), (), False, S(4, 3), None, None).values_only(),
    Case(*layer("tanh", 2, 1, 2), (), False, S(2, 3), None, None).raises(ct.ShapeError),
    takes=WIDE,
    around=after_the_forward_pass,
)
row(
    "recurrent",
    recurrent,
    Case(S(2, 1, 1), weights("gru", 1, 1), "gru", S(1, 1, 1)),
    Case(S(2, 1, 1), [S(8, 1), S(8, 1), S(1, 2)], "lstm").values_only(),
    Case(
        S(6, 3),
        2 * weights("lstm", 3, 2) + 2 * weights("lstm", 4, 2),
        *("lstm", S(4, 3, 2), S(4, 3, 2), 2, True, 0.25, (3, 2, 1)),
    ),
    Case(S(2, 1, 2), weights("gru", 1, 1), "gru").raises(ct.ShapeError),
    Case(S(0, 1, 1), weights("gru", 1, 1), "gru").raises(ct.ShapeError),
    Case(S(2, 1, 1), weights("gru", 1, 1), "gru", S(1, 2, 1)).raises(ct.ShapeError),
    Case(S(2, 1, 1), weights("gru", 1, 1), "gru", None, None, 3).raises(ct.ArgumentError),
    takes=FLOATS,
    around=seeded,
)
row(
    "recurrent_cell",
    recurrent_cell,
    Case(S(1, 1), weights("lstm", 1, 1, False), "lstm", S(1, 1), S(1, 1)),
    Case(S(5, 3), weights("gru", 3, 7), "gru"),
    Case(S(1, 1), weights("tanh", 1, 1), "tanh", S(1, 1), S(1, 1)).raises(ct.ArgumentError),
    takes=FLOATS,
)
