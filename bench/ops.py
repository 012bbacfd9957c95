"""The sweep of common ops, for Cotan and PyTorch. A row is named like "op softmax 301x173 T",
where T means that the first operand is a transposed view."""

from functools import lru_cache, partial

import problems as p
from problems import Workload

SHAPES = ("7x13", "256x256", "301x173", "2048x2048", "100003x11")
LAYOUTS = ("N", "T")


class Operands:
    """What the ops are given. `x` has the row's layout, and the rest are contiguous."""

    def __init__(self, fw, rows, columns, layout):
        def laid_out(array):
            return fw.tensor(array.T.copy()).T if layout == "T" else fw.tensor(array)

        x, y = p.normal("x", (rows, columns)), p.normal("y", (rows, columns))
        integers = p.generator("indices").integers
        self.fw, self.F = fw, fw.nn.functional
        self.x, self.positive, self.y = laid_out(x), laid_out(abs(x) + 0.1), fw.tensor(y)
        self.total, self.spare = laid_out(x), fw.tensor(y)  # for the ops that write
        self.mask = fw.tensor(y > 0)
        self.row, self.column = fw.tensor(y[0]), fw.tensor(y[:, :1].copy())
        self.labels = fw.tensor(integers(columns, size=rows))
        self.picks = fw.tensor(integers(rows, size=rows))
        self.places = fw.tensor(integers(columns, size=(rows, columns)))


OPS = {
    "add": lambda o: o.x + o.y,
    "add_row": lambda o: o.x + o.row,
    "add_": lambda o: o.total.add_(o.y),
    "mul_column": lambda o: o.x * o.column,
    "mul_scalar": lambda o: o.x * 1.5,
    "div": lambda o: o.y / o.positive,
    "square": lambda o: o.x**2,
    "pow": lambda o: o.positive**1.7,
    "sqrt": lambda o: o.positive.sqrt(),
    "exp": lambda o: o.x.exp(),
    "log": lambda o: o.positive.log(),
    "sin": lambda o: o.x.sin(),
    "tanh": lambda o: o.x.tanh(),
    "sigmoid": lambda o: o.x.sigmoid(),
    "relu": lambda o: o.x.relu(),
    "gelu": lambda o: o.F.gelu(o.x),
    "silu": lambda o: o.F.silu(o.x),
    "clamp": lambda o: o.x.clamp(-1, 1),
    "greater": lambda o: o.x > 0,
    "where": lambda o: o.fw.where(o.mask, o.x, o.y),
    "masked_fill": lambda o: o.x.masked_fill(o.mask, 0),
    "to_double": lambda o: o.x.double(),
    "copy_": lambda o: o.spare.copy_(o.x),
    "zeros_like": lambda o: o.fw.zeros_like(o.x),
    "cat": lambda o: o.fw.cat([o.x, o.y], 1),
    "sum": lambda o: o.positive.sum(),
    "sum_down": lambda o: o.x.sum(0),
    "mean_across": lambda o: o.x.mean(1),
    "var": lambda o: o.x.var(1),
    "norm": lambda o: o.x.norm(),
    "amax": lambda o: o.x.amax(0),
    "max": lambda o: o.x.max(1).values,
    "argmax": lambda o: o.x.argmax(1),
    "cumsum": lambda o: o.x.cumsum(1),
    "topk": lambda o: o.x.topk(3, 1).values,
    "sort": lambda o: o.x.sort(1).values,
    "softmax": lambda o: o.x.softmax(1),
    "log_softmax": lambda o: o.x.log_softmax(1),
    "layer_norm": lambda o: o.F.layer_norm(o.x, o.row.shape, o.row, o.row),
    "cross_entropy": lambda o: o.F.cross_entropy(o.x, o.labels),
    "mse_loss": lambda o: o.F.mse_loss(o.x, o.y),
    "embedding": lambda o: o.F.embedding(o.picks, o.x),
    "gather": lambda o: o.x.gather(1, o.places),
    "index_add": lambda o: o.x.index_add(0, o.picks, o.y),
    "mask_select": lambda o: o.x[o.mask],
    "dropout": lambda o: o.F.dropout(o.x, 0.1),
    "randn": lambda o: o.fw.randn_like(o.x),
}
RANDOM = ("dropout", "randn")


@lru_cache(maxsize=1)
def operands_for(fw, shape, layout):
    """Shared by the ops, since they take longer to make than to time."""
    return Operands(fw, *map(int, shape.split("x")), layout)


def make(fw, row):
    _, name, shape, layout = row.split()
    run = partial(OPS[name], operands_for(fw, shape, layout))
    if name in RANDOM:  # the generators differ, so only the shapes can be compared
        return Workload(run, lambda result: tuple(result.shape))
    return Workload(run, lambda result: result.double().numpy())
